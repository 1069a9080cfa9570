"""A Dask DataFrame, whose partitions are computed one at a time."""

from collections.abc import Iterator
from typing import Any

from sktabembed._data.sources.base import Chunk, Source, rows_per_chunk


class DaskSource(Source):
    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, list(frame.columns)

    def chunks(self, names: list[Any] | None = None) -> Iterator[Chunk]:
        frame = self.frame[names or self.names]
        size = rows_per_chunk(len(frame.columns))
        for number, partition in enumerate(frame.to_delayed()):
            rows = self._compute(partition, number)
            if list(rows.columns) != list(frame.columns):
                raise ValueError(
                    f"Partition {number} has the columns {list(rows.columns)}, and the frame has "
                    f"{list(frame.columns)}. Give every file the same columns."
                )
            for start in range(0, len(rows), size):
                yield Chunk(rows.iloc[start : start + size], f"partition {number}")

    def select(self, names: list[Any]) -> Any:
        """Return a lazy frame of these columns, which raises clearly if a partition lacks one."""
        meta = self.frame[names]._meta
        return self.frame.map_partitions(_selected, names, meta=meta, enforce_metadata=False)

    def _compute(self, partition: Any, number: int) -> Any:
        try:
            return partition.compute()
        except (OSError, ValueError, KeyError) as error:
            raise ValueError(f"Cannot compute partition {number}: {error}") from error


def _selected(rows: Any, names: list[Any]) -> Any:
    if missing := [name for name in names if name not in rows.columns]:
        raise ValueError(
            f"A partition of X lacks the columns {missing[:20]}. Give every file the same columns."
        )
    return rows[names]
