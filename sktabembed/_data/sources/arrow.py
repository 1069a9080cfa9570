"""Read a pyarrow dataset in chunks."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sktabembed._data.sources.base import Chunk, Source, rows_per_chunk


class ArrowSource(Source):
    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.names = _column_names(dataset.schema)

    def chunks(self, names: list[Any] | None = None) -> Iterator[Chunk]:
        names = names or self.names or []
        options = {
            "columns": names,
            "batch_size": rows_per_chunk(len(names)),
            "batch_readahead": 0,
            "fragment_readahead": 0,
            "use_threads": False,
        }
        for origin, reader, extra in self._readers(self._common_schema()):
            with _reading(origin):
                for batch in reader.to_batches(**options, **extra):
                    if batch.num_rows:
                        yield Chunk(batch, origin)

    def _common_schema(self) -> Any:
        """Compare the files' columns, and return a schema that suits them all.

        pyarrow goes by the first file, and would silently fill in the columns that another lacks.
        """
        import pyarrow as pa

        schema, fragments = self.dataset.schema, self._fragments(self._unfiltered())
        files = [(_origin(fragment), _physical_schema(fragment)) for fragment in fragments]
        for origin, own in files[1:]:
            first, names = (set(_column_names(one)) for one in (files[0][1], own))
            if names != first:
                raise ValueError(
                    f"The columns of {origin} differ from those of {files[0][0]}: it lacks "
                    f"{sorted(first - names)} and adds {sorted(names - first)}. Give every file "
                    "the same columns, or leave that one out."
                )
            # Where the dataset's type is not the first file's, the user has chosen it.
            inferred = [f for f in files[0][1] if f in self.dataset.schema and f.name in names]
            with _reading(origin):
                others = pa.schema(own.field(f.name) for f in inferred)
                schema = pa.unify_schemas([schema, others], promote_options="permissive")
        return schema

    def _readers(self, schema: Any) -> Iterator[tuple[str, Any, dict[str, Any]]]:
        fragments = self._fragments(self.dataset)
        if not fragments:
            if changed := [f.name for f in schema if f not in self.dataset.schema]:
                raise ValueError(
                    f"The files have different types for the columns {changed}, and a filtered "
                    "dataset would cut all to the first file's. Give the dataset a schema= that "
                    "suits all, or leave out the filter."
                )
            yield "the dataset", self.dataset, {}
        for fragment in fragments:
            # Reading a whole parquet file at once would keep all its bytes until the end.
            with _reading(_origin(fragment)):
                parts = getattr(fragment, "split_by_row_group", [fragment].copy)()
            for part in parts:
                yield _origin(fragment), part, {"schema": schema}

    def _unfiltered(self) -> Any:
        dataset = self.dataset
        if self._fragments(dataset) or not hasattr(dataset, "files"):
            return dataset
        return type(dataset).from_paths(
            dataset.files, dataset.schema, dataset.format, dataset.filesystem
        )

    @staticmethod
    def _fragments(dataset: Any) -> list[Any]:
        try:
            return list(dataset.get_fragments())
        except ValueError:  # A filtered dataset does not show them.
            return []


def _physical_schema(fragment: Any) -> Any:
    with _reading(_origin(fragment)):
        return fragment.physical_schema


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
