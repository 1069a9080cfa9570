"""Gather the embedded numbers, the flags and the categories into what a backbone reads."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Generator, Tensor, nn

from sktabembed._nn.layers import ACTIVATIONS, Dense, take_rows, uniform


class Batch(NamedTuple):
    """The four parts of an encoded table, each of shape ``(m, n, width)``.

    ``skip`` has the numbers again, scaled linearly, for an input that bypasses the embedding.
    """

    numbers: Tensor
    skip: Tensor
    flags: Tensor
    codes: Tensor
    """The index of each category's level, or -1 if it is unknown."""

    @classmethod
    def for_all(cls, n_members: int, parts: Iterable[Tensor]) -> "Batch":
        """Give every member the same rows; each part is of shape ``(n, width)``."""
        return cls(*(part.expand(n_members, -1, -1) for part in parts))


class Inputs(nn.Module):
    """Maps a ``Batch`` to tokens ``(m, n, p, d)``, or to a flat ``(m, n, d_in)``.

    Parameters
    ----------
    tokens : dict of str to Module
        For each part of the batch that becomes tokens, the module that makes them.
    plain : dict of str to Module
        For each part that is appended to the flattened tokens, the module that encodes it.
    skip_line : Module or None
        For a backbone that reads only tokens: a linear map of ``skip`` to add to the tokens.
    fusions : list of Module
        Applied to all the tokens, in order.
    """

    def __init__(
        self,
        tokens: dict[str, nn.Module],
        plain: dict[str, nn.Module],
        skip_line: nn.Module | None,
        fusions: list[nn.Module],
        flat: bool,
    ) -> None:
        super().__init__()
        self.tokens, self.plain = nn.ModuleDict(tokens), nn.ModuleDict(plain)
        self.skip_line, self.fusions, self.flat = skip_line, nn.Sequential(*fusions), flat
        self.mixer: nn.Module | None = None
        self.projection: nn.Module | None = None
        """Makes *components*: linear combinations of ``skip``, embedded like further numbers."""
        self.constraints: Any = None
        """With monotone constraints, the ``Constraints`` that zero the constrained features."""

    def forward(self, batch: Batch) -> Tensor:
        if self.constraints is not None:
            batch = self.constraints.hide(batch)
        if self.projection is not None:
            components = self.projection(batch.skip).tanh()
            batch = batch._replace(numbers=torch.cat([batch.numbers, components], dim=2))
        tokens = [embed(getattr(batch, part)) for part, embed in self.tokens.items()]
        if self.skip_line is not None:
            tokens[0] = tokens[0] + self.skip_line(batch.skip)
        if self.fusions or not self.flat:
            tokens = [self.fusions(_join(tokens))]
        if not self.flat:
            return tokens[0]
        plain = [encode(getattr(batch, part)) for part, encode in self.plain.items()]
        joined = _join([part.flatten(2) for part in tokens] + plain)
        return joined if self.mixer is None else self.mixer(joined)


class Mixer(nn.Module):
    """One dense layer over all the columns: the baselines FR and FT of the tanh paper."""

    def __init__(self, dense: Dense, activation: str) -> None:
        super().__init__()
        self.dense, self.activation = dense, activation

    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](self.dense(x))


def _join(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=2)


class TypeFusion(nn.Module):
    """Combine each token ``E`` with a trained vector ``D`` for its feature's type.

    The ``fusion`` is ``E + D``, ``E * sigmoid(D W)`` or ``E + sigmoid(D W)``.
    """

    types: Tensor

    def __init__(
        self, rng: Generator, n_members: int, types: Sequence[int], d: int, fusion: str
    ) -> None:
        super().__init__()
        self.fusion = fusion
        self.register_buffer("types", torch.tensor(types), persistent=False)
        self.vectors = uniform(rng, d**-0.5, n_members, 3, d)
        self.gate = None if fusion == "additive" else uniform(rng, d**-0.5, n_members, d, d)

    def forward(self, tokens: Tensor) -> Tensor:
        vectors = self.vectors if self.gate is None else (self.vectors @ self.gate).sigmoid()
        by_feature = vectors.index_select(1, self.types)[:, None]
        return tokens * by_feature if self.fusion == "gating" else tokens + by_feature


class PositionFusion(nn.Module):
    """Add or append one trained vector for each feature."""

    def __init__(self, rng: Generator, n_members: int, n_tokens: int, d: int, fusion: str) -> None:
        super().__init__()
        self.appends = fusion.endswith("concat")
        self.vectors = uniform(rng, d**-0.5, n_members, 1, n_tokens, d)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.appends:
            vectors = self.vectors.expand(*tokens.shape[:3], -1).to(tokens.dtype)
            return torch.cat([tokens, vectors], dim=-1)
        return tokens + self.vectors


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
