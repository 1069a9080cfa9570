"""Embeddings of what a feature is, which are fused with its tokens ``(m, n, p, d)``."""

from collections.abc import Sequence

import torch
from torch import Generator, Tensor, nn

from sktabembed._nn.layers import uniform

NUMERICAL, BINARY, CATEGORICAL = range(3)


class TypeFusion(nn.Module):
    """``E + D``, ``E * sigmoid(D W)`` or ``E + sigmoid(D W)``, with one ``D`` for each type."""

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
            return torch.cat(
                [tokens, self.vectors.expand(*tokens.shape[:3], -1).to(tokens.dtype)], dim=-1
            )
        return tokens + self.vectors
