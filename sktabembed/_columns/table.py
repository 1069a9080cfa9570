"""Read any supported table into one NumPy array for each column."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from scipy import sparse

MAX_COLUMNS = 100_000
# Integers with missing values become floats, unless they reach this size and would lose digits.
MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class RawColumn:
    """A column's values as they came: numbers, booleans, dates, durations or Python objects."""

    name: str
    values: np.ndarray
    is_categorical: bool = False
    """Whether its dtype declares it a category."""
    zone: tzinfo | str | None = None
    """The time zone of its dates, which are in UTC here."""
    order: np.ndarray | None = None
    """The levels of an ordered dtype, from the lowest."""
    cache: dict[str, Any] = field(default_factory=dict, init=False, repr=False, compare=False)
    """What has been parsed from these values already."""

    def take(self, rows: np.ndarray | slice) -> "RawColumn":
        return RawColumn(self.name, self.values[rows], self.is_categorical, self.zone, self.order)


@dataclass(frozen=True)
class Table:
    columns: list[RawColumn]
    labels: list[Any] | None
    """The column labels of a frame; an array has none."""

    def __len__(self) -> int:
        return len(self.columns[0].values)

    def take(self, rows: np.ndarray | slice) -> "Table":
        return Table([column.take(rows) for column in self.columns], self.labels)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def is_labelled(self) -> bool:
        """Whether the columns have labels other than the default 0, 1, 2 and so on."""
        return self.labels is not None and self.labels != list(range(len(self.labels)))

    @property
    def feature_names(self) -> list[str] | None:
        """The labels if they are all strings, which is when scikit-learn calls them names."""
        named = self.labels is not None and all(isinstance(label, str) for label in self.labels)
        return self.labels if named else None

    def to_pandas(self) -> pd.DataFrame:
        frame = pd.DataFrame({column.name: column.values for column in self.columns})
        for column in self.columns:
            if column.zone and column.values.dtype.kind == "M":
                instants = frame[column.name].dt.tz_localize("UTC")
                frame[column.name] = instants.dt.tz_convert(column.zone)
        return frame


def pick(table: np.ndarray, positions: Any) -> Any:
    """Return ``table[positions]``, also where those are values of an ONNX graph."""
    return table[positions] if isinstance(positions, np.ndarray) else positions.pick(table)


def join_tables(tables: list[Table]) -> Table:
    """Stack the rows of tables that have the same columns."""
    return Table(list(map(join_columns, *(table.columns for table in tables))), tables[0].labels)


def join_columns(*columns: RawColumn) -> RawColumn:
    parts = [column.values for column in columns]
    kinds = {part.dtype.kind for part in parts}
    # NumPy would turn dates into integers, and round long integers.
    if len(kinds) > 1 and (not kinds <= set("iuf") or any(map(_has_long_integers, parts))):
        parts = [pd.Series(part).to_numpy(object) for part in parts]
    orders = [column.order for column in columns if column.order is not None]
    order = max(orders, key=len, default=None)
    return replace(columns[0], values=np.concatenate(parts), order=order)


def _has_long_integers(values: np.ndarray) -> bool:
    return values.dtype.kind in "iu" and bool((np.abs(values) >= MAX_EXACT_INTEGER).any())


def _are_rounded(values: np.ndarray) -> bool:
    """Whether these floats, if they were made of integers, may have lost digits."""
    return values.dtype == np.float64 and bool((np.abs(values) >= MAX_EXACT_INTEGER).any())


def read_table(X: Any, argument: str = "X") -> Table:
    if sparse.issparse(X):
        raise TypeError(
            f"{argument} is a sparse matrix, and sparse input is not supported. Pass "
            f"{argument}.toarray(), or the columns before one-hot encoding: categories are read "
            "as they are."
        )
    if isinstance(X, list | tuple) and any(isinstance(row, pd.Series) for row in X):
        X = pd.DataFrame([pd.Series(row) for row in X])  # Their labels are the columns' names.
    if isinstance(X, pd.DataFrame):
        _check_layout(X.shape, labels := X.columns.tolist(), argument)
        return Table(list(map(_from_pandas, map(str, labels), _arrays_of(X))), labels)
    if (pyarrow := nw.dependencies.get_pyarrow()) and isinstance(X, pyarrow.RecordBatch):
        X = pyarrow.table(X)
    if nw.dependencies.is_pyarrow_table(X):
        _check_layout(X.shape, X.column_names, argument)  # Before narwhals refuses repeated names.
        X = _periods_as_dates(X, pyarrow)
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"{argument} is a lazy frame. Call its collect() or compute() first; or, if it is too "
            "large for that, give fit its parquet files as a pyarrow.dataset."
        )
    if isinstance(frame, nw.DataFrame):
        _check_layout(frame.shape, frame.columns, argument)
        return Table([_from_narwhals(series) for series in frame.iter_columns()], frame.columns)
    if isinstance(X, np.ndarray) and X.ndim == 1 and (fields := list(X.dtype.names or ())):
        _check_layout((len(X), len(fields)), fields, argument)
        return Table([_from_numpy(name, X[name]) for name in fields], fields)
    array = _as_array(X, argument)
    _check_layout(array.shape, [], argument)
    return Table([_from_numpy(f"x{j}", values) for j, values in enumerate(array.T)], None)


def _from_numpy(name: str, values: np.ndarray) -> RawColumn:
    """Convert masked entries to missing values, and the dtype to one that pandas can hash."""
    if values.ndim > 1 or values.dtype.names:
        raise TypeError(f"Column {name!r} has several values in each row. Give each a column.")
    if isinstance(values, np.ma.MaskedArray):
        kind, mask, values = values.dtype.kind, np.ma.getmaskarray(values), np.asarray(values)
        if mask.any():
            exact = kind in "iuf" and not _has_long_integers(values[~mask])
            missing = values.dtype.type("NaT") if kind in "Mm" else np.nan if exact else None
            values = np.where(mask, missing, values)  # type: ignore[arg-type]
    if values.dtype.kind in "UST":
        return RawColumn(name, values.astype(object))
    dtype = np.float64 if values.dtype.char == "g" else values.dtype.newbyteorder("=")
    return RawColumn(name, values.astype(dtype, copy=False))


def _periods_as_dates(table: Any, pyarrow: Any) -> Any:
    """Convert pandas periods to dates. Arrow stores them as integers, which look like numbers."""
    for j, entry in enumerate(table.schema):
        stored = entry.metadata or {}
        if getattr(entry.type, "extension_name", None) == "pandas.period":
            frequency = entry.type.freq
        elif stored.get(b"ARROW:extension:name") == b"pandas.period":
            frequency = json.loads(stored[b"ARROW:extension:metadata"])["freq"]
        else:
            continue
        counts = table[j].cast(pyarrow.int64()).fill_null(pd.NaT.value).to_numpy()
        periods = pd.arrays.PeriodArray(counts.copy(), dtype=pd.PeriodDtype(frequency))
        table = table.set_column(j, entry.name, pyarrow.array(periods.to_timestamp().to_numpy()))
    return table


def _arrays_of(frame: pd.DataFrame) -> Iterator[Any]:
    """Yield each column's NumPy or extension array."""
    # The method is private, but on a few rows most of the time would go into making Series.
    if hasattr(pd.DataFrame, "_iter_column_arrays"):
        return iter(frame._iter_column_arrays())
    return (s.to_numpy() if isinstance(s.dtype, np.dtype) else s.array for _, s in frame.items())


def _from_pandas(name: str, array: Any) -> RawColumn:
    dtype = array.dtype
    if isinstance(dtype, np.dtype):
        return _from_numpy(name, np.asarray(array))
    if isinstance(dtype, pd.CategoricalDtype):
        # Left to pandas, a missing value would turn the integers in the other rows into floats.
        levels = np.concatenate([np.asarray(dtype.categories.array, dtype=object), [None]])
        order = levels[:-1] if dtype.ordered else None
        return RawColumn(name, levels[array.codes], True, order=order)
    if isinstance(dtype, pd.PeriodDtype):
        return RawColumn(name, array.to_timestamp().to_numpy())
    if dtype.kind in "iuf" and not isinstance(dtype, pd.SparseDtype):
        if dtype.kind == "f":
            return RawColumn(name, array.to_numpy(dtype.numpy_dtype, na_value=np.nan))
        if not array.isna().any():
            return RawColumn(name, array.to_numpy(dtype.numpy_dtype))
        values = array.to_numpy(np.float64, na_value=np.nan)
        return RawColumn(name, array.to_numpy(object) if _are_rounded(values) else values)
    if isinstance(dtype, pd.DatetimeTZDtype):
        return RawColumn(name, array.tz_convert(None).to_numpy(), zone=dtype.tz)
    if isinstance(dtype, pd.ArrowDtype) and (dtype.kind in "Mm" or "dictionary" in str(dtype)):
        table = nw.dependencies.get_pyarrow().table({name: pd.Series(array)})
        return _from_narwhals(nw.from_native(table, eager_only=True)[name])
    return RawColumn(name, np.asarray(array, dtype=object))


def _from_narwhals(series: nw.Series[Any]) -> RawColumn:
    dtype = series.dtype
    if isinstance(dtype, nw.Datetime | nw.Date):
        microseconds = series.dt.timestamp("us").to_numpy()
        zone = getattr(dtype, "time_zone", None)
        return RawColumn(series.name, microseconds.astype("datetime64[us]"), zone=zone)
    if isinstance(dtype, nw.Duration):
        fine = dtype.time_unit == "ns"
        ticks = series.dt.total_nanoseconds() if fine else series.dt.total_microseconds()
        return RawColumn(series.name, ticks.to_numpy().astype("m8[ns]" if fine else "m8[us]"))
    if dtype.is_float() or (dtype.is_integer() and dtype not in (nw.Int128, nw.UInt128)):
        numbers = series.to_numpy()
        if not (dtype.is_integer() and _are_rounded(numbers)):
            return RawColumn(series.name, numbers)
    values = np.fromiter(series.to_list(), dtype=object, count=len(series))
    order = np.array(dtype.categories, dtype=object) if isinstance(dtype, nw.Enum) else None
    is_dictionary = isinstance(dtype, nw.Categorical) and series.implementation.is_pyarrow()
    if is_dictionary and series.to_native().type.ordered:
        levels = max((chunk.dictionary for chunk in series.to_native().chunks), key=len)
        order = np.fromiter(levels.to_pylist(), dtype=object, count=len(levels))
    return RawColumn(series.name, values, isinstance(dtype, nw.Categorical | nw.Enum), order=order)


def _as_array(X: Any, argument: str) -> np.ndarray:
    try:
        array = X if isinstance(X, np.ma.MaskedArray) else np.asarray(X)
    except ValueError as error:
        raise ValueError(f"The rows of {argument} differ in length. Pass a table.") from error
    # In a list, NumPy turns numbers beside text into text, and rounds integers beside floats.
    if not isinstance(X, np.ndarray) and (array.dtype.kind in "US" or _are_rounded(array)):
        array = np.asarray(X, dtype=object)
    if array.ndim < 2 and array.size and isinstance(array.flat[0], Mapping):
        raise TypeError(
            f"{argument} must be a table, and not a dict or a list of dicts. Pass "
            f"pd.DataFrame({argument}), or pd.DataFrame([{argument}]) if the dict is one row."
        )
    if array.ndim == 0:
        raise TypeError(
            f"{argument} must be a pandas, polars or pyarrow table or a 2D array; "
            f"got {type(X).__name__}. To fit on files, pass pyarrow.dataset.dataset(path). To "
            "predict on JSON, pass json.loads(text)."
        )
    if array.shape == (0,):
        raise ValueError(f"{argument} has 0 sample(s), and at least one row is needed.")
    if array.ndim != 2:
        raise ValueError(
            f"Expected a 2D table for {argument}, got shape {array.shape}. Reshape your data with "
            f"reshape(len({argument}), -1), or with reshape(1, -1) if it is one row; from a frame, "
            "select with double brackets."
        )
    return array


def _check_layout(shape: tuple[int, ...], labels: list[Any], argument: str) -> None:
    for size, noun in zip(shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"{argument} has 0 {noun}(s) (shape={shape}) while a minimum of 1 is required."
            )
    if shape[1] > MAX_COLUMNS:
        raise ValueError(
            f"{argument} has {shape[1]:,} columns, and the limit is {MAX_COLUMNS:,}. Select or "
            "combine columns first, or transpose it if its rows are the features."
        )
    if repeated := [name for name, count in Counter(map(str, labels)).items() if count > 1]:
        raise ValueError(
            f"{argument} has repeated column names: {repeated}. Drop or rename the repeats."
        )
