"""Keep encoded rows in a temporary file, and read them back as random blocks."""

import tempfile
from collections.abc import Iterator

import numpy as np

from sktabembed._features.encoder import Encoded
from sktabembed._training.batches import BatchIndex, DeviceRows, Shuffled

BLOCK_BYTES = 1 << 25


class Spill:
    """Rows are written in shuffled runs, and a block takes an equal slice of every run.

    Each block is thus a random sample of all the rows, in whatever order they came.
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
        members = [np.arange(self.spill.block_size(block)) for _ in self.sample.members]
        return Shuffled(rows, members, self.sample.batch_size, self.rng)


Batches = Shuffled | Streamed
