"""Lay out a pack's tensors as flat arrays, and fill the record that tells the kernel of them."""

from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sktabembed._nn.layers import Dense
from sktabembed._nn.network import Network, TanhMLP, as_tanh_mlp
from sktabembed._training.muon import muon_weights
from sktabembed._training.step import BETA_1, OptimizerSettings

ACTIVATIONS = ("silu", "relu", "tanh")
SILU, RELU, TANH = range(3)
# Arrays start at a multiple of this many floats, a cache line. Products are a quarter faster so.
ALIGNMENT = 16

# One call of the kernel, for one member. An array is given by its address.
JOB = np.dtype(
    [
        (name, np.int64)
        for names in (
            # The network, as `_describe` gives it.
            "n_features n_groups n_knots n_neurons d n_skip n_flags n_codes n_layers n_outputs",
            "groups knots level_starts level_shares widths layer_starts embedding_starts",
            "scale_start is_sparse activation n_values n_inputs n_components projection_starts",
            # Scratch arrays, as `new_buffers` gives them.
            "neurons table scaled_weight values slopes gradient grad_a grad_b grad_table",
            "grad_neurons transposed left_pairs right_pairs zeros components grad_components",
            # The member, and how it is trained.
            "parameters averages means squares n_tanh spans n_spans factors",
            "uses_bfloat16 loss loss_parameters n_targets",
            # The rows, cut into steps at `row_edges`. To predict them, `outputs` is not 0.
            "numbers skip flags codes target weights outputs n_steps row_edges earlier_steps",
            "rates average_shares noise noise_starts",
        )
        for name in names.split()
    ]
    + [(name, np.float64) for name in ("dropout", "beta_1", "beta_2", "depth", "ceiling")]
)


def is_supported(network: Network) -> bool:
    """Whether it is a tanh MLP whose embedding, if it has one, ends in a layer with a ReLU."""
    if (parts := as_tanh_mlp(network)) is None:
        return False
    return parts.embedding is None or (parts.embedding.mixed and parts.embedding.outer == "relu")


class FlatPack:
    """One pack as the kernel sees it: flat arrays, with a row for each member.

    The parameters of ``network`` and of its moving average become views of those arrays.
    """

    def __init__(
        self,
        network: Network,
        averaged: Network,
        settings: OptimizerSettings,
        max_rows: int,
        seed: int,
    ) -> None:
        m, parts = network.n_members, cast(TanhMLP, as_tanh_mlp(network))
        self.network = network
        sizes = (aligned(p[0].numel()) for p in network.parameters())
        self.edges = np.cumsum([0, *sizes], dtype=np.int64)
        """Where each parameter starts in a member's row, and where the last one ends."""
        self.values = self._flatten(network)
        self.averages = self.values if averaged is network else self._flatten(averaged)
        self.means, self.squares = zeros(2, *self.values.shape)
        views = self._views(self.means), self._views(self.squares)
        self.moments = list(zip(dict(network.named_parameters()), *views, strict=True))
        """Each parameter's name, and views of its two moments."""
        self.fields = _describe(network, parts, self.edges)
        # Dropout masks are windows on this, as in ``_nn.layers.Dropout``.
        size = 2 * max_rows * self.fields["widths"][1:-1].sum() + 4096
        self.noise = np.random.default_rng(seed).integers(2**16, size=size, dtype=np.uint16)
        self.fields |= {"noise": self.noise, "beta_1": BETA_1, "beta_2": settings.beta_2}
        self._assign_optimizers(settings)
        self.jobs = np.zeros(m, JOB)
        """What every call for a member has in common."""
        arrays = {"parameters": self.values, "averages": self.averages}
        fill(self.jobs, self.fields, arrays | {"means": self.means, "squares": self.squares})
        self.jobs["dropout"] = np.resize(parts.mlp.dropout.rate, m)
        self.jobs["n_tanh"] = self.jobs["n_neurons"] - getattr(parts.embedding, "n_periodic", 0)

    def step_muon(self, member: int, gradient: np.ndarray, rate: float) -> None:
        """Update a member's weights that the kernel leaves to Muon, from its flat ``gradient``."""
        flats = self.values[member], gradient, self.means[member]
        for muon, span, shape, (factor, decay) in self.muon:
            views = (torch.from_numpy(flat[span]).view(1, *shape) for flat in flats)
            muon.update(*views, rate * factor, decay)

    def _assign_optimizers(self, settings: OptimizerSettings) -> None:
        """Give each parameter to the kernel's AdamW or to ``muon``, with its rate and decay."""
        starts = dict(zip(self.network.parameters(), self.edges.tolist(), strict=False))
        muon_of, spans, factors = muon_weights(self.network), [], []
        self.muon: list[tuple[Any, ...]] = []
        for group in self.network.parameter_groups(settings.embedding_rate):
            rates = group["factor"], settings.weight_decay * group["decays"]
            for p in group["params"]:
                span = starts[p], starts[p] + p[0].numel()
                if p in muon_of:
                    self.muon.append((muon_of[p], slice(*span), p.shape[1:], rates))
                else:
                    spans.append(span)
                    factors.append(rates)
        self.fields |= {"spans": np.array(spans, np.int64), "n_spans": len(spans)}
        self.fields["factors"] = np.array(factors, np.float32)

    def _views(self, flat: np.ndarray) -> list[Tensor]:
        """Cut ``flat``, of shape ``(m, n_values)``, into tensors shaped like the parameters."""
        pairs = zip(self.edges.tolist(), self.network.parameters(), strict=False)
        return [torch.from_numpy(flat)[:, at : at + p[0].numel()].view(p.shape) for at, p in pairs]

    def _flatten(self, network: Network) -> np.ndarray:
        flat = zeros(network.n_members, self.edges[-1])
        for parameter, view in zip(network.parameters(), self._views(flat), strict=True):
            parameter.data = view.copy_(parameter.data)
        return flat


def _describe(network: Network, parts: TanhMLP, edges: np.ndarray) -> dict[str, Any]:
    """Return the fields of ``JOB`` that give the network's shape."""
    mlp, embedding, projection, has_skip, level_shares = parts
    starts: dict[Tensor, int] = dict(zip(network.parameters(), edges.tolist(), strict=False))
    layers = cast(list[Dense], [*mlp.layers, mlp.head])
    widths = [layers[0].weight.shape[1], *(layer.weight.shape[2] for layer in layers)]
    groups, tensors = [], []
    if embedding is not None:
        groups = embedding.groups.tolist()
        tensors = [embedding.weight, embedding.bias, embedding.mix, embedding.mix_bias]
    n_groups, n_neurons, d = embedding.mix.shape[1:] if embedding else (0, 0, 0)
    n_knots = getattr(embedding, "n_knots", 0)
    n_components = projection[0].shape[2] if projection else 0
    n_skip = (len(groups) - n_components) * has_skip
    level_starts = np.cumsum([0, *map(len, level_shares)], dtype=np.int64)
    # The first layer's product leaves out the one-hot inputs.
    n_inputs, widths[0] = widths[0], widths[0] - level_starts[-1]
    return dict(zip(("depth", "ceiling"), network.curve, strict=False)) | {
        "n_features": len(groups),
        "n_groups": n_groups,
        "n_knots": n_knots,
        "n_neurons": n_neurons,
        "d": d,
        "n_skip": n_skip,
        "n_flags": widths[0] - len(groups) * d - n_skip,
        "n_inputs": n_inputs,
        "n_codes": len(level_shares),
        "n_layers": len(layers),
        "n_outputs": widths[-1],
        "groups": np.array(groups, dtype=np.int64),
        "knots": np.linspace(-1, 1, n_knots, dtype=np.float32),
        "level_starts": level_starts,
        "level_shares": np.concatenate([zeros(0), *(shares.numpy() for shares in level_shares)]),
        "widths": np.array(widths, dtype=np.int64),
        "layer_starts": np.array([[starts[a.weight], starts[a.bias]] for a in layers], np.int64),
        "embedding_starts": np.array([starts[tensor] for tensor in tensors], dtype=np.int64),
        "scale_start": -1 if mlp.input_scale is None else starts[mlp.input_scale],
        "is_sparse": bool(mlp.sparse),
        "activation": ACTIVATIONS.index(mlp.activation),
        "n_values": edges[-1],
        "n_components": n_components,
        "projection_starts": np.array([starts[tensor] for tensor in projection], dtype=np.int64),
    }


def check_rows(shape: dict[str, Any], rows: dict[str, np.ndarray], n_members: int) -> None:
    """Raise unless the ``rows`` suit a network's ``shape``. The kernel trusts every address."""
    k, codes = shape["n_features"] - shape["n_components"], rows["codes"]
    widths = {"numbers": k, "flags": shape["n_flags"], "codes": shape["n_codes"]}
    if shape["n_skip"] or shape["n_components"]:
        widths["skip"] = k
    for name, array in rows.items():
        wanted = n_members, codes.shape[1], widths.get(name, array.shape[-1])
        if array.shape != wanted or array.dtype != (np.int32 if name == "codes" else np.float32):
            raise ValueError(f"The kernel cannot read {name} of {array.dtype}, {array.shape}.")
    if (codes >= np.diff(shape["level_starts"])).any():
        raise ValueError("The kernel cannot read codes of levels that the network lacks.")


def new_buffers(packs: list[FlatPack], n_rows: int, count: int) -> dict[str, np.ndarray]:
    """Return scratch arrays, large enough for any of the networks, for ``count`` threads."""
    sizes = [_buffer_sizes(pack.fields, n_rows) for pack in packs]
    return {name: zeros(count, aligned(max(size[name] for size in sizes))) for name in sizes[0]}


def _buffer_sizes(shape: dict[str, Any], n_rows: int) -> dict[str, int]:
    """Return each scratch array's length. ``grad_x`` holds the loss's gradient for ``x``."""
    n_groups, n_neurons, n_knots, d = (
        shape[key] for key in ("n_groups", "n_neurons", "n_knots", "d")
    )
    widths = shape["widths"]
    largest = max(n_rows * widths.max(), *(widths[:-1] * widths[1:]))
    return {
        "neurons": n_groups * n_neurons * n_knots,
        "table": n_groups * n_knots * d,
        "scaled_weight": shape["n_inputs"] * widths[1],
        # The inputs, the hidden layers and the outputs, and the derivative of each activation.
        "values": n_rows * widths.sum() + ALIGNMENT * len(widths),
        "slopes": n_rows * widths[1:].sum(),
        "gradient": shape["n_values"],
        "grad_a": n_rows * widths.max(),
        "grad_b": n_rows * widths.max(),
        "grad_table": n_groups * n_knots * d,
        "grad_neurons": n_neurons * n_knots,
        "transposed": max(n_knots * d, widths[1], *(widths[:-1] * widths[1:])),
        # Each factor of a product, in bfloat16.
        "left_pairs": largest,
        "right_pairs": largest,
        "zeros": max(n_knots, d, *widths),
        "components": n_rows * shape["n_components"],
        "grad_components": n_rows * shape["n_components"],
    }


def fill(jobs: np.ndarray, shared: dict[str, Any], by_row: dict[str, np.ndarray]) -> None:
    """Set fields of ``JOB``s: ``shared`` values, and one row of each array in ``by_row`` for each.

    The caller keeps the arrays alive. Each row must be contiguous.
    """
    for name, value in shared.items():
        jobs[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
    for name, rows in by_row.items():
        jobs[name] = rows.ctypes.data + rows.strides[0] * np.arange(len(rows))


def zeros(*shape: int) -> np.ndarray:
    """Return aligned float32 zeros."""
    size = int(np.prod(shape))
    padded = np.zeros(size + ALIGNMENT, dtype=np.float32)
    start = -padded.ctypes.data // padded.itemsize % ALIGNMENT
    return padded[start : start + size].reshape(shape)


def aligned(size: int) -> int:
    return (size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT
