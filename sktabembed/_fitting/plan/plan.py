"""``make_plan``: from the parameters and the table to a plan in which nothing is ``"auto"``."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, cast

from sklearn.model_selection import TimeSeriesSplit

from sktabembed._data.reading import FitData
from sktabembed._data.splits import MIN_ROWS, Split, split_members
from sktabembed._fitting.candidates.networks import Networks, Training
from sktabembed._fitting.candidates.runners import Queue, Together
from sktabembed._fitting.context import Candidate, FitContext
from sktabembed._fitting.plan.choice import choose_candidates, choose_packs, share_members
from sktabembed._fitting.plan.portfolio import FEW_ROWS, PORTFOLIO_NAMES, SMALL_ROWS
from sktabembed._fitting.plan.scaling import scaled_features, scaled_training
from sktabembed._fitting.plan.spec import Spec, resolve_auto
from sktabembed._fitting.rows import RowPlan, marks_of
from sktabembed.backbones import BackboneDefaults

# An ensemble's folds. Beyond MANY_FOLDS_ROWS, each doubling of the rows takes one away.
ENSEMBLE_FOLDS, MIN_ENSEMBLE_FOLDS, MANY_FOLDS_ROWS = 8, 6, 15_000
# The most rows of a backtest or a fallback.
SIDE_ROWS = 40_000
# Up to this many rows a table gets the backbone's usual epochs; beyond, fewer but longer ones.
USUAL_ROWS = 4500
MIN_EPOCHS = 3
# A small table gets more epochs, up to a limit, so that it still has this many steps.
MIN_STEPS, MAX_SMALL_EPOCHS = 400, 80
# A schedule may grow to 8 times the backbone's epochs (4 times above USUAL_ROWS), and until a
# member has seen MAX_ROWS_SEEN rows.
MAX_GROWTH, MAX_LARGE_GROWTH, MAX_ROWS_SEEN = 8, 4, 20_000_000
# Larger batches make fewer steps. From FEW_ROWS up to this many, a regression gains from more.
MAX_FINE_ROWS = 100_000


@dataclass(frozen=True)
class Plan(RowPlan):
    spec: Spec
    """What it was made from, with its folds. A side fit changes that, and makes its own plan."""
    runner: Together | Queue
    reason: str
    """Why it has these candidates."""
    candidates: Sequence[Candidate] = ()

    @property
    def packs(self) -> list[Networks]:
        return [candidate for candidate in self.candidates if isinstance(candidate, Networks)]

    def without_growth(self) -> "Plan":
        """Return the plan with schedules that grow only as far as many rows bear more training."""

        def limited(pack: Networks) -> Networks:
            more = max(len(self.splits[0].train) / SIDE_ROWS, 1) if pack.is_scaled else 1
            longest = min(pack.training.max_epochs, round(pack.training.n_epochs * more))
            return replace(pack, planned=replace(pack.training, max_epochs=longest))

        packs = [limited(c) if isinstance(c, Networks) else c for c in self.candidates]
        return replace(self, candidates=packs)


def make_plan(spec: Spec, raw: FitData, context: FitContext) -> Plan:
    """Choose the candidates, split the rows, share out the members, and plan their training."""
    features, effort = spec.features, spec.portfolio.efforts[spec.effort]
    if spec.automatic is not None and not spec.candidates:
        features = scaled_features(features, effort, raw.n_rows)
    spec = replace(spec, time_limit=context.time_limit, features=features)
    if isinstance(spec.cv, TimeSeriesSplit) and raw.timeline:  # The backtest takes its last split.
        spec = replace(spec, cv="auto")
    elif isinstance(spec.cv, TimeSeriesSplit):
        features = replace(features, folds_follow_rows=bool(features.derived_features))
    arrange = _arrange_packs if spec.estimators is None else _arrange_ensemble
    spec, splits, runner, reason = arrange(spec, raw, context)
    is_random = isinstance(spec.cv, str | Integral) and raw.groups is None
    is_random = is_random and bool(splits[0].held.size)
    plan = Plan(spec.task, features, splits, is_random, spec, runner, reason)
    n_rows = int(marks_of([split.train for split in splits], len(raw.data.y)).sum())
    candidates = [
        replace(c, planned=_training(c, plan, raw, n_rows + raw.n_streamed))
        if isinstance(c, Networks)
        else c
        for c in spec.candidates
    ]
    return replace(plan, candidates=candidates)


def _arrange_packs(
    spec: Spec, raw: FitData, context: FitContext
) -> tuple[Spec, list[Split], Together | Queue, str]:
    """Give each member a split of its own."""
    if spec.n_neighbors and spec.cv is None and raw.holdout is None:
        raise ValueError(
            "n_neighbors chooses its weight on validation rows, and cv=None leaves none. Pass "
            "X_val and y_val, or use cv='auto' or n_neighbors=0."
        )
    packs, folds, reason = cast(Sequence[Networks], spec.candidates), spec.folds, "as it began"
    if not packs:
        packs, folds, reason = choose_packs(spec, raw)
    count = sum(pack.n_members for pack in packs)
    splits = _split(spec := replace(spec, folds=folds), raw, context, count)
    if len(splits) != count:
        reason += f"; n_members or cv asks for {len(splits)} members"
    spec = replace(spec, candidates=share_members(spec, packs, len(splits)))
    return spec, splits, Together(), reason


def _arrange_ensemble(
    spec: Spec, raw: FitData, context: FitContext
) -> tuple[Spec, list[Split], Together | Queue, str]:
    """Give every candidate the same folds, and each fold the same number of a pack's members."""
    wanted, spare = spec.candidates, cast(Sequence[Candidate], ())
    if not wanted:
        if isinstance(spec.cv, str):  # Blending needs every row held out once.
            fewer = int(math.log2(max(raw.n_rows / MANY_FOLDS_ROWS, 1)))
            n_folds = max(ENSEMBLE_FOLDS - fewer, MIN_ENSEMBLE_FOLDS)
            spec = replace(spec, cv=n_folds if raw.n_rows >= MIN_ROWS else None)
        wanted, spare = choose_candidates(spec, raw)
    splits = _split(spec, raw, context, 1)
    splits = list({(s.train.tobytes(), s.held.tobytes()): s for s in splits}.values())
    candidates = [
        c.with_members(len(splits) * max(1, round(c.n_members / len(splits))))
        if isinstance(c, Networks)
        else c
        for c in (*wanted, *spare)
    ]
    named = {item if isinstance(item, str) else item[0] for item in spec.estimators or ()}
    named -= {item for item in spec.estimators or () if item in PORTFOLIO_NAMES}
    spare_names = frozenset(candidate.name for candidate in spare)
    runner = Queue(frozenset(named), spare_names, spec.n_jobs, spec.device, spec.scoring)
    reason = "from estimators" + ", and more while time_limit allows" * bool(spare)
    return replace(spec, candidates=candidates), splits, runner, reason


def _split(spec: Spec, raw: FitData, context: FitContext, n_members: int) -> list[Split]:
    return split_members(
        spec.cv,
        raw,
        context.seeds.splits,
        stratify=spec.task.has_classes,
        n_members=resolve_auto(spec.n_members, None),
        min_folds=spec.folds.min_folds,
        default_members=n_members,
        default_holdouts=spec.folds.n_holdouts,
    )


def _training(pack: Networks, plan: Plan, raw: FitData, n_rows: int) -> Training:
    """Take each value from the user, or else from the pack, or else from its backbone's rule."""
    spec, defaults, objective = plan.spec, pack.architecture.defaults, plan.task.objective
    effort, preferred = spec.portfolio.efforts[spec.effort], pack.preferred
    fits_detail = plan.has_random_holdouts and not (raw.timeline or spec.task.has_classes)
    if pack.is_scaled and n_rows > SMALL_ROWS:
        preferred = {**scaled_training(effort, n_rows, fits_detail), **preferred}

    def chosen(name: str, usual: Any, parameter: str = "") -> Any:
        return resolve_auto(getattr(spec, parameter or name), preferred.get(name, usual))

    batch_size = chosen("batch_size", max(usual_batch_size(n_rows), defaults.min_batch_size))
    n_member_rows = max(len(split.train) for split in plan.splits) + raw.n_streamed
    has_holdout = raw.holdout is not None or bool(plan.splits[0].held.size)
    can_grow = has_holdout and spec.schedule == "trapezoid"
    n_batches = math.ceil(n_member_rows / batch_size)
    first, longest = usual_epochs(defaults, n_rows, n_batches, can_grow, fits_detail)
    first = chosen("n_epochs", first, "max_epochs")
    rate = defaults.learning_rate
    if spec.task.has_classes or objective.link == "log":
        rate = defaults.log_learning_rate or rate
    is_ensemble = isinstance(plan.runner, Queue)
    return Training(
        objective=objective,
        # On an ensemble's small folds, a scorer would pick the epoch more noisily than the loss.
        scoring=None if is_ensemble else spec.scoring,
        n_epochs=first,
        max_epochs=chosen("max_epochs", longest) if can_grow else first,
        min_gain=preferred.get("min_gain"),
        batch_size=batch_size,
        learning_rate=float(chosen("learning_rate", rate)),
        weight_decay=float(chosen("weight_decay", defaults.weight_decay)),
        beta_2=float(spec.beta_2),
        schedule=spec.schedule,
        ema_decay=spec.ema_decay,
        patience=spec.patience,
        cross_fits_epochs=is_ensemble,
    )


def usual_batch_size(n_rows: int) -> int:
    if n_rows <= FEW_ROWS:
        return 64
    return 256 if n_rows <= 30_000 else 512


def usual_epochs(
    defaults: BackboneDefaults,
    n_rows: int,
    n_batches: int,
    can_grow: bool,
    fits_detail: bool = False,
) -> tuple[int, int]:
    """Return the length that a schedule starts with, and the longest that it may become.

    It ``fits_detail`` if it predicts values, for new rows that are like the training ones.
    """
    epochs: float = defaults.max_epochs * min(1, (USUAL_ROWS / n_rows) ** (1 / 3))
    if fits_detail and FEW_ROWS < n_rows <= MAX_FINE_ROWS:
        epochs *= defaults.detail_factor
    planned = round(max(epochs, MIN_EPOCHS, min(MIN_STEPS / n_batches, MAX_SMALL_EPOCHS)))
    growth = MAX_GROWTH if n_rows <= USUAL_ROWS else MAX_LARGE_GROWTH
    longest = min(growth * defaults.max_epochs, MAX_ROWS_SEEN // n_rows)
    return planned, max(planned, longest * can_grow)
