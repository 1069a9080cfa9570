"""Apply a fitted estimator to a table of any size: at once, in chunks, or lazily on Dask."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sktabembed._estimators.streaming import check_names, read_columns
from sktabembed._sources.base import Source, named_in_errors
from sktabembed._sources.dask import DaskSource
from sktabembed._sources.opening import open_source

if TYPE_CHECKING:
    from sktabembed._estimators.base import EmbeddingEstimator


def apply(estimator: EmbeddingEstimator, method: str, X: Any) -> Any:
    """Return what the estimator's ``method``, a function of a ``Table``, gives for all of ``X``."""
    source = open_source(X)
    if source is None:
        return getattr(estimator, method)(estimator._read(X))
    if isinstance(source, DaskSource):
        return _lazily(estimator, method, source)
    return _in_chunks(estimator, method, source)


def keeps_dask_lazy(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Take a Dask DataFrame past the wrapper of ``set_output``, which would compute it."""

    @functools.wraps(transform)
    def dispatched(self: EmbeddingEstimator, X: Any) -> Any:
        is_lazy = isinstance(open_source(X), DaskSource)
        return apply(self, "_represent", X) if is_lazy else transform(self, X)

    return dispatched


def predictions_and_truth(
    estimator: EmbeddingEstimator, X: Any, y: Any, weights: Any
) -> tuple[np.ndarray, Any, Any]:
    """For a score: where ``X`` is read in chunks, ``y`` and ``weights`` may name its columns."""
    source = open_source(X)
    if source is None:
        return estimator._predict(estimator._read(X)), y, weights
    if isinstance(y, list) and isinstance(y[0], str) and y[0] in (source.names or ()):
        estimator._fitted.check_target_names(y)
    predictions = _in_chunks(estimator, "_predict", source)
    return predictions, _values(source, y, "y"), _values(source, weights, "sample_weight")


def _values(source: Source, values: Any, argument: str) -> Any:
    wanted = values if isinstance(values, list) else [values]
    if source.names is None or not np.isscalar(wanted[0]):
        return values
    names = check_names(wanted, source.names, argument)
    return np.concatenate([read_columns(chunk.rows, names) for chunk in source.chunks(names)])


def _in_chunks(estimator: EmbeddingEstimator, method: str, source: Source) -> np.ndarray:
    parts = []
    for chunk in source.chunks(_fitted_names(estimator, source)):
        with named_in_errors(chunk.origin):
            parts.append(getattr(estimator, method)(estimator._read(chunk.rows)))
    if not parts:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required.")
    return np.concatenate(parts)


def _fitted_names(estimator: EmbeddingEstimator, source: Source) -> list[Any] | None:
    """Pick the fitted columns by name, since files hold others too, the target among them."""
    encoder = estimator._fitted.encoder
    labels = {str(label): label for label in source.names or ()}
    missing = [column.name for column in encoder.columns if column.name not in labels]
    if source.names is None or (missing and not encoder.labelled):
        return source.names
    if missing:
        raise ValueError(f"X lacks the columns {missing[:20]}, which fit had. Add or rename them.")
    return [labels[column.name] for column in encoder.columns]


def _lazily(estimator: EmbeddingEstimator, method: str, source: DaskSource) -> Any:
    frame = source.frame[_fitted_names(estimator, source)]
    source.check_files()
    # A copy, which a later fit leaves alone, and without what only training needs.
    shipped = copy.copy(estimator)
    shipped.callbacks = None
    shipped.__dict__.pop("_progress", None)
    empty = estimator._empty_result(method)
    function = functools.partial(_on_partition, estimator=shipped, method=method)
    return frame.map_partitions(function, meta=empty, enforce_metadata=False)


def _on_partition(rows: pd.DataFrame, estimator: EmbeddingEstimator, method: str) -> Any:
    empty = estimator._empty_result(method)
    if rows.empty:
        return empty.set_axis(rows.index)
    values = getattr(estimator, method)(estimator._read(rows))
    if isinstance(empty, pd.Series):
        return pd.Series(values, rows.index, empty.dtype, empty.name)
    return pd.DataFrame(values.reshape(len(rows), -1), rows.index, empty.columns)
