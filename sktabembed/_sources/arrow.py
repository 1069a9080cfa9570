"""A pyarrow dataset."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sktabembed._sources.base import Chunk, Source, rows_per_chunk
from sktabembed._warnings import warn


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
        for origin, reader, extra in self._readers(self.check_files()):
            with _reading(origin):
                for batch in reader.to_batches(**options, **extra):
                    if batch.num_rows:
                        yield Chunk(batch, origin)

    def check_files(self) -> Any:
        """Compare the files' columns, and return a schema that suits them all.

        pyarrow goes by the first file, and would silently fill in the columns that another lacks.
        """
        schema = self.dataset.schema
        first: tuple[str, set[str]] | None = None
        for fragment in self._fragments(self._unfiltered()):
            with _reading(_origin(fragment)):
                own = set(_column_names(fragment.physical_schema))
            first = first or (_origin(fragment), own)
            if own != first[1]:
                raise ValueError(
                    f"The columns of {_origin(fragment)} differ from those of {first[0]}: it lacks "
                    f"{sorted(first[1] - own)} and adds {sorted(own - first[1])}. Give every file "
                    "the same columns, or leave that one out."
                )
            schema = _widened(schema, fragment.physical_schema, _origin(fragment))
        return schema

    def warn_of_casts(self, schema: Any) -> None:
        """For a reader that keeps to the first file's types, where all would need ``schema``."""
        from pyarrow import types

        for first, wide in zip(self.dataset.schema, schema, strict=True):
            # pyarrow refuses to cast to these with any loss, and rounds to the others in silence.
            if first.type != wide.type and not (
                types.is_integer(first.type) or types.is_null(first.type)
            ):
                warn(
                    f"Column {first.name!r} is {first.type} in the first file and {wide.type} in "
                    "another, whose values are cut down to the first's type. Write all the files "
                    "with one schema, or pass them as a pyarrow dataset without a filter."
                )

    def _readers(self, schema: Any) -> Iterator[tuple[str, Any, dict[str, Any]]]:
        fragments = self._fragments(self.dataset)
        if not fragments:
            self.warn_of_casts(schema)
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


def _widened(schema: Any, own: Any, origin: str) -> Any:
    """Give each column a type that also holds the values of a file with the schema ``own``."""
    for field in own if own != schema else ():
        if (j := schema.get_field_index(field.name)) < 0:
            continue
        old, new = schema.field(j).type, field.type
        if hasattr(old, "tz") and hasattr(new, "tz") and bool(old.tz) != bool(new.tz):
            raise ValueError(
                f"Column {field.name!r} is {new} in {origin}, and {old} elsewhere. Give all its "
                "dates a time zone, or none."
            )
        if (wider := _wider(old, new)) != old:
            schema = schema.set(j, field.with_type(wider))
    return schema


def _wider(old: Any, new: Any) -> Any:
    import pyarrow as pa
    from pyarrow import types

    is_number = types.is_integer(new) or types.is_floating(new) or types.is_decimal(new)
    if (
        types.is_null(old)
        or (types.is_boolean(old) and is_number)
        or (types.is_date(old) and types.is_timestamp(new))
    ):
        return new
    if is_number or types.is_temporal(new):
        with suppress(pa.ArrowException):  # There is no common type, and a cast may yet succeed.
            schemas = [pa.schema({"column": kind}) for kind in (old, new)]
            return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    return old


def _column_names(schema: Any) -> list[str]:
    """Leave out an index that pandas stored: in sorted files it would give the target away."""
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
