"""Penalties that keep bin vectors in the order of their bins.

Each takes the vectors ``(m, n_tables, n_bins, d)``, the number of real bins in each table and the
size of the batch, and returns one weighted penalty for each member.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.layers import Dense, LayerNorm, draw_seed


class CosinePenalty(nn.Module):
    """``max(margin - cos(e_i, e_j), 0)``, averaged over the pairs of a table, then over tables."""

    def __init__(self, strength: float, margin: float) -> None:
        super().__init__()
        self.strength, self.margin = strength, margin

    def forward(self, vectors: Tensor, sizes: Tensor, n_rows: int) -> Tensor:
        directions = F.normalize(vectors, dim=-1, eps=1e-6)
        real = torch.arange(vectors.shape[2], device=sizes.device) < sizes[..., None]
        pairs = (real[..., :, None] & real[..., None, :]).triu(1)
        terms = (self.margin - directions @ directions.mT).relu() * pairs
        by_table = terms.sum((2, 3)) / pairs.sum((2, 3)).clamp(min=1)
        return self.strength * by_table.sum(1) / (sizes > 1).sum(1).clamp(min=1)


class TripletPenalty(nn.Module):
    """A triplet loss that draws close bins together, as in relative magnitude tokenization.

    Each table gets one random triplet of bins for each row of the batch.
    """

    def __init__(self, spec: EmbeddingSpec, strength: float, anchor: str) -> None:
        super().__init__()
        self.strength, self.anchor = strength, anchor
        self.projection = Dense(spec.rng, spec.n_members, spec.d, spec.d)
        self.norm = LayerNorm(spec.n_members, spec.d)
        self._draws = Generator().manual_seed(draw_seed(spec.rng))

    def forward(self, vectors: Tensor, sizes: Tensor, n_rows: int) -> Tensor:
        source: Any = {"device": sizes.device} if sizes.is_cuda else {"generator": self._draws}
        draws = torch.rand(3, *sizes.shape, n_rows, **source)
        triplets = (draws.to(sizes.device, non_blocking=True) * sizes[..., None]).long()
        points = self.norm(self.projection(vectors))
        return self.strength * triplet_loss(points, triplets, sizes, self.anchor)


def triplet_loss(points: Tensor, triplets: Tensor, sizes: Tensor, anchor: str) -> Tensor:
    """Average the non-zero losses. ``triplets`` holds bins, in the shape (3, m, n_tables, n)."""
    low, high = triplets.amin(0), triplets.amax(0)
    middle = triplets.sum(0) - low - high
    if anchor == "lowest":
        origin, near, far = low, middle, high
    else:
        left = middle - low <= high - middle
        origin, near, far = middle, low.where(left, high), high.where(left, low)

    def distance(other: Tensor) -> Tensor:
        a, b = (points.take_along_dim(bins[..., None], 2) for bins in (origin, other))
        return torch.linalg.vector_norm(a - b, dim=-1)  # Its gradient at zero is zero.

    margin = ((origin - far).abs() - (origin - near).abs()) / sizes[..., None]
    losses = (distance(near) - distance(far) + margin).relu()
    return losses.sum((1, 2)) / (losses > 0).sum((1, 2)).clamp(min=1)
