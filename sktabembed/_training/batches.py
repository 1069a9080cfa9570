"""Cut batches with different rows for each member, from the device or from a temporary file."""

import copy
import tempfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from sktabembed._features.encoder import Encoded
from sktabembed._features.views import Views
from sktabembed._nn.inputs import Batch

BATCHES_AT_ONCE = 64
BLOCK_BYTES = 1 << 25
# These shuffle for themselves, or they would wait for the host before each epoch.
SHUFFLING_DEVICES = ("cuda",)


class TrainBatch(NamedTuple):
    inputs: Batch
    target: Tensor
    weights: Tensor
    identities: Tensor | None = None
    """For a retrieval backbone: each row's identity, so that it does not retrieve itself."""


class DeviceRows:
    """Encoded rows with their targets and weights: on the device if they fit, else on the CPU.

    ``views`` are versions of the features that depend on the target, each fitted without one
    holdout. A member reads the version that has not seen its validation rows.
    """

    def __init__(
        self,
        encoded: Encoded,
        target: np.ndarray,
        weights: np.ndarray,
        device: torch.device,
        identities: np.ndarray | None = None,
        views: Views | None = None,
    ) -> None:
        arrays = [*encoded, target, weights.astype(np.float32, copy=False)]
        arrays += [] if identities is None else [identities]
        self.device = device
        fits = sum(array.nbytes for array in arrays) < _available_bytes(device)
        self.stored_on = device if fits else torch.device("cpu")
        self._tensors = [torch.from_numpy(array).to(self.stored_on) for array in arrays]
        self.is_resident = fits
        """Whether the rows stay on the device all through the fit, for a CUDA graph to read."""
        # Not a list, which would be sent to the device at each step while the host waits.
        positions = [] if views is None else views.positions
        self._replaced = torch.tensor(positions, dtype=torch.int64, device=self.stored_on)
        self._views = [
            torch.from_numpy(a).flatten(0, 1).to(self.stored_on)
            for a in ((views.numbers, views.skip) if views else ())
        ]
        self._n_viewed = 0 if views is None else views.numbers.shape[1]
        self._view_starts: Tensor | None = None

    def for_members(self, views: Sequence[int]) -> "DeviceRows":
        """Return the same rows, with some features of member ``i`` from the view ``views[i]``."""
        twin = copy.copy(self)
        twin._view_starts = self._n_viewed * torch.tensor(views, device=self.stored_on)[:, None]
        return twin

    def take(self, index: Tensor) -> TrainBatch:
        """Return the rows at ``index``, of shape ``(m, n)`` and on the device ``stored_on``."""
        parts = _gather(self._tensors, index)
        if len(self._replaced) and self._view_starts is not None and index.ndim == 2:
            viewed = index.clamp(max=self._n_viewed - 1)
            is_appended = (viewed != index)[..., None]
            views = _gather(self._views, viewed + self._view_starts)
            for part, view in zip(parts, views, strict=False):
                stored = part[:, :, self._replaced]
                part[:, :, self._replaced] = torch.where(is_appended, stored, view)
        parts = self._sent(parts)
        inputs = Batch._make([*(part.float() for part in parts[:3]), parts[3]])
        return TrainBatch(inputs, *parts[4:])

    def labels(self, index: Tensor) -> list[Tensor]:
        """Return the targets and the weights alone."""
        return self._sent(_gather(self._tensors[4:6], index))

    def _sent(self, parts: list[Tensor]) -> list[Tensor]:
        if self.stored_on == self.device:
            return parts
        if self.device.type == "cuda":  # Only a copy from pinned memory lets the host run ahead.
            parts = [part.pin_memory() for part in parts]
        return [part.to(self.device, non_blocking=True) for part in parts]


class BatchIndex(NamedTuple):
    """A batch whose rows have not been gathered yet."""

    rows: DeviceRows
    positions: Tensor


class Shuffled:
    """One epoch's batches, in a new order each time that it is iterated.

    An epoch has ``n_rows``, by default the most that a member has. A member with fewer sees some of
    them twice, and one with more a sample. Batch sizes differ by at most one, so there is no small,
    noisy last batch. The arrays in ``members`` are shuffled in place, so they must be distinct.
    """

    def __init__(
        self,
        rows: DeviceRows,
        members: list[np.ndarray],
        batch_size: int,
        rng: np.random.Generator,
        n_rows: int | None = None,
    ) -> None:
        self.rows, self.members, self.rng = rows, members, rng
        self.batch_size, self.n_rows = batch_size, n_rows or max(map(len, members))
        self.n_batches = -(-self.n_rows // batch_size)
        self._copies: list[Tensor] = []

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[BatchIndex]:
        # Index a few batches at a time, since indices can outweigh the data.
        device, orders = self.rows.stored_on, self._shuffle()
        size, n_larger = divmod(self.n_rows, self.n_batches)
        sizes = size + (np.arange(self.n_batches) < n_larger)
        edges = np.r_[0, sizes.cumsum()].tolist()
        for first in range(0, self.n_batches, BATCHES_AT_ONCE):
            last = min(first + BATCHES_AT_ONCE, self.n_batches)
            places = torch.arange(edges[first], edges[last], device=device)
            order = torch.stack([rows[places % len(rows)] for rows in orders])
            pieces = order.split(sizes[first:last].tolist(), 1)
            yield from (BatchIndex(self.rows, index) for index in pieces)

    def _shuffle(self) -> list[Tensor]:
        """Return each member's rows in an order that only the state of ``rng`` decides."""
        device = self.rows.stored_on
        if device.type not in SHUFFLING_DEVICES:
            for positions in self.members:
                positions.sort()
                self.rng.shuffle(positions)
            return [torch.from_numpy(positions).to(device) for positions in self.members]
        self._copies = self._copies or [torch.from_numpy(rows).to(device) for rows in self.members]
        rng = torch.Generator(device).manual_seed(int(self.rng.integers(2**62)))
        return [
            rows[torch.randperm(len(rows), generator=rng, device=device)] for rows in self._copies
        ]


def _gather(tensors: list[Tensor], index: Tensor) -> list[Tensor]:
    flat = index.reshape(-1)
    return [t.index_select(0, flat).view(*index.shape, *t.shape[1:]) for t in tensors]


def _available_bytes(device: torch.device) -> float:
    """Return the bytes that the table may use on the device: half of a GPU's free memory."""
    return torch.cuda.mem_get_info(device)[0] / 2 if device.type == "cuda" else np.inf


class Spill:
    """Rows in a temporary file. They are written in shuffled runs, and a block takes an equal slice
    of every run. Each block is thus a random sample of all the rows, in whatever order they came.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        # The file has no name, so it disappears with the process, even a killed one.
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        self.waiting: list[np.ndarray] = []
        self.starts = [0]
        """The number of rows before each run, and after the last."""

    def close(self) -> None:
        self.file.close()

    def add(self, encoded: Encoded, target: np.ndarray, weights: np.ndarray) -> None:
        arrays = [*encoded, target, weights]
        self.layout = np.dtype([("", array.dtype, array.shape[1:]) for array in arrays])
        records = np.empty(len(target), self.layout)
        for name, array in zip(self.layout.names or (), arrays, strict=True):
            records[name] = array
        self.waiting.append(records.view(np.uint8).reshape(len(records), -1))
        if sum(part.nbytes for part in self.waiting) >= BLOCK_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self.waiting:
            return
        run, self.waiting = np.concatenate(self.waiting), []
        try:
            self.file.write(run[self.rng.permutation(len(run))].data)
            self.file.flush()
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot keep the encoded rows in {tempfile.gettempdir()} ({error.strerror}); they "
                f"take {run.shape[1]} bytes each. Set TMPDIR to a folder with more space.",
            ) from error
        self.starts.append(self.starts[-1] + len(run))

    @property
    def n_blocks(self) -> int:
        return len(self.starts) - 1

    def block_size(self, block: int) -> int:
        return int(np.subtract(*self._slices(block)[::-1]).sum())

    def read(self, block: int) -> tuple[Encoded, np.ndarray, np.ndarray]:
        content = np.empty((self.block_size(block), self.layout.itemsize), np.uint8)
        filled = 0
        for start, stop in zip(*self._slices(block), strict=True):
            self.file.seek(start * self.layout.itemsize)
            self.file.readinto(content[filled : filled + stop - start].reshape(-1).data)
            filled += stop - start
        records = content.view(self.layout)[:, 0]
        *inputs, target, weights = (records[name].copy() for name in self.layout.names or ())
        return Encoded(*inputs), target, weights

    def _slices(self, block: int) -> list[np.ndarray]:
        starts, sizes = np.array(self.starts[:-1]), np.diff(self.starts)
        return [starts + sizes * edge // self.n_blocks for edge in (block, block + 1)]


class Streamed:
    """One epoch's batches: those of the rows in memory and of each block, in a random order."""

    def __init__(self, sample: Shuffled, spill: Spill) -> None:
        self.sample, self.spill = sample, spill
        self.rng, self.batch_size = sample.rng, sample.batch_size
        sizes = [spill.block_size(block) for block in range(spill.n_blocks)]
        self.n_rows = sample.n_rows + sum(sizes)
        self.n_batches = len(sample) + sum(-(-size // sample.batch_size) for size in sizes)

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[BatchIndex]:
        for block in self.rng.permutation(self.spill.n_blocks + 1):
            yield from self.sample if block == self.spill.n_blocks else self._batches(block)

    def _batches(self, block: int) -> Shuffled:
        rows = DeviceRows(*self.spill.read(block), self.sample.rows.device)
        rows.is_resident = False
        members = [np.arange(self.spill.block_size(block)) for _ in self.sample.members]
        return Shuffled(rows, members, self.sample.batch_size, self.rng)


Batches = Shuffled | Streamed
