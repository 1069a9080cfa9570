"""A fitted model: a weighted mean of predictors."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sktabembed._columns.levels import UNSEEN
from sktabembed._columns.table import Table
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._features.steps import TypedTable
from sktabembed._model.foreign import ForeignModels
from sktabembed._model.intervals import Intervals
from sktabembed._model.pack import Pack
from sktabembed._model.series import Rows
from sktabembed._model.shifts import Backtest, Later, TimeRange
from sktabembed._model.trees import Trees
from sktabembed._targets.transforms import TargetTransform, Threshold

# The most rows, and the most output values, that are predicted at a time.
PIECE_ROWS, PIECE_VALUES = 65_536, 2**19

# A predictor has an ``encoder``, and a ``predict`` that takes what the encoder's ``transform``
# gives. It returns *standardised* predictions, of shape (n_rows, n_outputs): probabilities, or
# values on the scale that the target was trained on. It is the mean of its members, by their
# ``member_weights``, and ``predict_by_member`` gives each of them different rows.
Predictor = Pack | Trees | ForeignModels


@dataclass
class Model:
    encoder: TableEncoder
    """The encoder with all the features. Predictors that read the same features share one."""
    target_transform: TargetTransform
    predictors: dict[str, Predictor]
    weights: np.ndarray
    target_names: list[str] = field(default_factory=list)
    """The targets' names, if there are several and they had names."""
    n_fitted_rows: int | None = None
    """How many rows ``fit`` trained on, if that is known."""
    intervals: Intervals | None = None
    leaderboard: list[dict[str, Any]] = field(default_factory=list)
    """For an ensemble, a record for each candidate, including those that were dropped."""
    plan: list[dict[str, Any]] = field(default_factory=list)
    """A record of each candidate that ``fit`` planned."""
    effort: str = "medium"
    importances: np.ndarray | None = None
    """For each column, how much the validation loss rose when it was shuffled."""
    mean_prediction: np.ndarray | None = None
    """The weighted mean of the standardised predictions for the training rows."""
    time_column: int | None = None
    time_ranges: list[TimeRange] = field(default_factory=list)
    later: Later | None = None
    backtest: Backtest | None = None
    fallback: "Fallback | None" = None
    level_variances: dict[int, float] = field(default_factory=dict)
    """By column, the variance that an unknown level, or a missing number, adds to a prediction."""
    known_numbers: dict[int, tuple[np.ndarray, float]] = field(default_factory=dict)
    """For numbers that act as levels, those that were seen and the variance that another adds."""
    threshold: Threshold = None
    solo_scores: np.ndarray | None = None
    """For each column, the share of the target's variance that it explains alone."""

    @property
    def packs(self) -> list[Pack]:
        """The predictors that are networks: all of them, unless this is an ensemble."""
        return [one for one in self.predictors.values() if isinstance(one, Pack)]

    @property
    def weighted(self) -> list[tuple[float, Predictor]]:
        """The predictors that have any weight, each after its weight."""
        return [
            (w, one) for w, one in zip(self.weights, self.predictors.values(), strict=True) if w
        ]

    @property
    def foreign_names(self) -> list[str]:
        return [name for name, one in self.predictors.items() if isinstance(one, ForeignModels)]

    def predict(self, table: Table) -> np.ndarray:
        """Return values in the target's units, or probabilities."""
        return np.concatenate(list(self.predict_in_pieces(table)))

    def predict_in_pieces(self, table: Table) -> Iterator[np.ndarray]:
        for rows in self.pieces(table):
            piece = table if rows.stop - rows.start >= len(table) else table.take(rows)
            yield self.target_transform.decode(self.predict_standardized(piece))

    def predict_standardized(self, table: Table, encoded: Encoded | None = None) -> np.ndarray:
        """Return standardised predictions. Pass the ``encoded`` table if you have it already."""
        weights, total = self.weights[:, None, None], np.zeros((len(table), 1))
        if self.later is not None:
            horizons = self.horizons(table)
            weights = np.where(horizons[:, None] > 0, self.later.weights[:, None, None], weights)
        used = {name: w for name, w in zip(self.predictors, weights, strict=True) if w.any()}
        for name, predicted in self.predict_each(table, used, encoded):
            total = total + used[name] * predicted
        if self.fallback and (rows := self.new_groups(table)).size:
            total[rows] = self.fallback.model.predict_standardized(table.take(rows))
        if self.later is None:
            return total
        typed = Rows(self.encoder.columns, table)
        return self.later.predict(typed, total, horizons, self.target_transform)

    def predict_each(
        self, table: Table, names: Iterable[str], encoded: Encoded | None = None
    ) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each name with its predictor's standardised predictions. Each encoder runs once."""
        inputs: dict[int, Any] = {} if encoded is None else {id(self.encoder): encoded}
        for name in names:
            predictor = self.predictors[name]
            if (key := id(predictor.encoder)) not in inputs:
                inputs[key] = predictor.encoder.transform(table)
            yield name, predictor.predict(inputs[key])

    def horizons(self, table: Table) -> np.ndarray:
        if self.later is None:
            return np.zeros(len(table))
        return self.later.horizons(Rows(self.encoder.columns, table))

    def unfamiliarity(self, typed: TypedTable) -> np.ndarray:
        """Return the variance that each row's never seen values add to its standardised error."""
        total = np.zeros(len(typed))
        for j, variance in self.level_variances.items():
            total += variance * is_unknown(typed[j])
        for j, (known, variance) in self.known_numbers.items():
            values = typed[j].astype(known.dtype)
            total += variance * ~(np.isin(values, known) | np.isnan(values))
        return total

    def new_groups(self, table: Table) -> np.ndarray:
        """Return the rows that the ``fallback`` predicts, which may be none."""
        assert self.fallback is not None
        codes = TypedTable(self.encoder.columns, table)[self.fallback.column]
        return np.flatnonzero(is_unknown(codes))

    def pieces(self, table: Table) -> Iterator[slice]:
        size = min(PIECE_ROWS, PIECE_VALUES // self.target_transform.n_outputs)
        return (slice(start, start + size) for start in range(0, len(table), size))


@dataclass
class Fallback:
    """Predicts the rows that have an unknown level in ``column``, without reading that column."""

    column: int
    model: Model


def is_unknown(values: np.ndarray) -> np.ndarray:
    """Mark the unseen levels among a category's codes, or the missing ones among numbers."""
    return np.asarray(values == UNSEEN if values.dtype.kind == "i" else np.isnan(values))
