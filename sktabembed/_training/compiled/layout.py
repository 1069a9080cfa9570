"""Which networks the kernel can train, and the record that tells it where everything lies."""

from typing import Any, cast

import numpy as np
import torch

from sktabembed._nn.categories import OneHot
from sktabembed._nn.layers import Dense
from sktabembed._nn.mlp import PackedMLP
from sktabembed._nn.network import Network
from sktabembed._nn.tanh import TanhSteps

ACTIVATIONS = ("silu", "relu", "tanh")
SILU, RELU, TANH = range(3)
# Arrays start at a multiple of this many floats, a cache line. Products are a quarter faster so.
ALIGNMENT = 16

# One call of the kernel, for one member. An array is given by its address.
JOB = np.dtype(
    [
        (name, np.int64)
        for names in (
            # The network, as `describe` gives it.
            "n_features n_groups n_knots n_units d n_skip n_flags n_codes n_layers n_outputs",
            "groups knots level_starts level_shares widths layer_starts embedding_starts",
            "scale_start is_sparse activation edges n_parts n_components projection_starts",
            # Room to work in, as `new_rooms` gives it.
            "units table scaled_weight values slopes gradient grad_a grad_b grad_table grad_units",
            "transposed zeros components grad_components",
            # The member, and how it is trained.
            "parameters averages means squares n_tanh factors loss loss_parameters n_targets",
            # The rows, cut into steps at `row_edges`. To predict them, `outputs` is not 0.
            "numbers skip flags codes target weights outputs n_steps row_edges earlier_steps",
            "rates average_shares noise noise_starts",
        )
        for name in names.split()
    ]
    + [(name, np.float64) for name in ("dropout", "beta_1", "beta_2", "depth", "ceiling")]
)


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
    flat = zeros(network.n_members, parameter_edges(network)[-1])
    for parameter, view in zip(network.parameters(), views_of(flat, network), strict=True):
        parameter.data = view.copy_(parameter.data)
    return flat


def describe(network: Network) -> dict[str, Any]:
    """Return the fields of ``JOB`` that give the network's shape."""
    mlp, plain, edges = (
        cast(PackedMLP, network.backbone),
        network.inputs.plain,
        parameter_edges(network),
    )
    starts = dict(zip(network.parameters(), edges.tolist(), strict=False))
    layers = cast(list[Dense], [*mlp.layers, mlp.head])
    widths = [layers[0].weight.shape[1], *(layer.weight.shape[2] for layer in layers)]
    groups, n_knots, shape, embedding_starts = [], 0, (0, 0, 0), []
    if isinstance(embedding := network.embedding, TanhSteps):
        groups, n_knots = embedding.groups.tolist(), embedding.n_knots or 0
        shape = embedding.mix.shape[1], embedding.mix.shape[2], embedding.mix.shape[3]
        parts = embedding.weight, embedding.bias, embedding.mix, embedding.mix_bias
        embedding_starts = [starts[part] for part in parts]
    one_hot = cast(OneHot, plain["codes"]) if "codes" in plain else None
    projection = (
        [] if network.inputs.projection is None else [*network.inputs.projection.parameters()]
    )
    n_components = projection[0].shape[2] if projection else 0
    level_counts = one_hot.widths if one_hot else []
    n_skip = (len(groups) - n_components) * ("skip" in plain)
    return dict(zip(("n_groups", "n_units", "d"), shape, strict=True)) | {
        "n_features": len(groups),
        "n_knots": n_knots,
        "n_skip": n_skip,
        "n_flags": widths[0] - len(groups) * shape[2] - n_skip - sum(level_counts),
        "n_codes": len(level_counts),
        "n_layers": len(layers),
        "n_outputs": widths[-1],
        "groups": np.array(groups, dtype=np.int64),
        "knots": np.linspace(-1, 1, n_knots, dtype=np.float32),
        "level_starts": np.cumsum([0, *level_counts], dtype=np.int64),
        "level_shares": one_hot.shares.numpy() if one_hot else zeros(0),
        "widths": np.array(widths, dtype=np.int64),
        "layer_starts": np.array([[starts[a.weight], starts[a.bias]] for a in layers], np.int64),
        "embedding_starts": np.array(embedding_starts, dtype=np.int64),
        "scale_start": -1 if mlp.input_scale is None else starts[mlp.input_scale],
        "is_sparse": bool(mlp.sparse),
        "activation": ACTIVATIONS.index(mlp.activation),
        "edges": edges,
        "n_parts": len(starts),
        **dict(zip(("depth", "ceiling"), network.curve, strict=False)),
        "n_components": n_components,
        "projection_starts": np.array([starts[part] for part in projection], dtype=np.int64),
    }


def new_rooms(shapes: list[dict[str, Any]], n_rows: int, count: int) -> dict[str, np.ndarray]:
    """Return arrays to work in, large enough for any of the networks, with a row for each lane."""
    sizes = [_room_sizes(shape, n_rows) for shape in shapes]
    return {name: zeros(count, _aligned(max(own[name] for own in sizes))) for name in sizes[0]}


def _room_sizes(shape: dict[str, Any], n_rows: int) -> dict[str, int]:
    """``grad_x`` is the loss's gradient by ``x``."""
    n_groups, n_units, n_knots, d = (shape[key] for key in ("n_groups", "n_units", "n_knots", "d"))
    widths = shape["widths"]
    return {
        "units": n_groups * n_units * n_knots,
        "table": n_groups * n_knots * d,
        "scaled_weight": widths[0] * widths[1],
        # The inputs, the hidden layers and the outputs, and the derivative of each activation.
        "values": n_rows * widths.sum() + ALIGNMENT * len(widths),
        "slopes": n_rows * widths[1:].sum(),
        "gradient": shape["edges"][-1],
        "grad_a": n_rows * widths.max(),
        "grad_b": n_rows * widths.max(),
        "grad_table": n_groups * n_knots * d,
        "grad_units": n_units * n_knots,
        "transposed": max(n_knots * d, *(widths[:-1] * widths[1:])),
        "zeros": max(n_knots, d, *widths),
        "components": n_rows * shape["n_components"],
        "grad_components": n_rows * shape["n_components"],
    }


def fill(jobs: np.ndarray, shared: dict[str, Any], own: dict[str, np.ndarray]) -> None:
    """Set fields of ``JOB``s. Those in ``own`` have a row for each place on the last axis.

    The caller keeps the arrays alive. What a job gets of them is contiguous.
    """
    for name, value in shared.items():
        jobs[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
    for name, rows in own.items():
        jobs[name] = rows.ctypes.data + rows.strides[0] * np.arange(len(rows))


def zeros(*shape: int) -> np.ndarray:
    """Return aligned float32 zeros."""
    size = int(np.prod(shape))
    room = np.zeros(size + ALIGNMENT, dtype=np.float32)
    start = -room.ctypes.data // room.itemsize % ALIGNMENT
    return room[start : start + size].reshape(shape)


def _aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT
