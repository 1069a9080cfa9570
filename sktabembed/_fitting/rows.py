"""The encoded rows that predictors are trained and validated on, and how they are made."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sktabembed._data.data import Data
from sktabembed._data.reading import FitData
from sktabembed._data.splits import Split, out_of_fold_mean, positions
from sktabembed._features.derived.screening import SCREENED_ROWS
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._features.steps import MIN_STORED_ROWS
from sktabembed._features.views import Views
from sktabembed._storage.records import STEP_KINDS
from sktabembed._targets.task import Task
from sktabembed._targets.transforms import ClassTransform, TargetTransform
from sktabembed._training.scoring import Scoring
from sktabembed.embeddings import EmbeddingInfo, Sample

MAX_SAMPLE = 100_000


@dataclass(frozen=True, kw_only=True)
class FeaturePlan:
    """How the columns become features. The first seven fields are the user's parameters."""

    categorical_features: Any = "auto"
    text_features: Any = "auto"
    derived_features: Sequence[str] = ()
    """The kinds of derived feature to screen."""
    monotonic_cst: Any = None
    time_feature: Any = "auto"
    category_encoding: str = "auto"
    scaling: str | None = "quantile"
    feature_steps: Sequence[str] = STEP_KINDS
    """The kinds of feature step that may be used."""
    uses_target: bool = True
    """Whether a feature step may see the target."""
    adds_unscreened: bool = False
    """Whether many derived features are drawn at random, besides those that screening keeps."""
    screened_rows: int = SCREENED_ROWS
    """The most rows on which derived features are screened."""
    max_levels: int = 0
    """A category, a number or a date of up to this many levels may have an input for each."""
    folds_follow_rows: bool = False
    """Whether the folds of the features that use the target are runs of rows, and not random."""
    min_stored_rows: int = MIN_STORED_ROWS
    """A level, a word, a mean or an exact value is stored only if this many rows have it."""
    isolates_holdouts: bool = True
    """Whether copies of a validation row, and its target, are kept out of the member's training."""
    combinations_fall_back: bool = True
    """Whether a combination of levels that is rare or unseen gets the statistics of its parts."""
    seeks_local_clock: bool = True
    """Whether a date's hour and weekday are those of its time zone, and not of UTC."""
    knows_periods: bool = True
    """Whether whole months, dates in numbers, lone holidays and month ends are recognised."""
    expects_shifts: bool = True
    """Whether the fit prepares for later rows and for new groups."""


@dataclass(frozen=True)
class RowPlan:
    """The part of a plan that decides how the rows are prepared."""

    task: Task
    features: FeaturePlan
    splits: list[Split]
    """One for each member or, in an ensemble, for each fold."""
    has_random_holdouts: bool
    """Whether the validation rows are drawn at random, rather than by group or by the user."""


@dataclass(frozen=True)
class Prepared(RowPlan):
    """Encoded rows: first those that some member trains on, then those that are only held out."""

    raw: FitData
    encoder: TableEncoder
    target_transform: TargetTransform
    encoded: Encoded
    target: np.ndarray
    weights: np.ndarray
    weight_scale: float
    """What the weights were divided by, to have a mean of 1."""
    origins: np.ndarray
    """Each row's position in the table that it came from. The ``splits`` are of these rows."""
    n_trained: int
    folds: np.ndarray
    """For the rows that are trained on, the folds of the features that use the target."""
    views: Views | None = None

    @property
    def has_holdout(self) -> bool:
        return bool(self.splits[0].held.size)

    @property
    def clusters(self) -> np.ndarray:
        """A number for each row, which it shares with the rest of its group or with its copies."""
        clusters = self.raw.clusters
        return self.origins if clusters is None or self.raw.holdout else clusters[self.origins]

    def seen_by(self, split: Split, index: np.ndarray) -> Encoded:
        """Return some rows, with target statistics of the split's training rows alone."""
        if self.views is None:
            return self.encoded.take(index)
        return self.views.apply(self.encoded, split.view, index)

    def encode(
        self, data: Data, folds: np.ndarray | None = None
    ) -> tuple[Encoded, np.ndarray, np.ndarray]:
        """Return the inputs, targets and weights of more rows; those to train on have ``folds``."""
        encoded = self.encoder.transform(data.table, self.encoded.numbers.dtype, folds)
        weights = (data.weights / self.weight_scale).astype(np.float32)
        return encoded, self.target_transform.encode(data.y), weights

    def appended(self, encoded: Encoded, target: np.ndarray, weights: np.ndarray) -> "Prepared":
        """Return these rows and more, which every view has alike. ``origins`` stay as they are."""
        return replace(
            self,
            encoded=Encoded._make(map(np.concatenate, zip(self.encoded, encoded, strict=True))),
            target=np.concatenate([self.target, target]),
            weights=np.concatenate([self.weights, weights]),
        )

    def out_of_fold(
        self, predictions: Sequence[np.ndarray], weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Average each split's predictions for its holdout, giving NaN to the other rows."""
        holdouts = [split.held for split in self.splits]
        return out_of_fold_mean(len(self.target), holdouts, predictions, weights)

    def scoring(self, scoring: Any, holdouts: list[np.ndarray]) -> Scoring | None:
        """Return a ``Scoring`` for these sets of validation rows, or ``None`` without a scorer."""
        if scoring is None:
            return None
        rows = [self.origins[held] for held in holdouts]
        return Scoring(scoring, self.raw.holdout or self.raw.data, rows, self.target_transform)

    def sample(self, seed: int) -> Sample:
        """Return the rows that an embedding may look at."""
        rows = positions(self.n_trained)
        if self.n_trained > MAX_SAMPLE:
            rows = np.sort(np.random.default_rng(seed).choice(rows, MAX_SAMPLE, replace=False))
        classes = isinstance(self.target_transform, ClassTransform)
        info = EmbeddingInfo(
            n_features=len(self.encoder.embedded),
            X=self.encoded.numbers[rows].astype(np.float32, copy=False),
            y=self.target[rows],
            is_classification=classes,
        )
        numbers = self.encoder.numbers
        underived = self.encoder.embedded[: self.encoder.n_underived_embedded]
        columns = np.array([numbers[i].sources[0] for i in underived], dtype=int)
        return Sample(
            info,
            [np.flatnonzero(marks_of([s.train], len(self.target))[rows]) for s in self.splits],
            seed,
            bounded=self.features.scaling == "quantile",
            columns=(columns, len(self.encoder.columns)),
        )


def marks_of(parts: list[np.ndarray], n_rows: int) -> np.ndarray:
    """Return a mask of the rows that are in any of the ``parts``."""
    marks = np.zeros(n_rows, dtype=bool)
    for rows in parts:
        marks[rows] = True
    return marks
