"""Predict from the targets of the nearest stored rows, as each member represents them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sktabembed._nn.inputs import Batch
from sktabembed._nn.network import Network

PIECE = 512


class Index:
    """A search index over each member's keys. ``allowed`` is a mask of shape ``(m, n)``."""

    def __init__(self, keys: Tensor, allowed: Tensor | None = None) -> None:
        self.keys, self.norms = keys, keys.square().sum(2)
        if allowed is not None:
            self.norms.masked_fill_(~allowed, torch.inf)

    def nearest(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return squared distances minus the smallest, and positions, both ``(m, n, count)``."""
        # A query's squared norm is the same for every key, so it is left out.
        found = [
            torch.addmm(norms, rows, keys.T, alpha=-2).topk(count, largest=False)
            for rows, keys, norms in zip(queries, self.keys, self.norms, strict=True)
        ]
        distances, index = (torch.stack(parts) for parts in zip(*found, strict=True))
        return distances - distances[..., :1], index


@dataclass
class Neighbors:
    """Training rows that vote on predictions. They are stored encoded, since keys are larger."""

    rows: list[np.ndarray]
    targets: np.ndarray
    row_weights: np.ndarray
    count: int
    bandwidths: np.ndarray
    """For each member, the rise in squared distance that divides a vote's weight by e."""
    weight: float

    def __post_init__(self) -> None:
        self._index: Index | None = None
        self._labels = [torch.tensor(a, device="cpu") for a in (self.targets, self.row_weights)]
        self._labels[1] = self._labels[1].log()

    def keys(self, network: Network) -> Tensor:
        parts = (torch.tensor(part, device=network.device).split(PIECE) for part in self.rows)
        batches = (Batch.for_all(network.n_members, piece) for piece in zip(*parts, strict=True))
        return torch.cat([find_keys(network, batch) for batch in batches], dim=1)

    def index(self, network: Network) -> Index:
        if self._index is None:  # Two threads may both build it, to the same result.
            self._index = Index(self.keys(network))
        return self._index

    def predict(self, network: Network, inputs: Tensor, d_out: int) -> Tensor:
        """Return the neighbours' votes ``(m, n, d_out)`` for the backbone's ``inputs``."""
        distances, index = self.index(network).nearest(network.backbone.keys(inputs), self.count)
        return self.vote(distances, index, self.bandwidths, d_out)

    def vote(self, distances: Tensor, index: Tensor, bandwidths: np.ndarray, d_out: int) -> Tensor:
        """Return each member's weighted mean of the targets at ``index``: ``(m, n, d_out)``."""
        targets, log_weights = (part.to(index.device)[index] for part in self._labels)
        widths = distances.new_tensor(bandwidths.tolist())
        shares = (log_weights - distances / widths[:, None, None]).softmax(2)
        if targets.is_floating_point():
            return (shares[..., None] * targets).sum(2)
        return shares.new_zeros(*shares.shape[:2], d_out).scatter_add(2, targets[..., 0], shares)


def find_keys(network: Network, batch: Batch) -> Tensor:
    return network.backbone.keys(network.inputs(batch))
