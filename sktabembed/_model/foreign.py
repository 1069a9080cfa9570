"""Wrap a user's scikit-learn estimators as predictors, which read the raw columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from sktabembed._columns.cells import MIN_STORED_ROWS
from sktabembed._columns.table import RawColumn, Table, join_tables
from sktabembed._features.background import Background
from sktabembed._targets.transforms import ClassTransform, TargetTransform
from sktabembed._warnings import silenced

MAX_SAMPLED_ROWS = 4096
# A column's background has only its repeated values, if they fill this share of the rows.
REPEATED_NUMBERS, REPEATED_TEXTS = 0.9, 0.5


class MixedRowsError(ValueError):
    """A user's estimator failed on the mixed rows that explanations and importances need."""


@dataclass
class OriginalColumns:
    """Turns a table back into what the user passed: a pandas frame, or an array."""

    categories: dict[int, tuple[np.ndarray, bool]]
    """For each categorical column, by position: its levels, and whether they were ordered."""
    labels: list[Any] | None
    """The column labels at fit; ``None`` if the table was an array."""
    zones: dict[int, Any] = field(default_factory=dict)
    """The time zone of each column of dates that had one."""
    typical: list[np.ndarray] = field(default_factory=list)
    ranks: np.ndarray | None = None
    """Each column's quantiles in its dtype, and the ranks that make a ``Background`` of them."""

    @classmethod
    def of(cls, table: Table, weights: np.ndarray) -> "OriginalColumns":
        categories = {
            j: (np.asarray(pd.Categorical(c.values, c.order).categories), c.order is not None)
            for j, c in enumerate(table.columns)
            if c.is_categorical
        }
        zones = {j: column.zone for j, column in enumerate(table.columns) if column.zone}
        return cls(categories, table.labels, zones, *typical_values(table, weights))

    @property
    def columns(self) -> list[RawColumn]:
        """The quantiles, as the columns of a table."""
        return [RawColumn(str(j), q, zone=self.zones.get(j)) for j, q in enumerate(self.typical)]

    @property
    def background(self) -> Background | None:
        """Its values are positions among the quantiles, as ``PooledValues`` takes them."""
        if self.ranks is None:
            return None
        positions = np.arange(len(self.typical[0]))
        return Background(np.tile(positions[:, None], len(self.typical)), self.ranks)

    def transform(self, table: Table) -> Any:
        frame = table.to_pandas()
        for j, dtype in enumerate(frame.dtypes):
            if isinstance(dtype, pd.DatetimeTZDtype):
                frame.isetitem(j, frame.iloc[:, j].dt.tz_convert(self.zones.get(j)))
        if self.labels is None:
            return frame.to_numpy()
        for j, (levels, is_ordered) in self.categories.items():
            values = frame.iloc[:, j]
            unseen = values[values.notna() & ~values.isin(levels)].unique()
            frame.isetitem(j, pd.Categorical(values, [*levels, *unseen], is_ordered))
        return frame.set_axis(self.labels, axis=1)


@dataclass
class ForeignModels:
    """A user's estimator, fitted once for each cross-validation fold."""

    encoder: OriginalColumns
    target_transform: TargetTransform
    estimators: list[Any]

    def predict(self, X: Any) -> np.ndarray:
        return np.mean([self._predict_one(one, X) for one in self.estimators], axis=0)

    @property
    def member_weights(self) -> np.ndarray:
        return np.full(len(self.estimators), 1 / len(self.estimators))

    def predict_by_member(self, table: Table) -> np.ndarray:
        """Split mixed rows evenly among the estimators, and return ``(m, n, d_out)``."""
        runs = np.arange(len(table)).reshape(len(self.estimators), -1)
        parts = (self.encoder.transform(table.take(run)) for run in runs)
        try:
            found = np.stack(list(map(self._predict_one, self.estimators, parts)))
            if not np.isfinite(found).all():
                raise ValueError("some of its predictions are not finite")
        except Exception as error:  # A user's estimator may raise anything.
            raise MixedRowsError(
                f"Your {type(self.estimators[0]).__name__} cannot predict rows that mix the cells "
                f"of several rows or have empty text ({type(error).__name__}: {error}). Make it "
                "take them, as by starting its Pipeline with a FrameEncoder."
            ) from error
        return found

    @silenced()  # A FrameEncoder inside would repeat our warnings, and warn about mixed rows.
    def _predict_one(self, estimator: Any, X: Any) -> np.ndarray:
        transform = self.target_transform
        if not isinstance(transform, ClassTransform):
            return transform.encode(transform.unlogged(np.asarray(estimator.predict(X), float)))
        found = probabilities(estimator, X, transform.classes, multilabel=transform.multilabel)
        return found[:, -transform.n_outputs :]


def fit_keyword(estimator: Any, name: str) -> str | None:
    """Return the keyword that passes ``name`` to the estimator's or last step's ``fit``, if any."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        estimator, prefix = estimator.steps[-1][1], f"{prefix}{estimator.steps[-1][0]}__"
    return prefix + name if has_fit_parameter(estimator, name) else None


def probabilities(estimator: Any, X: Any, classes: np.ndarray, *, multilabel: bool) -> np.ndarray:
    """Return a column for each of the ``classes``, which may be more than the estimator knows.

    A classifier without ``predict_proba`` gives 1 to its prediction.
    """
    if not hasattr(estimator, "predict_proba"):
        labels = np.asarray(estimator.predict(X))
        return 1.0 * (labels if multilabel else labels.reshape(-1, 1) == classes)
    found = estimator.predict_proba(X)
    if multilabel and isinstance(found, list):  # Some estimators give a matrix for each label.
        pairs = zip(found, estimator.classes_, strict=True)
        return np.column_stack([matrix @ (known == 1) for matrix, known in pairs])
    if multilabel:
        return np.asarray(found)
    aligned = np.zeros((len(found), len(classes)))
    aligned[:, pd.Index(classes).get_indexer(estimator.classes_)] = found
    return aligned


class PooledValues:
    """Like a ``ColumnwiseEncoder``, for raw columns. A value is stood for by its row in a pool.

    The pool starts with the quantiles, and each table that is passed to ``of`` is appended.
    """

    def __init__(self, original: OriginalColumns) -> None:
        self.pool = Table(original.columns, original.labels)
        self.columns = self.owners = np.arange(len(self.pool.columns))

    def of(self, table: Table, folds: np.ndarray | None = None) -> np.ndarray:
        start, self.pool = len(self.pool), join_tables([self.pool, table])
        return np.tile(start + np.arange(len(table))[:, None], len(self.columns))

    def encode(self, positions: np.ndarray, folds: np.ndarray | None = None) -> Table:
        pairs = zip(self.pool.columns, positions.T, strict=True)
        return Table([column.take(rows) for column, rows in pairs], self.pool.labels)


def typical_values(table: Table, weights: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return each column's quantiles in its dtype, and the ranks of a ``Background``.

    No single row may be stored, so a quantile is a repeated value, a mean or an empty text.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(np.flatnonzero(weights))[:MAX_SAMPLED_ROWS]
    columns = table.take(rows).columns
    keys, levels = zip(*(_storable(column, rng) for column in columns), strict=True)
    is_code = np.array([known is not None for known in levels])
    owners = np.arange(len(columns))
    background = Background.fit(np.column_stack(keys), owners, is_code, weights[rows], rng)
    values = []
    for column, known, found in zip(columns, levels, background.quantiles.T, strict=True):
        dtype = column.values.dtype
        found = found if dtype.kind == "f" else found.round()
        values.append(found.astype(dtype) if known is None else known[found.astype(int)])
    return values, background.ranks


def sort_keys(column: RawColumn) -> np.ndarray:
    """Return floats that order the values as the quantiles are ordered, the missing ones last."""
    values = column.values
    if values.dtype.kind in "biuf":
        return values.astype(np.float64)
    if values.dtype.kind in "Mm":
        return np.where(np.isnat(values), np.nan, values.astype(np.int64))
    codes = pd.factorize(np.array(list(map(str, values)), dtype=object), sort=True)[0]
    return np.where(pd.isna(values), np.nan, codes)


def _storable(column: RawColumn, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray | None]:
    """Return codes and the values that they stand for, or numbers to average and ``None``."""
    keys, is_text = sort_keys(column), column.values.dtype.kind not in "biufMm"
    _, first, codes, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    is_repeated = counts[codes] >= MIN_STORED_ROWS
    least = REPEATED_TEXTS if is_text else REPEATED_NUMBERS
    if is_repeated.mean() >= least or (column.is_categorical and is_repeated.any()):
        codes = np.where(is_repeated, codes, rng.choice(codes[is_repeated], len(codes)))
        return codes.astype(np.float64), column.values[first]
    return (np.zeros(len(keys)), np.array([""], dtype=object)) if is_text else (keys, None)
