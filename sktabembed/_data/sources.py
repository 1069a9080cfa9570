"""Read a memmap, a pyarrow dataset or a Dask DataFrame, one bounded chunk at a time."""

import mmap
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

CHUNK_CELLS = 1 << 21


class Chunk(NamedTuple):
    rows: Any
    """A table that ``read_table`` takes."""
    origin: str
    """Where the rows come from, for messages."""


@contextmanager
def named_in_errors(origin: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"In {origin}: {error}") from error


def rows_per_chunk(n_columns: int) -> int:
    return max(1, CHUNK_CELLS // max(n_columns, 8))


class MemmapSource:
    names = None

    def __init__(self, array: np.memmap) -> None:
        self.array = array

    def chunks(self, names: list[Any] | None = None) -> Iterator[Chunk]:
        size = rows_per_chunk(self.array.shape[1])
        for start in range(0, len(self.array), size):
            rows = np.array(self.array[start : start + size])
            # Release the pages, so that they stop counting as this process's memory. But in
            # copy-on-write mode, they may hold changes that the file lacks.
            mapping = getattr(self.array, "_mmap", None)
            if mapping is not None and self.array.mode != "c" and hasattr(mmap, "MADV_DONTNEED"):
                mapping.madvise(mmap.MADV_DONTNEED)
            yield Chunk(rows, f"the rows from {start:,} on")


class DaskSource:
    def __init__(self, frame: Any) -> None:
        self.frame, self.names = frame, list(frame.columns)

    def chunks(self, names: list[Any] | None = None) -> Iterator[Chunk]:
        frame = self.frame[names or self.names]
        size = rows_per_chunk(len(frame.columns))
        for number, partition in enumerate(frame.to_delayed()):
            try:
                rows = partition.compute()
            except (OSError, ValueError, KeyError) as error:
                raise ValueError(f"Cannot compute partition {number}: {error}") from error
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


def _selected(rows: Any, names: list[Any]) -> Any:
    if missing := [name for name in names if name not in rows.columns]:
        raise ValueError(
            f"A partition of X lacks the columns {missing[:20]}. Give every file the same columns."
        )
    return rows[names]


class ArrowSource:
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.names = _column_names(dataset.schema)

    def chunks(self, names: list[Any] | None = None) -> Iterator[Chunk]:
        names, schema = names or self.names, self._common_schema()
        options = {
            "columns": names,
            "batch_size": rows_per_chunk(len(names)),
            "batch_readahead": 0,
            "fragment_readahead": 0,
            "use_threads": False,
        }
        if fragments := _fragments(self.dataset):
            options["schema"] = schema
        elif changed := [f.name for f in schema if f not in self.dataset.schema]:
            raise ValueError(
                f"The files have different types for the columns {changed}, and a filtered "
                "dataset would cut all to the first file's. Give the dataset a schema= that "
                "suits all, or leave out the filter."
            )
        for fragment in fragments or [self.dataset]:
            with _reading(origin := _origin(fragment)):
                # Reading a whole parquet file at once would keep all its bytes until the end.
                for part in getattr(fragment, "split_by_row_group", [fragment].copy)():
                    batches = part.to_batches(**options)
                    yield from (Chunk(batch, origin) for batch in batches if batch.num_rows)

    def _common_schema(self) -> Any:
        """Compare the files' columns, and return a schema that suits them all.

        pyarrow goes by the first file, and would silently fill in the columns that another lacks.
        """
        import pyarrow as pa

        whole, schema, files = self.dataset, self.dataset.schema, []
        if not _fragments(whole) and hasattr(whole, "files"):  # Take the filter off.
            whole = type(whole).from_paths(whole.files, schema, whole.format, whole.filesystem)
        for fragment in _fragments(whole):
            with _reading(_origin(fragment)):
                files.append((_origin(fragment), fragment.physical_schema))
        for origin, found in files[1:]:
            first, names = (set(_column_names(one)) for one in (files[0][1], found))
            if names != first:
                raise ValueError(
                    f"The columns of {origin} differ from those of {files[0][0]}: it lacks "
                    f"{sorted(first - names)} and adds {sorted(names - first)}. Give every file "
                    "the same columns, or leave that one out."
                )
            # Where the dataset's type is not the first file's, the user has chosen it.
            inferred = [f for f in files[0][1] if f in self.dataset.schema and f.name in names]
            with _reading(origin):
                others = pa.schema(found.field(f.name) for f in inferred)
                schema = pa.unify_schemas([schema, others], promote_options="permissive")
        return schema


# Each can be read again and again, with its rows in the same order. ``names`` are its columns'
# labels, and ``chunks`` yields every row once, in chunks that are not empty.
Source = MemmapSource | DaskSource | ArrowSource


def open_source(X: Any) -> Source | None:
    if isinstance(X, np.memmap) and X.ndim == 2 and X.size:
        return MemmapSource(X)
    # A module that is not yet imported cannot have made X.
    if isinstance(X, getattr(sys.modules.get("pyarrow.dataset"), "Dataset", ())):
        return ArrowSource(X)
    if isinstance(X, getattr(sys.modules.get("dask.dataframe"), "DataFrame", ())):
        return DaskSource(X)
    return None


def _fragments(dataset: Any) -> list[Any]:
    try:
        return list(dataset.get_fragments())
    except ValueError:  # A filtered dataset does not show them.
        return []


def _column_names(schema: Any) -> list[str]:
    """Return the column names without pandas' stored index, which may leak a sorted target."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [name for name in schema.names if name not in index]


def _origin(fragment: Any) -> str:
    return f"the file {fragment.path}" if hasattr(fragment, "path") else "the dataset"


@contextmanager
def _reading(origin: str) -> Iterator[None]:
    from pyarrow import ArrowException

    try:
        yield
    except (ArrowException, OSError) as error:
        raise ValueError(
            f"Cannot read {origin} ({str(error).strip()}). Write it again or leave it out; if only "
            "its dtypes differ from the other files', give the dataset a schema= that suits all."
        ) from error
