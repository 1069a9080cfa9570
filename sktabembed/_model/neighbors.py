"""Predict from the targets of the nearest stored rows, in each member's own representation."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sktabembed._nn.inputs import Batch
from sktabembed._nn.network import Network

PIECE = 512


@dataclass
class Neighbors:
    """The rows are stored encoded, which is far smaller than their keys."""

    rows: list[np.ndarray]
    targets: np.ndarray
    row_weights: np.ndarray
    count: int
    bandwidths: np.ndarray
    """For each member, the rise in squared distance over which a vote shrinks by the factor e."""
    weight: float

    def __post_init__(self) -> None:
        self._keys: Tensor | None = None

    def keys(self, network: Network) -> Tensor:
        if self._keys is None:  # Two threads may both compute them, to the same result.
            parts = (torch.tensor(part, device=network.device).split(PIECE) for part in self.rows)
            batches = (
                Batch.for_all(network.n_members, piece) for piece in zip(*parts, strict=True)
            )
            self._keys = torch.cat([find_keys(network, batch) for batch in batches], dim=1)
        return self._keys

    def predict(self, network: Network, batch: Batch, d_out: int) -> Tensor:
        distances, index = nearest(find_keys(network, batch), self.keys(network), self.count)
        return self.vote(distances, index, self.bandwidths, d_out).mean(0)

    def vote(self, distances: Tensor, index: Tensor, bandwidths: np.ndarray, d_out: int) -> Tensor:
        """Return each member's weighted mean of the targets at ``index``: ``(m, n, d_out)``."""
        chosen = index.cpu().numpy()
        arrays = self.targets[chosen], self.row_weights[chosen], bandwidths.astype(np.float32)
        targets, weights, widths = (torch.from_numpy(a).to(distances.device) for a in arrays)
        shares = (weights.log() - distances / widths[:, None, None]).softmax(2)
        if targets.is_floating_point():
            return (shares[..., None] * targets).sum(2)
        return shares.new_zeros(*shares.shape[:2], d_out).scatter_add_(2, targets[..., 0], shares)


def find_keys(network: Network, batch: Batch) -> Tensor:
    return network.backbone.keys(network.inputs(batch))


def nearest(
    queries: Tensor, keys: Tensor, count: int, allowed: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return squared distances beyond the nearest one's, and positions, both ``(m, n, count)``."""
    found = []
    for member, (own_queries, own_keys) in enumerate(zip(queries, keys, strict=True)):
        norms = own_keys.square().sum(1)
        if allowed is not None:
            norms = norms.masked_fill(~allowed[member], torch.inf)
        # A query's own squared norm is the same for every key, so it is left out.
        found.append(
            torch.addmm(norms, own_queries, own_keys.T, alpha=-2).topk(count, largest=False)
        )
    distances, index = (torch.stack(parts) for parts in zip(*found, strict=True))
    return distances - distances[..., :1], index
