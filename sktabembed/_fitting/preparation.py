"""From checked data and splits to encoded rows."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Integral

import numpy as np
from sklearn.model_selection import TimeSeriesSplit

from sktabembed._columns.cells import read_cells
from sktabembed._columns.changes import warn_of_changes
from sktabembed._columns.roles import check_ordered, learn_columns, read_signs
from sktabembed._columns.table import Table
from sktabembed._data.data import Data, with_class_weights
from sktabembed._data.reading import FitData
from sktabembed._data.splits import Split, assign_folds, positions
from sktabembed._data.streaming import Stream
from sktabembed._features.column_steps import choose_steps, choose_text_steps
from sktabembed._features.columnwise import ColumnwiseEncoder
from sktabembed._features.cycles import DateCycles
from sktabembed._features.derived.combinations import Combinations
from sktabembed._features.derived.proposals import unscreened_steps
from sktabembed._features.derived.screening import derive_steps
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.level_statistics import MAX_ONE_HOT, LevelStatistics
from sktabembed._features.steps import N_FOLDS, Supervision, TypedTable
from sktabembed._features.views import make_views
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.prepared import Prepared, marks_of
from sktabembed._storage.records import kind_of
from sktabembed._targets.transforms import TargetTransform, ValueTransform
from sktabembed._warnings import each_warning_once

# Beyond this many rows, ranks and the skip are kept in float16, which resolves 4,000 ranks or more.
MANY_ROWS = 500_000


@each_warning_once()
def prepare(
    config: FitConfig,
    given: FitData,
    splits: list[Split],
    rng: np.random.Generator,
    *,
    use_target: bool = True,
    transform: TargetTransform | None = None,
) -> Prepared:
    """Learn the roles, the feature steps and the scaling from the rows that are trained on.

    Without ``use_target``, no feature step sees the target. A ``transform`` is used as it is.
    """
    data, n_rows = given.data, len(given.data.y)
    trained = _trained_rows(splits, n_rows)
    transform = transform or _target_transform(config, data, trained)
    own = data.take(trained)
    signs = _signs(config, data.table, transform)
    columns = learn_columns(given.roles, own.table, _min_level_rows(config, given))
    check_ordered(columns, signs)
    constrained = np.flatnonzero(signs).tolist()
    table = TypedTable(columns, own.table, min_rows=config.min_stored_rows)
    target, unit = transform.encode(own.y), own.weights.mean()
    groups = None if given.clusters is None else given.clusters[trained]
    folds = assign_folds(N_FOLDS, rng, np.zeros(len(target)), groups)
    if config.derived_features and isinstance(config.cv, TimeSeriesSplit):
        folds = _periods(np.arange(len(target)), groups)
    steps = choose_steps(columns, config.architecture.category_encoding, constrained)
    steps += choose_text_steps(table, config.text_features)
    if given.n_streamed and (wide := [s for s in steps if isinstance(s, LevelStatistics)]):
        for chunk, chunk_folds in streamed_rows(given.stream):
            signal = transform.signal(transform.encode(chunk.y), target)
            supervision = Supervision(signal, chunk.weights / unit, chunk_folds)
            for statistics in wide:
                statistics.update(TypedTable(columns, chunk.table), supervision)
        for statistics in wide:
            statistics.drop_rare_levels(table)
    supervision = Supervision(transform.signal(target, target), own.weights / unit, folds)
    if use_target:
        kinds, limit, screened = config.derived_features, config.time_limit, supervision
        # Only for the choice: a statistic without a row's whole period would tell that period.
        if given.timeline and given.timeline.is_declared:
            places = given.timeline.ranks[trained].argsort(kind="stable").argsort()
            screened = replace(supervision, folds=_periods(places, groups))
        steps += derive_steps(
            table, screened, kinds, rng, groups=groups, time_limit=limit, barred=constrained
        )
    if config.adds_unscreened:
        steps += unscreened_steps(table, rng, constrained, steps)
    steps = [step for step in steps if kind_of(step) in config.feature_steps]
    for step in steps:
        if isinstance(step, DateCycles):
            step.seeks_local_clock = config.seeks_local_clock
        if isinstance(step, Combinations) and config.combinations_fall_back:
            step.fall_back(columns)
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
        folds=folds,
    )
    encoder.background = ColumnwiseEncoder(encoder).background(prepared.encoded, table, own.weights)
    if not isinstance(trained, slice):
        prepared = _with_untrained_rows(prepared, trained)
    if given.holdout is not None:
        return _with_given_holdout(prepared, given.holdout)
    # Streamed rows are encoded once for all the members.
    isolates = config.isolates_holdouts and not given.n_streamed
    return _with_views(prepared, table, supervision) if isolates else prepared


def _target_transform(
    config: FitConfig, data: Data, trained: np.ndarray | slice
) -> TargetTransform:
    transform = config.task.target_transform(data.y, data.weights, trained, data.whole)
    if isinstance(transform, ValueTransform):
        transform.has_offset = data.offset is not None
        if not callable(config.task.objective.loss):  # Its outputs may be on any scale.
            transform.signs = data.target_signs(transform.link)
    return transform


def _with_views(prepared: Prepared, table: TypedTable, target: Supervision) -> Prepared:
    keys = [split.train.tobytes() for split in prepared.splits]
    distinct = {key: split.train for key, split in zip(keys, prepared.splits, strict=True)}
    if len(distinct) == 1:  # Then no other row went into the statistics.
        return prepared
    views = make_views(prepared.encoder, prepared.encoded, table, target, [*distinct.values()])
    numbers = {key: view for view, key in enumerate(distinct)}
    splits = [replace(s, view=numbers[key]) for key, s in zip(keys, prepared.splits, strict=True)]
    return replace(prepared, splits=splits, views=views)


def streamed_rows(stream: Stream | None) -> Iterator[tuple[Data, np.ndarray]]:
    """Yield the rows beyond the sample, with the same random folds each time."""
    if stream is None or not stream.n_left:
        return
    rng = np.random.default_rng(0)
    for data in stream.rest():
        yield with_class_weights(data, stream.task), rng.integers(N_FOLDS, size=len(data.y))


def _min_level_rows(config: FitConfig, given: FitData) -> list[int]:
    """A stream's wide categories keep all their levels until every row has been counted."""
    waits = bool(given.n_streamed) and config.architecture.category_encoding == "auto"
    pairs = zip(given.roles, given.data.table.columns, strict=True)
    return [
        1
        if waits and role.role == "category" and len(read_cells(raw).texts) > MAX_ONE_HOT
        else config.min_stored_rows
        for role, raw in pairs
    ]


def _signs(config: FitConfig, table: Table, transform: TargetTransform) -> list[int]:
    """Return each column's monotone constraint, or none if all are free."""
    signs = read_signs(config.monotonic_cst, table)
    if any(signs) and transform.link == "softmax":
        raise ValueError(
            f"monotonic_cst needs regression or two classes, and y has {transform.n_outputs}. "
            "Leave it out, or fit one classifier for each class."
        )
    return signs if any(signs) else []


def _periods(places: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return folds that follow one another in time. A group goes with its first row."""
    periods = places * N_FOLDS // len(places)
    if groups is None:
        return periods
    _, first, members = np.unique(groups, return_index=True, return_inverse=True)
    return periods[first][members]


def _trained_rows(splits: list[Split], n_rows: int) -> np.ndarray | slice:
    """Return the rows that any member trains on, as a slice if that is all, to avoid a copy."""
    trained = marks_of([split.train for split in splits], n_rows)
    return slice(None) if trained.all() else positions(n_rows)[trained]


def _with_untrained_rows(prepared: Prepared, trained: np.ndarray) -> Prepared:
    """Append the rows of ``X`` that are only held out, and renumber the splits."""
    data, splits = prepared.given.data, prepared.splits
    others = np.setdiff1d(np.concatenate([split.held for split in splits]), trained)
    position = np.zeros(len(data.y), dtype=prepared.origins.dtype)
    position[np.r_[trained, others]] = positions(len(trained) + len(others))
    splits = [replace(s, train=position[s.train], held=position[s.held]) for s in splits]
    return extended(replace(prepared, splits=splits), data, others)


def _with_given_holdout(prepared: Prepared, holdout: Data) -> Prepared:
    """Append the rows of ``X_val``, which every member holds out."""
    warn_of_changes(prepared.encoder.columns, holdout.table, ranges=False)
    others = np.flatnonzero(holdout.weights)
    held = prepared.n_trained + np.arange(len(others))
    splits = [Split(split.train, held) for split in prepared.splits]
    weights = holdout.weights * (prepared.weight_unit / holdout.weights.mean())
    return extended(replace(prepared, splits=splits), replace(holdout, weights=weights), others)


def extended(prepared: Prepared, source: Data, rows: np.ndarray) -> Prepared:
    """Append these ``rows`` of the ``source``, which nothing trains on."""
    if not rows.size:
        return prepared
    longer = prepared.appended(*prepared.encode(source.take(rows)))
    return replace(longer, origins=np.r_[prepared.origins, rows])
