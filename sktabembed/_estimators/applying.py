"""Apply a fitted estimator to a table of any size: at once, in chunks, or lazily on Dask."""

import copy
import functools
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.changes import warn_of_changes
from sktabembed._columns.profiles import RowSample
from sktabembed._data.data import check_same_order, check_target_names, names_of
from sktabembed._data.sources import DaskSource, Source, named_in_errors, open_source
from sktabembed._data.streaming import check_names, read_columns, select
from sktabembed._estimators.tables import TableEstimator
from sktabembed._parameters import as_list
from sktabembed._storage.state import BY_ROW
from sktabembed._targets.transforms import ClassTransform
from sktabembed._warnings import each_warning_once


@each_warning_once()
def apply(estimator: TableEstimator, method: str, X: Any) -> Any:
    """Return what the estimator's ``method``, a function of a ``Table``, gives for all of ``X``."""
    source = open_source(X)
    if source is None:
        return getattr(estimator, method)(estimator._read(X))
    if isinstance(source, DaskSource):
        return _lazily(estimator, method, source)
    return _in_chunks(estimator, method, source)[0]


def keeps_dask_lazy(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Let a Dask DataFrame bypass the ``set_output`` wrapper, which would compute it."""

    @functools.wraps(transform)
    def dispatched(self: TableEstimator, X: Any) -> Any:
        is_lazy = isinstance(open_source(X), DaskSource)
        return apply(self, "_represent", X) if is_lazy else transform(self, X)

    return dispatched


@each_warning_once()
def predictions_and_truth(
    estimator: TableEstimator, X: Any, y: Any, weights: Any
) -> tuple[np.ndarray, Any, Any]:
    """Return predictions, targets and weights. For a chunked ``X``, the last two may be names."""
    source, targets = open_source(X), estimator._fitted.target_names
    if set(names := names_of(y)) == set(targets):
        check_target_names(names, targets)
    if source is None:
        check_same_order(X, y=y, sample_weight=weights)
        return estimator._predict(estimator._read(X)), y, weights
    arguments = {"y": y, "sample_weight": weights}
    named = {
        argument: check_names(as_list(value), source.names, argument)
        for argument, value in arguments.items()
        if source.names is not None and _is_named(value, source.names)
    }
    if len(named.get("y", ())) > 1:
        check_target_names(named["y"], targets)
    # In one pass, since a shuffled frame may give its rows in another order each time.
    predictions, *columns = _in_chunks(estimator, "_predict", source, list(named.values()))
    arguments.update(zip(named, columns, strict=True))
    return predictions, arguments["y"], arguments["sample_weight"]


def _is_named(value: Any, names: list[Any]) -> bool:
    """Whether ``value`` names columns, rather than holding the values themselves."""
    if not isinstance(value, list):
        return bool(np.isscalar(value))
    return 0 < len(value) <= len(names) and any(item in names for item in value)


def _in_chunks(
    estimator: TableEstimator, method: str, source: Source, extras: Sequence[list[Any]] = ()
) -> list[np.ndarray]:
    """Return what ``method`` gives, then the values of each list of columns in ``extras``."""
    features, parts, sample = _fitted_names(estimator, source), [], RowSample()
    for chunk in source.chunks(features and list(dict.fromkeys(chain(features, *extras)))):
        with named_in_errors(chunk.origin):
            rows = select(chunk.rows, features) if features and extras else chunk.rows
            sample.add(table := estimator._read(rows, is_chunk=True))
            result = getattr(estimator, method)(table)
            parts.append([result, *(read_columns(chunk.rows, names) for names in extras)])
    if not parts:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    model = estimator._fitted
    warn_of_changes(model.encoder.columns, sample.table, time_column=model.time_column)
    return [np.concatenate(column) for column in zip(*parts, strict=True)]


def _fitted_names(estimator: TableEstimator, source: Source) -> list[Any] | None:
    """Return the fitted columns' labels in the source, which may hold other columns too."""
    encoder = estimator._fitted.encoder
    labels = {str(label): label for label in source.names or ()}
    missing = [column.name for column in encoder.columns if column.name not in labels]
    if source.names is None or (missing and not encoder.labelled):
        return source.names
    if missing:
        raise ValueError(f"X lacks the columns {missing[:20]}, which fit had. Add or rename them.")
    return [labels[column.name] for column in encoder.columns]


def _lazily(estimator: TableEstimator, method: str, source: DaskSource) -> Any:
    frame = source.select(_fitted_names(estimator, source) or [])
    # The workers get a copy, which a later fit cannot change, less what only training needs.
    shipped = copy.copy(estimator)
    for name in vars(shipped).keys() & {"callbacks", "_progress", *BY_ROW}:
        del shipped.__dict__[name]
    empty = _empty_result(estimator, method)

    # Not a partial, since Dask would identify a user's dataclass in it by its fields alone.
    def on_partition(rows: pd.DataFrame) -> Any:
        if rows.empty:
            return empty.set_axis(rows.index)
        values = apply(shipped, method, rows)
        if isinstance(empty, pd.Series):
            return pd.Series(values, rows.index, empty.dtype, empty.name)
        return pd.DataFrame(values.reshape(len(rows), -1), rows.index, empty.columns)

    return frame.map_partitions(on_partition, meta=empty, enforce_metadata=False)


def _empty_result(estimator: Any, method: str) -> pd.Series | pd.DataFrame:
    """Return the labels and dtypes of what ``method`` gives for a Dask DataFrame."""
    if method == "_represent":
        return pd.DataFrame(columns=estimator.get_feature_names_out(), dtype=np.float32)
    transform, names = estimator._fitted.target_transform, estimator._fitted.target_names
    if isinstance(transform, ClassTransform):
        if method == "_predict" and not transform.multilabel:
            return pd.Series(transform.public_classes, name="prediction").iloc[:0]
        dtype = np.int64 if method == "_predict" else np.float64
        return pd.DataFrame(columns=list(map(str, transform.classes)), dtype=dtype)
    if (width := transform.n_outputs) == 1:
        return pd.Series(name="prediction", dtype=np.float64)
    labels = names if len(names) == width else list(map(str, range(width)))
    return pd.DataFrame(columns=labels, dtype=np.float64)
