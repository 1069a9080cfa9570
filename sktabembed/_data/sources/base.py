"""The base class of tables that are read in chunks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

CHUNK_CELLS = 1 << 21


@dataclass(frozen=True)
class Chunk:
    rows: Any
    """A table that ``read_table`` takes."""
    origin: str
    """Where the rows come from, for messages."""


class Source:
    """A table that can be read again and again, with its rows in the same order."""

    names: list[Any] | None
    """The labels of its columns; an array has none."""

    def chunks(self, names: list[Any] | None = None) -> Iterator[Chunk]:
        """Yield every row once, in chunks that are not empty, with these columns or all."""
        raise NotImplementedError


@contextmanager
def named_in_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"In {origin}: {error}") from error


def rows_per_chunk(n_columns: int) -> int:
    return max(1, CHUNK_CELLS // max(n_columns, 8))
