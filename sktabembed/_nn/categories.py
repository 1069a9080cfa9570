"""Encode categories. The input ``(m, n, k)`` has the index of each level, or -1 if unknown."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from sktabembed._nn.layers import take_rows, uniform


def _starts(sizes: Sequence[int]) -> Tensor:
    return torch.tensor([0, *sizes[:-1]]).cumsum(0)


class OneHot(nn.Module):
    """One-hot inputs, each centred by subtracting its level's share of the rows.

    An unknown level is all zeros, which after centring is the average level. With ``max_levels``,
    only a category's first levels get inputs, and the later ones count as unknown.
    """

    starts: Tensor
    owners: Tensor
    shares: Tensor

    def __init__(self, frequencies: Sequence[Sequence[float]], max_levels: int = 0) -> None:
        super().__init__()
        frequencies = [shares[: max_levels or None] for shares in frequencies]
        self.max_levels = max_levels
        self.widths = [len(shares) for shares in frequencies]
        owners = [column for column, width in enumerate(self.widths) for _ in range(width)]
        shares = [share for column in frequencies for share in column]
        self.register_buffer("starts", _starts(self.widths), persistent=False)
        self.register_buffer("owners", torch.tensor(owners), persistent=False)
        self.register_buffer("shares", torch.tensor(shares), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        if self.max_levels:
            codes = torch.where(codes < self.max_levels, codes, -1)
        known = (codes >= 0).to(self.shares.dtype)
        centred = known.gather(2, self.owners.expand(*codes.shape[:2], -1)) * -self.shares
        return centred.scatter_add_(2, self.starts + codes.clamp(min=0), known)


class Codes(nn.Module):
    """The index itself, unscaled. An unknown level gets the mean index."""

    means: Tensor

    def __init__(self, frequencies: Sequence[Sequence[float]]) -> None:
        super().__init__()
        self.widths = [1] * len(frequencies)
        means = [sum(code * share for code, share in enumerate(column)) for column in frequencies]
        self.register_buffer("means", torch.tensor(means), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        return torch.where(codes >= 0, codes.to(self.means.dtype), self.means)


class Lookup(nn.Module):
    """``table[code] + bias``, of shape ``(m, n, k, d)``. An unknown level is the bias alone."""

    starts: Tensor

    def __init__(self, rng: Generator, n_members: int, sizes: Sequence[int], d: int) -> None:
        super().__init__()
        self.table = uniform(rng, d**-0.5, n_members, sum(sizes), d)
        self.bias = uniform(rng, d**-0.5, n_members, 1, len(sizes), d)
        members = sum(sizes) * torch.arange(n_members).view(-1, 1, 1)
        self.register_buffer("starts", members + _starts(sizes), persistent=False)

    def forward(self, codes: Tensor) -> Tensor:
        vectors = take_rows(self.table.flatten(0, 1), self.starts + codes.clamp(min=0))
        return vectors * (codes >= 0)[..., None] + self.bias
