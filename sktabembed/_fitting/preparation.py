"""From the arguments of ``fit`` to typed columns, and from those to encoded rows."""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from sktabembed._columns.cells import read_cells
from sktabembed._columns.changes import warn_of_changes
from sktabembed._columns.numbers import NumberColumn
from sktabembed._columns.periods import with_periods
from sktabembed._columns.roles import check_ordered, infer_roles, learn_columns, read_signs
from sktabembed._columns.table import Table
from sktabembed._data.data import Data, with_class_weights
from sktabembed._data.reading import FitData
from sktabembed._data.splits import Split, assign_folds, find_copies, positions
from sktabembed._data.streaming import Stream
from sktabembed._data.timeline import declared_time, find_timeline
from sktabembed._features.calendar import CalendarEffects, DateCycles
from sktabembed._features.column_steps import choose_steps, choose_text_steps
from sktabembed._features.columnwise import ColumnwiseEncoder
from sktabembed._features.derived.screening import derive_steps, unscreened_steps
from sktabembed._features.derived.steps import Combinations
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.level_statistics import MAX_ONE_HOT, LevelStatistics
from sktabembed._features.steps import N_FOLDS, Supervision, TypedTable
from sktabembed._features.views import make_views
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.rows import FeaturePlan, Prepared, RowPlan, marks_of
from sktabembed._storage.records import kind_of
from sktabembed._targets.task import Task
from sktabembed._targets.transforms import TargetTransform, ValueTransform
from sktabembed._warnings import each_warning_once

# Beyond this many rows, ranks and the skip are kept in float16, which resolves 4,000 ranks or more.
MANY_ROWS = 500_000


def with_roles(raw: FitData, features: FeaturePlan, cv: Any, *, finds_copies: bool) -> FitData:
    """Infer the kind of each column, and find the time and the copies among the rows."""
    table, copies, timeline = raw.data.table, None, None
    signs = read_signs(features.monotonic_cst, table)
    roles = infer_roles(table, features.categorical_features, features.text_features, signs)
    time = declared_time(table, features.time_feature)
    is_number = time is not None and table.columns[time].values.dtype.kind in "iuf"
    if time is not None and is_number and roles[time].role == "ignored":  # Such as a row number.
        roles[time] = NumberColumn(roles[time].name)
    if features.knows_periods:
        roles = with_periods(roles, table, np.flatnonzero(signs).tolist())
    if finds_copies and features.isolates_holdouts and raw.groups is None:
        pairs = zip(table.columns, roles, strict=True)
        copies = find_copies([c.values for c, role in pairs if role.role != "ignored"], raw.data.y)
    if features.expects_shifts:
        timeline = find_timeline(raw.data, roles, features.time_feature, cv)
    return replace(raw, roles=roles, copies=copies, timeline=timeline)


@each_warning_once()
def prepare(
    plan: RowPlan, raw: FitData, context: FitContext, transform: TargetTransform | None = None
) -> Prepared:
    """Learn the levels, the feature steps and the scaling from the rows that are trained on.

    A side fit passes the main fit's ``transform``, so that their predictions are on one scale.
    """
    features, rng, n_rows = plan.features, context.seeds.splits, len(raw.data.y)
    is_trained = marks_of([split.train for split in plan.splits], n_rows)
    trained = slice(None) if is_trained.all() else positions(n_rows)[is_trained]  # Spares a copy.
    transform = transform or _target_transform(plan.task, raw.data, trained)
    data = raw.data.take(trained)
    signs = _signs(features, data.table, transform)
    columns = learn_columns(raw.roles, data.table, _min_level_rows(features, raw))
    check_ordered(columns, signs)
    constrained = np.flatnonzero(signs).tolist()
    table = TypedTable(columns, data.table, min_rows=features.min_stored_rows)
    target, scale = transform.encode(data.y), data.weights.mean()
    groups = None if raw.clusters is None else raw.clusters[trained]
    folds = assign_folds(N_FOLDS, rng, np.zeros(len(target)), groups)
    if features.folds_follow_rows:
        folds = _periods(np.arange(len(target)), groups)
    supervision = Supervision(transform.signal(target, target), data.weights / scale, folds)

    steps = choose_steps(columns, features.category_encoding, constrained, features.max_levels)
    steps += choose_text_steps(table, features.text_features)
    if raw.n_streamed and (wide := [s for s in steps if isinstance(s, LevelStatistics)]):
        for chunk, chunk_folds in streamed_rows(raw.stream):
            signal = transform.signal(transform.encode(chunk.y), target)
            streamed = Supervision(signal, chunk.weights / scale, chunk_folds)
            for statistics in wide:
                statistics.update(TypedTable(columns, chunk.table), streamed)
        for statistics in wide:
            statistics.drop_rare_levels(table)
    if features.uses_target:
        kinds, limit, screened = features.derived_features, context.time_limit, supervision
        # Only for the choice: a statistic without a row's whole period would tell that period.
        if raw.timeline and raw.timeline.is_declared:
            places = raw.timeline.ranks[trained].argsort(kind="stable").argsort()
            screened = replace(supervision, folds=_periods(places, groups))
        steps += derive_steps(
            table,
            screened,
            kinds,
            rng,
            groups=groups,
            time_limit=limit,
            barred=constrained,
            max_rows=features.screened_rows,
            max_levels=features.max_levels,
        )
    if features.adds_unscreened:
        steps += unscreened_steps(table, rng, constrained, steps)
    steps = [step for step in steps if kind_of(step) in features.feature_steps]
    for step in steps:
        if isinstance(step, DateCycles):
            step.seeks_local_clock = features.seeks_local_clock
        if isinstance(step, CalendarEffects):
            step.seeks_lone_days = features.knows_periods
        if isinstance(step, Combinations) and features.combinations_fall_back:
            step.fall_back(columns)
        step.fit(table, supervision if features.uses_target else None)

    encoder = TableEncoder(columns, data.table.is_labelled, steps, signs=signs)
    uses_float16 = n_rows + raw.n_streamed > MANY_ROWS and features.scaling == "quantile"
    dtype = np.float16 if uses_float16 else np.float32
    encoded = encoder.fit_transform(table, features.scaling, dtype, folds)
    encoder.background = ColumnwiseEncoder(encoder).background(encoded, table, data.weights)
    prepared = Prepared(
        plan.task,
        features,
        plan.splits,
        plan.has_random_holdouts,
        raw,
        encoder,
        transform,
        encoded,
        target,
        (data.weights / scale).astype(np.float32),
        scale,
        origins=positions(n_rows)[trained],
        n_trained=len(target),
        folds=folds,
    )
    if not isinstance(trained, slice):
        prepared = _with_untrained_rows(prepared, trained)
    if raw.holdout is not None:
        return _with_users_holdout(prepared, raw.holdout)
    # Streamed rows are encoded once for all the members.
    isolates = features.isolates_holdouts and not raw.n_streamed
    return _with_views(prepared, table, supervision) if isolates else prepared


def with_features(rows: Prepared, kind: str, context: FitContext) -> Prepared:
    """Return the same rows and splits, with a candidate's ``kind`` of derived features."""
    if kind == "screened" or (kind == "plain" and not rows.encoder.is_derived.any()):
        return rows
    changes: Any = {"derived_features": ()} if kind == "plain" else {"adds_unscreened": True}
    of_X, held = rows.origins, slice(None if rows.raw.holdout is None else 0)
    splits = [replace(s, train=of_X[s.train], held=of_X[s.held[held]]) for s in rows.splits]
    plan = replace(rows, features=replace(rows.features, **changes), splits=splits)
    seeds = copy.copy(context.seeds)  # Whichever kind is made first, each gets the same draws.
    seeds.splits = np.random.default_rng(seeds.network)
    return prepare(plan, rows.raw, replace(context, seeds=seeds), rows.target_transform)


def _target_transform(task: Task, data: Data, trained: np.ndarray | slice) -> TargetTransform:
    transform = task.target_transform(data.y, data.weights, trained, data.whole)
    if not isinstance(transform, ValueTransform):
        return transform.ordered_by(data.y_order)
    transform.has_offset = data.offset is not None
    if not callable(task.objective.loss):  # Its outputs may be on any scale.
        transform.signs = data.target_signs(transform.link)
    return transform


def _with_views(prepared: Prepared, table: TypedTable, target: Supervision) -> Prepared:
    """Give each split target statistics that leave out its validation rows."""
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


def _min_level_rows(features: FeaturePlan, raw: FitData) -> list[int]:
    """A stream's wide categories keep all their levels until every row has been counted."""
    waits = bool(raw.n_streamed) and features.category_encoding == "auto"
    pairs = zip(raw.roles, raw.data.table.columns, strict=True)
    return [
        1
        if waits and role.role == "category" and len(read_cells(column).texts) > MAX_ONE_HOT
        else features.min_stored_rows
        for role, column in pairs
    ]


def _signs(features: FeaturePlan, table: Table, transform: TargetTransform) -> list[int]:
    """Return each column's monotone constraint, or none if all are free."""
    signs = read_signs(features.monotonic_cst, table)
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


def _with_untrained_rows(prepared: Prepared, trained: np.ndarray) -> Prepared:
    """Append the rows of ``X`` that are only held out, and renumber the splits."""
    data, splits = prepared.raw.data, prepared.splits
    others = np.setdiff1d(np.concatenate([split.held for split in splits]), trained)
    position = np.zeros(len(data.y), dtype=prepared.origins.dtype)
    position[np.r_[trained, others]] = positions(len(trained) + len(others))
    splits = [replace(s, train=position[s.train], held=position[s.held]) for s in splits]
    return _extended(replace(prepared, splits=splits), data, others)


def _with_users_holdout(prepared: Prepared, holdout: Data) -> Prepared:
    """Append the rows of ``X_val``, which every member holds out."""
    warn_of_changes(prepared.encoder.columns, holdout.table, ranges=False)
    others = np.flatnonzero(holdout.weights)
    held = prepared.n_trained + np.arange(len(others))
    splits = [Split(split.train, held) for split in prepared.splits]
    weights = holdout.weights * (prepared.weight_scale / holdout.weights.mean())
    return _extended(replace(prepared, splits=splits), replace(holdout, weights=weights), others)


def _extended(prepared: Prepared, source: Data, rows: np.ndarray) -> Prepared:
    """Append these ``rows`` of the ``source``, which nothing trains on."""
    if not rows.size:
        return prepared
    longer = prepared.appended(*prepared.encode(source.take(rows)))
    return replace(longer, origins=np.r_[prepared.origins, rows])
