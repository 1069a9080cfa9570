"""From checked data and splits to encoded rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from sktabembed._columns.changes import warn_of_changes
from sktabembed._columns.roles import assign_roles
from sktabembed._columns.table import Table
from sktabembed._data.data import Data, with_class_weights
from sktabembed._data.indexing import as_indexable
from sktabembed._data.reading import FitData
from sktabembed._data.splits import Split, assign_folds, out_of_fold_mean, positions
from sktabembed._data.streaming import Stream
from sktabembed._features.cells import CellEncoder
from sktabembed._features.choice import choose_steps, choose_text_steps
from sktabembed._features.cycles import DateCycles
from sktabembed._features.derived.screening import derive_steps
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._features.monotone import check_ordered, read_signs
from sktabembed._features.steps import N_FOLDS, FeatureStep, Supervision, TypedTable
from sktabembed._fitting.config import FitConfig
from sktabembed._storage.records import kind_of
from sktabembed._targets.transforms import ClassTransform, TargetTransform
from sktabembed._training.scoring import Scoring, find_scorer, with_classes
from sktabembed._warnings import each_warning_once
from sktabembed.embeddings import EmbeddingInfo
from sktabembed.embeddings._base import Sample

MAX_SAMPLE = 100_000
# Beyond this many rows, ranks and the skip are kept in float16, which resolves 4,000 ranks or more.
MANY_ROWS = 500_000


@dataclass(frozen=True)
class Prepared:
    """Encoded rows: first those that some member trains on, then those that are only held out."""

    given: FitData
    encoder: TableEncoder
    target_transform: TargetTransform
    encoded: Encoded
    target: np.ndarray
    weights: np.ndarray
    weight_unit: float
    """What the weights were divided by, to have a mean of 1."""
    origins: np.ndarray
    """Each row's position in the table that it came from."""
    splits: list[Split]
    """Each member's split, as positions among these rows."""
    n_trained: int
    has_random_holdouts: bool
    """Whether the validation rows were drawn at random, rather than by group or by the user."""

    @property
    def n_all_trained(self) -> int:
        """The number of rows that are trained on, the streamed ones included."""
        return self.n_trained + self.given.n_streamed

    @property
    def given_splits(self) -> list[Split]:
        """The splits, as positions in the original ``X``."""
        held = slice(None if self.given.holdout is None else 0)
        return [
            replace(split, train=self.origins[split.train], held=self.origins[split.held[held]])
            for split in self.splits
        ]

    @property
    def has_holdout(self) -> bool:
        return bool(self.splits[0].held.size)

    def encode(
        self, data: Data, folds: np.ndarray | None = None
    ) -> tuple[Encoded, np.ndarray, np.ndarray]:
        """Return the inputs, targets and weights of more rows; those to train on have ``folds``."""
        encoded = self.encoder.transform(data.table, self.encoded.numbers.dtype, folds)
        weights = (data.weights / self.weight_unit).astype(np.float32)
        return encoded, self.target_transform.encode(data.y), weights

    def out_of_fold(
        self, predictions: Sequence[np.ndarray], weights: np.ndarray | None = None
    ) -> np.ndarray:
        """Average each split's coded predictions for its holdout, giving NaN to the other rows."""
        holdouts = [split.held for split in self.splits]
        return out_of_fold_mean(len(self.target), holdouts, predictions, weights)

    def scoring(self, scoring: Any, holdouts: list[np.ndarray]) -> Scoring | None:
        """Return a ``Scoring`` for these sets of validation rows, or ``None`` without a scorer."""
        if (scorer := find_scorer(scoring)) is None:
            return None
        source = self.given.holdout or self.given.data
        weights = source.given_weights if source.is_weighted else None
        X = source.table.to_pandas() if source.X is None else as_indexable(source.X)
        scorer, rows = (
            with_classes(scorer, scoring, self.target_transform),
            [self.origins[own] for own in holdouts],
        )
        return Scoring(scorer, X, source.y, weights, rows, source.offset)

    def sample(self, scaling: str | None, seed: int) -> Sample:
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
        own = self.encoder.embedded[: self.encoder.n_own_embedded]
        columns = np.array([numbers[i].sources[0] for i in own], dtype=int)
        return Sample(
            info,
            [np.flatnonzero(_marks([s.train], len(self.target))[rows]) for s in self.splits],
            seed,
            bounded=scaling == "quantile",
            columns=(columns, len(self.encoder.columns)),
        )


@each_warning_once()
def prepare(
    config: FitConfig,
    given: FitData,
    splits: list[Split],
    rng: np.random.Generator,
    *,
    use_target: bool = True,
) -> Prepared:
    """Learn the roles, the feature steps and the scaling from the rows that are trained on.

    Without ``use_target``, no feature step sees the target.
    """
    data, n_rows = given.data, len(given.data.y)
    trained = _trained_rows(splits, n_rows)
    transform = config.task.target_transform(data.y, data.weights, trained, data.whole)
    if data.offset is not None:
        transform.has_offset = True
    own = data.take(trained)
    signs = _signs(config, data.table, transform)
    declared = config.categorical_features, own.table, config.text_features
    columns = assign_roles(data.table, *declared, signs)
    check_ordered(columns, signs)
    constrained = np.flatnonzero(signs).tolist()
    table, target, unit = (
        TypedTable(columns, own.table),
        transform.encode(own.y),
        own.weights.mean(),
    )
    groups = None if given.groups is None else given.groups[trained]
    folds = assign_folds(N_FOLDS, rng, np.zeros(len(target)), groups)
    if config.derived_features and isinstance(config.cv, TimeSeriesSplit):
        folds = _periods(len(target), groups)
    steps = choose_steps(columns, config.architecture.category_encoding)
    steps = [s for s in steps if not (isinstance(s, DateCycles) and s.column in constrained)]
    steps += choose_text_steps(table, config.text_features)
    if learners := [step for step in steps if step.learns_from_stream]:
        for chunk, chunk_folds in streamed_rows(given.stream):
            signal = transform.signal(transform.encode(chunk.y), target)
            supervision = Supervision(signal, chunk.weights / unit, chunk_folds)
            _update(learners, TypedTable(columns, chunk.table), supervision)
    supervision = Supervision(transform.signal(target, target), own.weights / unit, folds)
    if use_target:
        kinds, limit = config.derived_features, config.time_limit
        steps += derive_steps(
            table, supervision, kinds, rng, groups=groups, time_limit=limit, barred=constrained
        )
    steps = [step for step in steps if kind_of(step) in config.feature_steps]
    for step in steps:
        step.fit(table, supervision if use_target else None)
    encoder = TableEncoder(columns, own.table.is_labelled, steps, signs=signs)
    uses_float16 = n_rows + given.n_streamed > MANY_ROWS and config.scaling == "quantile"
    splits_at_random = isinstance(config.cv, str | Integral) and given.groups is None
    prepared = Prepared(
        given,
        encoder,
        transform,
        encoder.fit_transform(
            table, config.scaling, np.float16 if uses_float16 else np.float32, folds
        ),
        target,
        (own.weights / unit).astype(np.float32),
        unit,
        origins=positions(n_rows)[trained],
        splits=splits,
        n_trained=len(target),
        has_random_holdouts=splits_at_random and bool(splits[0].held.size),
    )
    encoder.background = CellEncoder(encoder).background(prepared.encoded, table)
    del own, table, supervision  # They may hold a copy of nearly the whole table.
    if not isinstance(trained, slice):
        prepared = _with_untrained_rows(prepared, trained)
    return prepared if given.holdout is None else _with_given_holdout(prepared, given.holdout)


def streamed_rows(stream: Stream | None) -> Iterator[tuple[Data, np.ndarray]]:
    """Yield the rows beyond the sample, with the same random folds each time."""
    if stream is None or not stream.n_left:
        return
    rng = np.random.default_rng(0)
    for data in stream.rest():
        yield with_class_weights(data, stream.task), rng.integers(N_FOLDS, size=len(data.y))


def _signs(config: FitConfig, table: Table, transform: TargetTransform) -> list[int]:
    """Return each column's monotone constraint, or none if all are free."""
    signs = read_signs(config.monotonic_cst, table)
    if any(signs) and transform.link == "softmax":
        raise ValueError(
            f"monotonic_cst needs regression or two classes, and y has {transform.n_outputs}. "
            "Leave it out, or fit one classifier for each class."
        )
    return signs if any(signs) else []


def _periods(n_rows: int, groups: np.ndarray | None) -> np.ndarray:
    """Return folds that follow one another in time. A group goes with its first row."""
    periods = np.arange(n_rows) * N_FOLDS // n_rows
    if groups is None:
        return periods
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    return periods[first][members]


def _update(steps: list[FeatureStep], chunk: TypedTable, target: Supervision) -> None:
    for step in steps:
        step.update(chunk, target)


def _trained_rows(splits: list[Split], n_rows: int) -> np.ndarray | slice:
    """Return the rows that any member trains on, as a slice if that is all, to avoid a copy."""
    trained = _marks([split.train for split in splits], n_rows)
    return slice(None) if trained.all() else positions(n_rows)[trained]


def _with_untrained_rows(prepared: Prepared, trained: np.ndarray) -> Prepared:
    """Append the rows of ``X`` that are only held out, and renumber the splits."""
    data, splits = prepared.given.data, prepared.splits
    others = np.setdiff1d(np.concatenate([split.held for split in splits]), trained)
    position = np.zeros(len(data.y), dtype=prepared.origins.dtype)
    position[np.r_[trained, others]] = positions(len(trained) + len(others))
    splits = [replace(s, train=position[s.train], held=position[s.held]) for s in splits]
    return _extended(replace(prepared, splits=splits), data, others)


def _with_given_holdout(prepared: Prepared, holdout: Data) -> Prepared:
    """Append the rows of ``X_val``, which every member holds out."""
    warn_of_changes(prepared.encoder.columns, holdout.table, ranges=False)
    others = np.flatnonzero(holdout.weights)
    held = prepared.n_trained + np.arange(len(others))
    splits = [Split(split.train, held) for split in prepared.splits]
    weights = holdout.weights * (prepared.weight_unit / holdout.weights.mean())
    return _extended(replace(prepared, splits=splits), replace(holdout, weights=weights), others)


def _extended(prepared: Prepared, source: Data, rows: np.ndarray) -> Prepared:
    if not rows.size:
        return prepared
    encoded, target, weights = prepared.encode(source.take(rows))
    return replace(
        prepared,
        encoded=Encoded._make(map(np.concatenate, zip(prepared.encoded, encoded, strict=True))),
        target=np.concatenate([prepared.target, target]),
        weights=np.concatenate([prepared.weights, weights]),
        origins=np.r_[prepared.origins, rows],
    )


def _marks(parts: list[np.ndarray], n_rows: int) -> np.ndarray:
    marks = np.zeros(n_rows, dtype=bool)
    for rows in parts:
        marks[rows] = True
    return marks
