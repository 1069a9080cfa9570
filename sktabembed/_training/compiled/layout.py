"""Which networks the kernels can train, and how their tensors are laid out for them."""

from typing import NamedTuple, cast

import numpy as np
import torch

from sktabembed._nn.categories import OneHot
from sktabembed._nn.layers import Dense
from sktabembed._nn.mlp import PackedMLP
from sktabembed._nn.network import Network
from sktabembed._nn.tanh import TanhSteps

ACTIVATIONS = ("silu", "relu", "tanh")
SILU, RELU, TANH = range(3)
# Arrays are aligned to this many floats (a cache line), which makes products a quarter faster.
ALIGNMENT = 16


class Sizes(NamedTuple):
    """The network's shape, and where each tensor starts among a member's flat parameters."""

    groups: np.ndarray
    """For each embedded feature, the table that it reads."""
    knots: np.ndarray
    n_units: int
    """The tanh and periodic units of one feature."""
    d: int
    embedding_starts: np.ndarray
    n_skip: int
    level_starts: np.ndarray
    """Where each category's one-hot inputs start, and where the last one's end."""
    level_shares: np.ndarray
    scale_start: int
    """Where the input scale starts, or -1 if there is none."""
    is_sparse: bool
    widths: np.ndarray
    """The widths of the inputs, the hidden layers and the outputs."""
    layer_starts: np.ndarray
    """Where each layer's weight and bias start."""
    activation: int
    max_product: int
    """The most multiplications in one call of BLAS; 0 means that our own tiles are quicker."""


class Tape(NamedTuple):
    """What one member's forward pass keeps for its backward pass."""

    n_tanh: int
    """How many of this member's units are tanh; the others are periodic."""
    units: np.ndarray
    table: np.ndarray
    scaled_weight: np.ndarray
    inputs: np.ndarray
    values: np.ndarray
    """The hidden layers, one matrix after the other."""
    slopes: np.ndarray
    """The derivative of each hidden layer's activation and dropout."""


class Scratch(NamedTuple):
    """Buffers for a backward pass. ``grad_x`` is the loss's gradient with respect to ``x``."""

    gradient: np.ndarray
    grad_values: np.ndarray
    grad_table: np.ndarray
    grad_units: np.ndarray


def is_supported(network: Network) -> bool:
    """Whether it is an MLP on interpolated tanh embeddings, flags and one-hot categories."""
    inputs, embedding = network.inputs, network.embedding
    is_tabulated = isinstance(embedding, TanhSteps) and embedding.mixed and embedding.n_knots
    return (
        isinstance(network.backbone, PackedMLP)
        and bool(is_tabulated or embedding is None)
        and getattr(embedding, "outer", "relu") == "relu"
        and network.monotone is None
        and set(inputs.tokens) <= {"numbers"}
        and "numbers" not in inputs.plain
        and ("codes" not in inputs.plain or isinstance(inputs.plain["codes"], OneHot))
        and not inputs.fusions
        and inputs.mixer is None
    )


def parameter_edges(network: Network) -> np.ndarray:
    """Return where each parameter starts among a member's flat values, and where the last ends."""
    sizes = (_aligned(p[0].numel()) for p in network.parameters())
    return np.cumsum([0, *sizes], dtype=np.int64)


def views_of(flat: np.ndarray, network: Network) -> list[torch.Tensor]:
    """Cut ``flat``, of shape ``(m, n_values)``, into tensors shaped like the parameters."""
    pairs = zip(parameter_edges(network).tolist(), network.parameters(), strict=False)
    return [torch.from_numpy(flat)[:, at : at + p[0].numel()].view(p.shape) for at, p in pairs]


def flatten(network: Network) -> np.ndarray:
    """Move the parameters into one array with a row for each member, which they then share."""
    flat = floats(network.n_members, parameter_edges(network)[-1])
    for parameter, view in zip(network.parameters(), views_of(flat, network), strict=True):
        parameter.data = view.copy_(parameter.data)
    return flat


def sizes_of(network: Network, max_product: int) -> Sizes:
    mlp, plain = cast(PackedMLP, network.backbone), network.inputs.plain
    starts = dict(zip(network.parameters(), parameter_edges(network).tolist(), strict=False))
    layers = cast(list[Dense], [*mlp.layers, mlp.head])
    weights = [layer.weight for layer in layers]
    groups, knots, shape, embedding_starts = [], torch.empty(0), (0, 0), []
    if isinstance(embedding := network.embedding, TanhSteps):
        groups, knots = embedding.groups.tolist(), torch.linspace(-1, 1, embedding.n_knots or 0)
        shape = embedding.mix.shape[2], embedding.mix.shape[3]
        parts = embedding.weight, embedding.bias, embedding.mix, embedding.mix_bias
        embedding_starts = [starts[part] for part in parts]
    one_hot = cast(OneHot, plain["codes"]) if "codes" in plain else None
    return Sizes(
        groups=np.array(groups, dtype=np.int64),
        knots=knots.float().numpy(),
        n_units=shape[0],
        d=shape[1],
        embedding_starts=np.array(embedding_starts, dtype=np.int64),
        n_skip=len(groups) * ("skip" in plain),
        level_starts=np.cumsum([0, *(one_hot.widths if one_hot else ())], dtype=np.int64),
        level_shares=one_hot.shares.numpy() if one_hot else np.empty(0, np.float32),
        scale_start=-1 if mlp.input_scale is None else starts[mlp.input_scale],
        is_sparse=bool(mlp.sparse),
        widths=np.array([weights[0].shape[1], *(w.shape[2] for w in weights)], dtype=np.int64),
        layer_starts=np.array([[starts[a.weight], starts[a.bias]] for a in layers], dtype=np.int64),
        activation=ACTIVATIONS.index(mlp.activation),
        max_product=max_product,
    )


def new_tape(sizes: Sizes, n_rows: int, n_periodic: int) -> Tape:
    n_groups, n_knots, widths = len(set(sizes.groups)), len(sizes.knots), sizes.widths
    return Tape(
        n_tanh=sizes.n_units - n_periodic,
        units=floats(n_groups, sizes.n_units, n_knots),
        table=floats(n_groups, n_knots, sizes.d),
        scaled_weight=floats(widths[0], widths[1]),
        inputs=floats(n_rows, widths[0]),
        values=floats(n_rows * widths[1:-1].sum()),
        slopes=floats(n_rows * widths[1:-1].sum()),
    )


def new_scratch(sizes: Sizes, n_rows: int, n_values: int) -> Scratch:
    return Scratch(
        gradient=floats(n_values),
        grad_values=floats(2, _aligned(n_rows * sizes.widths.max())),
        grad_table=floats(len(set(sizes.groups)), len(sizes.knots), sizes.d),
        grad_units=floats(sizes.n_units, len(sizes.knots)),
    )


def floats(*shape: int) -> np.ndarray:
    """Return aligned zeros."""
    size = int(np.prod(shape))
    room = np.zeros(size + ALIGNMENT, dtype=np.float32)
    start = -room.ctypes.data // room.itemsize % ALIGNMENT
    return room[start : start + size].reshape(shape)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
