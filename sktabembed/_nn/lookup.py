"""Look up rows of a table, or interpolate between neighbouring rows."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# torch 2.2, the last for Intel Macs, lacks the function, and cannot export a model either.
is_exporting = getattr(torch.compiler, "is_compiling", lambda: False)


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """Return ``table[index]``, by the operation whose gradient is quick on the device."""
    if table.device.type == "cpu" and not is_exporting():
        return table.index_select(0, index.reshape(-1)).view(*index.shape, table.shape[1])
    return F.embedding(index, table)


def interpolate(table: Tensor, cell: Tensor, fraction: Tensor) -> Tensor:
    """Return ``(1 - fraction) * table[cell] + fraction * table[cell + 1]``.

    ``table`` is of shape ``(n_knots, d)``. It and ``fraction`` get gradients.
    """
    if is_exporting():
        lower = take_rows(table, cell)
        return lower + fraction[..., None] * (take_rows(table, cell + 1) - lower)
    if table.device.type != "cpu":  # One lookup, since its gradient has to sort the cells.
        lower, rise = take_rows(torch.cat([table[:-1], table.diff(dim=0)], 1), cell).chunk(2, -1)
        return torch.addcmul(lower, fraction[..., None], rise)
    rows: Tensor = _Interpolation.apply(table, cell.reshape(-1), fraction.reshape(-1))
    return rows.view(*cell.shape, -1)


def interpolate_fixed(table: Tensor, starts: Tensor, cell: Tensor, fraction: Tensor) -> Tensor:
    """Interpolate at ``starts + cell`` without gradients, where members may share their cells.

    ``starts`` is of shape ``(m, 1, k, 2)``, and has each feature's first two rows. The others are
    of shape ``(m, n, k)`` or ``(1, n, k)``.
    """
    pairs = torch.stack([cell, cell], dim=3) + starts
    weights = torch.stack([1 - fraction, fraction], dim=3).expand_as(pairs).reshape(-1)
    bags = torch.arange(0, len(weights), 2, dtype=pairs.dtype)
    rows = torch.embedding_bag(table, pairs.view(-1), bags, per_sample_weights=weights)[0]
    return rows.view(*pairs.shape[:3], -1)


def shared_rows(x: Tensor) -> Tensor:
    """Return only the first member's rows, if ``x`` is a view that gives all members the same."""
    return x[:1] if not is_exporting() and x.stride(0) == 0 else x


class _Interpolation(torch.autograd.Function):
    """Uses ``embedding_bag`` for both passes, since its own backward pass is ten times slower."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, cell: Tensor, fraction: Tensor) -> Tensor:
        ctx.save_for_backward(table, cell, fraction)
        pairs = torch.stack([cell, cell + 1], dim=1)
        weights = torch.stack([1 - fraction, fraction], dim=1)
        return F.embedding_bag(pairs, table.detach(), mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        table, cell, fraction = ctx.saved_tensors
        by_table = by_fraction = None
        if ctx.needs_input_grad[0]:
            by_table = _table_gradient(gradient, cell, fraction, len(table))
        if ctx.needs_input_grad[2]:
            by_fraction = (gradient * take_rows(table.diff(dim=0), cell)).sum(1)
        return by_table, None, by_fraction


def _table_gradient(gradient: Tensor, cell: Tensor, fraction: Tensor, n_knots: int) -> Tensor:
    if n_knots <= 2**16:  # NumPy sorts keys this narrow by radix, several times quicker.
        order = torch.from_numpy(cell.numpy().astype("uint16").argsort(kind="stable"))
    else:
        order = cell.int().argsort(stable=True)
    counts = torch.bincount(cell, minlength=n_knots)
    bags = order, gradient.contiguous(), counts.cumsum(0) - counts
    upper = F.embedding_bag(*bags, mode="sum", per_sample_weights=fraction[order])
    total = F.embedding_bag(*bags, mode="sum").sub_(upper)
    total[1:] += upper[:-1]
    return total
