"""Whole networks: a pack (inputs, then backbone), its link function, and groups of packs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import accumulate, chain, pairwise
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn

from sktabembed._nn.backbone import PackedBackbone
from sktabembed._nn.bins import Binned
from sktabembed._nn.inputs import Batch, Inputs, OneHot
from sktabembed._nn.members import PerMember
from sktabembed._nn.mlp import PackedMLP
from sktabembed._nn.monotone import MonotoneBranch
from sktabembed._nn.tabr import PackedTabR
from sktabembed._nn.tanh import TanhSteps

# exp(30) is 1e13 times the mean target, and far from overflowing float32.
MAX_LOG = 30.0


class Network(nn.Module):
    """Maps a ``Batch`` to outputs of shape ``(m, n, n_heads, d_out)``."""

    # ``Architecture`` has fields of these names, and sets them.
    rate_factor = decay_factor = 1.0
    optimizer = "adamw"
    curve: Sequence[float] = ()
    input_scale_rate = 12.0
    """The learning rate of an MLP's input scale, as a multiple of the usual rate."""
    input_rate = 1.0
    """A factor on the learning rates of all the ``inputs``, the embedding's included."""

    def __init__(self, inputs: Inputs, backbone: PackedBackbone, n_members: int) -> None:
        super().__init__()
        self.inputs, self.backbone, self.n_members = inputs, backbone, n_members
        self.autocasts = False
        self.monotone: MonotoneBranch | None = None

    @property
    def embedding(self) -> nn.Module | None:
        return getattr(self.inputs.tokens, "numbers", None)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def retrieves(self) -> bool:
        return isinstance(self.backbone, PackedTabR)

    def forward(self, batch: Batch, identities: Tensor | None = None) -> Tensor:
        """Return the outputs. ``identities`` stop TabR from taking a row as its neighbour."""
        # The embedding and the head need float32. Only the layers between may use bfloat16.
        x, to_hidden = self.inputs(batch), self.backbone.hidden
        if isinstance(self.backbone, PackedTabR):  # Distances need float32 too.
            x = self.backbone.retrieve(x, self.backbone.context_keys(self.inputs), identities)
            to_hidden = self.backbone.predict
        if not self.autocasts:
            return self.outputs(batch, to_hidden(x))
        # Inside another autocast block, even a disabled one, cached casts would outlive an update.
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            hidden = to_hidden(x)
        return self.outputs(batch, hidden.float())

    def outputs(self, batch: Batch | None, hidden: Tensor) -> Tensor:
        """Return the outputs from the backbone's last hidden layer. Constraints need the batch."""
        if self.monotone is not None and not self.inputs.constraints.n_free:
            hidden = hidden * 0  # It is constant, and batch normalisation would blow that up.
        outputs: Tensor = self.backbone.head(hidden)
        if self.monotone is not None:
            outputs = outputs + self.monotone(*self.inputs.constraints.pick(batch), hidden)
        if not self.curve:
            return outputs
        # The gradient bypasses the curve, so squared error trains like Poisson loss.
        depth, ceiling = self.curve
        curved = depth * ((outputs.detach() / depth).clamp(max=ceiling).exp() - 1)
        return curved + (outputs - outputs.detach()) if outputs.requires_grad else curved

    def freeze(self) -> "Network":
        """Switch to inference permanently, and precompute what no longer changes."""
        self.eval().requires_grad_(False)
        self.autocasts = False
        if isinstance(self.embedding, TanhSteps):
            self.embedding.freeze()
        if isinstance(self.backbone, PackedMLP):
            self.backbone.freeze()
        if isinstance(self.backbone, PackedTabR):
            self.backbone.freeze(self.inputs)
        return self

    def parameter_groups(self, embedding_rate: float) -> list[dict[str, Any]]:
        """Group the parameters by their factor on the learning rate, and by whether they decay."""
        rates = {id(p): self.input_rate for p in self.inputs.parameters()}
        for parameter in (self.embedding or nn.Module()).parameters():
            rates[id(parameter)] *= embedding_rate
        rates[id(getattr(self.backbone, "input_scale", None))] = self.input_scale_rate
        decaying = set()
        for part in chain(self.backbone.modules(), (self.monotone or nn.Module()).modules()):
            decaying |= {id(getattr(part, name)) for name in getattr(part, "decayed", ())}
            for name, factor in getattr(part, "rate_factors", {}).items():
                rates[id(getattr(part, name))] = factor
            if isinstance(part, PerMember):
                decaying |= {id(p) for p in part.parameters() if p.ndim > 1}
        groups = defaultdict(list)
        for parameter in self.parameters():
            groups[rates.get(id(parameter), 1.0), id(parameter) in decaying].append(parameter)
        return [
            {
                "params": parameters,
                "factor": factor * self.rate_factor,
                "decays": decays * self.decay_factor,
            }
            for (factor, decays), parameters in groups.items()
        ]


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
    """Unpack the network if it is of the kind that has a compiled step and a folded form."""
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


def apply_link(outputs: Tensor, link: str, n_quantiles: int = 1) -> Tensor:
    """Return probabilities, or values on the scale of the standardised target."""
    if link == "softmax":
        return outputs.softmax(-1)
    if link == "sigmoid":
        return outputs.sigmoid()
    if link == "log":
        return outputs.clamp(-MAX_LOG, MAX_LOG).exp()
    if link == "sorted":  # Sorted quantiles cannot cross, and nor can their averages.
        return outputs.unflatten(-1, (-1, n_quantiles)).sort(-1).values.flatten(-2)
    return outputs


def average_heads(outputs: Tensor, link: str, n_quantiles: int = 1) -> Tensor:
    """Average the heads' predictions, and return them as raw outputs ``(m, n, 1, d_out)``."""
    if outputs.shape[2] == 1:
        return outputs
    return invert_link(apply_link(outputs, link, n_quantiles).mean(2, keepdim=True), link)


def invert_link(mean: Tensor, link: str) -> Tensor:
    """Return outputs that ``apply_link`` would turn into ``mean``."""
    if link == "sigmoid":
        return torch.logit(mean, eps=1e-7)
    return mean.clamp(min=1e-30).log() if link in ("softmax", "log") else mean


class NetworkGroup(nn.Module):
    """Its members are those of the first network, then those of the second, and so on."""

    def __init__(self, networks: Iterable[Network]) -> None:
        super().__init__()
        self.packs = nn.ModuleList(networks)
        edges = [0, *accumulate(network.n_members for network in self.networks)]
        self.n_members = edges[-1]
        self.slices = [slice(*pair) for pair in pairwise(edges)]
        """Each network's members."""

    @property
    def networks(self) -> list[Network]:
        return cast(list[Network], list(self.packs))

    @property
    def members(self) -> list[tuple[Network, int]]:
        """Each member's network, and its position there."""
        return [(network, i) for network in self.networks for i in range(network.n_members)]

    @property
    def device(self) -> torch.device:
        return self.networks[0].device

    def forward(self, batch: Batch, identities: Tensor | None = None) -> Tensor:
        def run(network: Network, members: slice) -> Tensor:
            rows = Batch._make(part[members] for part in batch)
            return network(rows, None if identities is None else identities[members])

        passes = [partial(run, *pair) for pair in zip(self.networks, self.slices, strict=True)]
        return torch.cat(as_branches(passes, self.device))

    def penalty(self, n_rows: int) -> Tensor | None:
        """Return the sum of the members' penalties, if any has one."""
        embeddings = (network.embedding for network in self.networks)
        penalties = (one.penalty(n_rows) for one in embeddings if isinstance(one, Binned))
        found = [penalty.sum() for penalty in penalties if penalty is not None]
        return torch.stack(found).sum() if found else None


@cache
def side_stream(device: torch.device, number: int) -> torch.cuda.Stream:
    """Return the same stream for the same ``number``, since a stream never frees its workspace."""
    return torch.cuda.Stream(device)


def as_branches(jobs: Sequence[Callable[[], Tensor]], device: torch.device) -> list[Tensor]:
    """Return the results of the ``jobs``. In a CUDA graph, each is recorded as a separate branch.

    One pack is far from filling a GPU, and branches run at the same time, in the backward pass too.
    Outside a graph they would gain nothing, since the GPU then waits for Python.
    """
    if len(jobs) == 1 or device.type != "cuda" or not torch.cuda.is_current_stream_capturing():
        return [job() for job in jobs]
    trunk, results = torch.cuda.current_stream(device), []
    branches = [side_stream(device, 1 + i) for i in range(len(jobs))]
    for branch, job in zip(branches, jobs, strict=True):
        branch.wait_stream(trunk)
        with torch.cuda.stream(branch):
            results.append(job())
    for branch in branches:
        trunk.wait_stream(branch)
    return results
