"""A NumPy array that is mapped from a file."""

import mmap
from collections.abc import Iterator
from typing import Any

import numpy as np

from sktabembed._data.sources.base import Chunk, Source, rows_per_chunk


class MemmapSource(Source):
    names = None

    def __init__(self, array: np.memmap) -> None:
        self.array = array

    def chunks(self, names: list[Any] | None = None) -> Iterator[Chunk]:
        size = rows_per_chunk(self.array.shape[1])
        for start in range(0, len(self.array), size):
            rows = np.array(self.array[start : start + size])
            self._release_pages()
            yield Chunk(rows, f"the rows from {start:,} on")

    def _release_pages(self) -> None:
        """Release the pages already read, so that they stop counting as this process's memory."""
        mapping = getattr(self.array, "_mmap", None)
        # In copy-on-write mode, the pages may hold changes that the file lacks.
        if mapping is not None and self.array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
            mapping.madvise(mmap.MADV_DONTNEED)
