"""Recognise and unpack a tanh MLP, the network that has a compiled step and a folded form."""

from typing import NamedTuple, cast

from torch import Tensor

from sktabembed._nn.inputs import OneHot
from sktabembed._nn.mlp import PackedMLP
from sktabembed._nn.network import Network
from sktabembed._nn.tanh import TanhSteps


class TanhMLP(NamedTuple):
    """An MLP that reads, in this order: embedded numbers, the skip, flags, one-hot categories."""

    mlp: PackedMLP
    embedding: TanhSteps | None
    """It is interpolated between knots. A table without numbers has none."""
    projection: list[Tensor]
    """The weight and the bias that make components of the skip, if there are any."""
    has_skip: bool
    level_shares: list[Tensor]
    """For each category, its levels' shares of the rows, which centre the one-hot inputs."""


def as_tanh_mlp(network: Network) -> TanhMLP | None:
    inputs, mlp, embedding = network.inputs, network.backbone, network.embedding
    one_hot = dict(inputs.plain).get("codes")
    if not (
        isinstance(mlp, PackedMLP)
        and (embedding is None or (isinstance(embedding, TanhSteps) and embedding.n_knots))
        and (one_hot is None or type(one_hot) is OneHot)
        and set(inputs.tokens) <= {"numbers"}
        and "numbers" not in inputs.plain
        and not (inputs.fusions or inputs.mixer or network.monotone)
    ):
        return None
    projection = [] if inputs.projection is None else [*inputs.projection.parameters()]
    shares = [] if one_hot is None else [*one_hot.shares.split(one_hot.widths)]
    return TanhMLP(mlp, embedding, cast(list[Tensor], projection), "skip" in inputs.plain, shares)
