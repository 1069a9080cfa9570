"""Embeddings with one vector for each bin of a feature: piecewise-linear, and tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sktabembed._nn.featurewise import EmbeddingSpec, Featurewise, Trailing, has_bias
from sktabembed._nn.layers import interpolate, is_exporting, take_rows
from sktabembed._nn.linear import LinearLines

ZERO_STARTED = "L+L0"  # The ``layers`` that add bin vectors, which start at zero, to a line.


class Binned(Featurewise):
    """A trained vector for each bin: ``weight``, of shape ``(m, n_groups, n_bins, d)``.

    ``edges`` are of shape ``(m, k, n_bins + 1)``, padded with infinity where a feature has fewer.
    """

    inner_edges: Tensor
    lower_edges: Tensor
    inverse_widths: Tensor
    table_sizes: Tensor

    def __init__(self, spec: EmbeddingSpec, edges: Tensor, layers: str) -> None:
        super().__init__(spec)
        n_bins, widths = edges.shape[2] - 1, edges.diff()
        real = edges[..., 1:].isfinite()
        sizes = real.sum(2).view(spec.n_members, -1)
        owners = torch.tensor(spec.groups, device=edges.device).expand_as(sizes)
        table_sizes = sizes.new_zeros(spec.n_members, spec.n_groups)
        table_sizes.scatter_reduce_(1, owners, sizes, "amax")
        for name, constant in {
            "inner_edges": edges[..., 1:-1].masked_fill(~real[..., 1:], torch.inf),
            "lower_edges": edges[..., :-1].masked_fill(~real, 0),
            "inverse_widths": torch.where(real & (widths > 1e-20), 1 / widths, 0),
            "table_sizes": table_sizes,
        }.items():
            self.register_buffer(name, constant.contiguous(), persistent=False)
        self.n_padding = int((n_bins - table_sizes).sum()) * spec.d
        bound = table_sizes[..., None, None].to(self.groups.device) ** -0.5
        self.weight = spec.uniform(bound, n_bins, spec.d)
        biased = has_bias(layers) and layers != ZERO_STARTED
        self.bias = spec.uniform(bound, 1, spec.d) if biased else None
        self.trailing = Trailing(spec, layers)
        self.ordering: nn.Module | None = None

    def penalty(self, n_rows: int) -> Tensor | None:
        """Return each member's weighted ordering penalty, if there is one."""
        if self.ordering is None:
            return None
        return self.ordering(self.weight, self.table_sizes, n_rows)

    def _bins(self, columns: Tensor) -> Tensor:
        """Find the bin of each value of ``(m, k, n)``."""
        if is_exporting():  # An exported graph has no binary search.
            return (columns[..., None] >= self.inner_edges[:, :, None]).long().sum(3)
        return torch.searchsorted(self.inner_edges, columns.contiguous(), right=True)


class PiecewiseLinear(Binned):
    """``sum_t v_t * e_t + e_0``, found by interpolating the running sum of the bin vectors."""

    def __init__(self, spec: EmbeddingSpec, edges: Tensor, layers: str) -> None:
        super().__init__(spec, edges, layers)
        self.line = LinearLines(spec, layers="L") if layers == ZERO_STARTED else None
        if self.line is not None:
            nn.init.zeros_(self.weight)

    def forward(self, x: Tensor) -> Tensor:
        bins = self._bins(x.mT)
        progress = (x.mT - self.lower_edges.gather(2, bins)) * self.inverse_widths.gather(2, bins)
        table = F.pad(self.weight.cumsum(2), (0, 0, 1, 0))
        if self.bias is not None:
            table = table + self.bias
        embedded = interpolate(table.flatten(0, 2), bins.mT + self.first_rows(table), progress.mT)
        return self.trailing(embedded) if self.line is None else embedded + self.line(x)


class Tokens(Binned):
    """The vector of a value's bin, times the value."""

    def forward(self, x: Tensor) -> Tensor:
        rows = self._bins(x.mT).mT + self.first_rows(self.weight)
        embedded = take_rows(self.weight.flatten(0, 2), rows) * x[..., None]
        if self.bias is not None:
            embedded = embedded + self.by_feature(self.bias).transpose(1, 2)
        return self.trailing(embedded)
