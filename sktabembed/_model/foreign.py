"""Wrap the user's own scikit-learn estimators as predictors."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from sktabembed._columns.table import RawColumn, Table
from sktabembed._features.background import Background
from sktabembed._model.raw_cells import RawCells, typical_values
from sktabembed._targets.transforms import ClassTransform, TargetTransform
from sktabembed._warnings import silenced


class MixedRowsError(ValueError):
    """A user's estimator failed on the rows that explanations and importances make up."""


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
    """Each column's quantiles, and the ranks that make background rows of them."""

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
        return [
            RawColumn(str(j), own, zone=self.zones.get(j)) for j, own in enumerate(self.typical)
        ]

    @property
    def background(self) -> Background | None:
        """Its cells are positions among the quantiles, with which the pool of ``cells`` starts."""
        if self.ranks is None:
            return None
        positions = np.arange(len(self.typical[0]))
        return Background(np.tile(positions[:, None], len(self.typical)), self.ranks)

    def cells(self) -> RawCells:
        return RawCells(Table(self.columns, self.labels))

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
    """A user's own estimator, fitted once for each fold."""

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

    @silenced()  # A FrameEncoder inside would warn again, and also of mixed rows and later times.
    def _predict_one(self, estimator: Any, X: Any) -> np.ndarray:
        transform = self.target_transform
        if not isinstance(transform, ClassTransform):
            return transform.encode(np.asarray(estimator.predict(X), dtype=np.float64))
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
    own = estimator.predict_proba(X)
    if multilabel:
        return _label_probabilities(estimator, own)
    aligned = np.zeros((len(own), len(classes)))
    aligned[:, pd.Index(classes).get_indexer(estimator.classes_)] = own
    return aligned


def _label_probabilities(estimator: Any, own: Any) -> np.ndarray:
    """Return multilabel probabilities as one matrix. Some estimators give a list of matrices."""
    if not isinstance(own, list):
        return np.asarray(own)
    pairs = zip(own, estimator.classes_, strict=True)
    return np.column_stack([matrix @ (classes == 1) for matrix, classes in pairs])
