"""Cut batches from tensors that stay on the device, with different rows for each member."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sktabembed._columns.encoder import Encoded
from sktabembed._nn.inputs import Batch


class Labelled(NamedTuple):
    inputs: Batch
    target: Tensor
    weights: Tensor


class Rows:
    """Encoded rows with their targets and weights: on the device if they fit, else streamed."""

    def __init__(
        self, encoded: Encoded, target: np.ndarray, weights: np.ndarray, device: torch.device
    ) -> None:
        arrays = [*encoded, target, weights.astype(np.float32)]
        self.device = device
        fits = sum(array.nbytes for array in arrays) < _room(device)
        self.home = device if fits else torch.device("cpu")
        self._tensors = [torch.from_numpy(array).to(self.home) for array in arrays]

    def take(self, index: Tensor) -> Labelled:
        """Return the rows at ``index``, which is of shape ``(m, n)`` and lives at ``home``."""
        return Labelled(Batch(*self._gather(self._tensors[:4], index)), *self.labels(index))

    def labels(self, index: Tensor) -> list[Tensor]:
        """Return the targets and the weights alone."""
        return self._gather(self._tensors[4:], index)

    def _gather(self, tensors: list[Tensor], index: Tensor) -> list[Tensor]:
        flat = index.reshape(-1)
        parts = [t.index_select(0, flat).view(*index.shape, *t.shape[1:]) for t in tensors]
        if self.home == self.device:
            return parts
        if self.device.type == "cuda":  # Only a copy from pinned memory lets the host run ahead.
            parts = [part.pin_memory() for part in parts]
        return [part.to(self.device, non_blocking=True) for part in parts]


class Shuffled:
    """One epoch's batches, in a new order each time that it is iterated.

    A member with fewer rows than the others sees some of them twice. The batches differ in size by
    one at most, so that there is no small and noisy last one.
    """

    def __init__(
        self, rows: Rows, members: list[np.ndarray], batch_size: int, rng: np.random.Generator
    ) -> None:
        self.rows, self.members, self.rng = rows, members, rng
        self.n_rows = max(map(len, members))
        self.n_batches = -(-self.n_rows // batch_size)

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[Labelled]:
        order = np.stack(
            [np.resize(self.rng.permutation(own), self.n_rows) for own in self.members]
        )
        for index in torch.from_numpy(order).to(self.rows.home).tensor_split(self.n_batches, 1):
            yield self.rows.take(index)


def _room(device: torch.device) -> float:
    """Half of a GPU's free memory may go to the table."""
    return torch.cuda.mem_get_info(device)[0] / 2 if device.type == "cuda" else np.inf
