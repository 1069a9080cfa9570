"""Choose a plan's candidates from the portfolio: the packs of a mix, or those of an ensemble."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sktabembed._data.reading import FitData
from sktabembed._fitting.candidates.foreign import ForeignEstimator
from sktabembed._fitting.candidates.networks import Networks
from sktabembed._fitting.candidates.row_sources import MAX_ROWS
from sktabembed._fitting.candidates.trees import MAX_OUTPUTS, Boosting, ExtraTrees
from sktabembed._fitting.context import Candidate
from sktabembed._fitting.plan.portfolio import (
    FEW_ROWS,
    PORTFOLIO_NAMES,
    SMALL_ROWS,
    BuiltIn,
    Recipe,
)
from sktabembed._fitting.plan.scaling import bounded, scaled
from sktabembed._fitting.plan.spec import MEAN_LOSSES, Folds, Spec, resolve_auto
from sktabembed._members import first_members
from sktabembed._parameters import is_sequence

# The fewest members in a pack of a mix. A smaller pack would spend its time on overhead.
MIN_MEMBERS = 2
# Below this time limit a pack has the fewest members, since each would get too few steps.
UNHURRIED_SECONDS = 120
# A table of more than USUAL_COLUMNS counts as longer. Beyond WIDE_COLUMNS it gets thinner packs.
USUAL_COLUMNS, WIDE_COLUMNS = 50, 200
# Unless it has ROWS_PER_COLUMN, it gets no deep pack, and keeps this many thin ones.
ROWS_PER_COLUMN, MIN_WIDE_PACKS = 100, 4
# With fewer rows or epochs, the trees that a distilled pack learns from would not repay their time.
MIN_DISTILLED_ROWS, MIN_DISTILLED_EPOCHS = 200, 20


def can_backtest(cv: object, raw: FitData) -> bool:
    """``cv=None`` asks for nothing to be held out, unless the time is declared as well."""
    timeline = raw.timeline
    if timeline is None or not timeline.allows_backtest:
        return False
    y, groups = raw.data.y[timeline.past], raw.groups
    has_groups_to_split = groups is None or np.ptp(groups[timeline.past]) > 0
    is_wanted = timeline.is_declared or cv is not None
    return bool(is_wanted and has_groups_to_split and (y != y[0]).any())


def choose_packs(spec: Spec, raw: FitData) -> tuple[list[Networks], Folds, str]:
    """Return the packs of a model that is no ensemble, their folds, and the reason for them."""
    is_dated = can_backtest(spec.cv, raw)
    if reason := _reason_for_one_pack(spec):
        count = 1 if spec.effort == "low" else spec.architecture.defaults.n_members
        return [single_pack(spec, count)], replace(spec.folds, n_holdouts=count), reason

    count, recipes = _mix_for(spec, raw, is_dated)
    reason = f"the mix for {raw.n_rows:,} rows of {len(raw.data.table.columns):,} columns"
    reason += ", with a time" * is_dated
    if _is_hurried(spec) or spec.is_constrained:  # A constrained step is not compiled.
        count, hurry = min(count, MIN_MEMBERS), f"time_limit is under {UNHURRIED_SECONDS}"
        reason += f"; small, as {hurry if _is_hurried(spec) else 'monotonic_cst slows training'}"
    # Few holdouts serve all the members, so each must be small.
    min_folds = max(2 * count * (spec.n_members == "auto"), spec.folds.min_folds)
    packs = [
        recipe.pack(spec.architecture, spec.automatic or ()).with_members(count)
        for recipe in recipes
    ]
    return packs, Folds(count, min_folds), reason


def _mix_for(spec: Spec, raw: FitData, is_dated: bool) -> tuple[int, list[Recipe]]:
    """Return the number of members in each pack, and the packs' recipes."""
    portfolio, effort = spec.portfolio, spec.portfolio.efforts[spec.effort]
    n_rows, n_columns = raw.n_rows, len(raw.data.table.columns)
    size = n_rows * max(1, n_columns / USUAL_COLUMNS)
    count = effort.mix_for(size)[0]  # Many columns cost members, but earn no deep packs.
    recipes = effort.mix_for(size if n_rows > SMALL_ROWS else n_rows)[1]
    if is_dated and len(recipes) > 1:
        deep = [r for r in recipes if r.is_deep and n_rows > SMALL_ROWS]
        recipes = [*deep, *portfolio.dated_mix[: len(recipes) - len(deep)]]
    if n_columns > WIDE_COLUMNS:  # Its first pack is of the usual size if there are rows for that.
        first, n_packs = recipes[0], len(recipes)
        if n_rows < ROWS_PER_COLUMN * n_columns:
            first = (effort.mix_for(0)[1] if 2 * n_rows >= n_columns else portfolio.wide_mix)[0]
            n_packs = n_packs if n_packs == 1 else max(n_packs, MIN_WIDE_PACKS)
        recipes = [first, *portfolio.wide_mix[1:n_packs]]
    recipes = [r for r in recipes if r.rows != "distilled" or _can_distil(spec, raw)]
    # Only a fold that every pack holds out can show that the shallow ones deserve little weight.
    is_compared = raw.holdout is not None or (spec.n_members == "auto" and isinstance(spec.cv, str))
    if recipes[0].is_deep and not is_compared:
        recipes = [recipe for recipe in recipes if recipe.is_deep]
    return count, [scaled(recipe, effort, n_rows) for recipe in recipes]


def share_members(spec: Spec, packs: Sequence[Networks], count: int) -> list[Networks]:
    """Share ``count`` members among the packs, where ``n_members`` or ``cv`` has set it."""
    if count == sum(pack.n_members for pack in packs):
        return list(packs)
    n_packs = min(len(packs), count // MIN_MEMBERS)
    if n_packs <= 1:
        first = packs[0]  # The usual pack would be too costly for low, or too weak for many rows.
        stays = first.is_scaled and (spec.effort == "low" or first.architecture.optimizer == "muon")
        return [first.with_members(count) if stays else single_pack(spec, count)]
    return [
        pack.with_members(len(range(i, count, n_packs))) for i, pack in enumerate(packs[:n_packs])
    ]


def single_pack(spec: Spec, count: int) -> Networks:
    architecture = replace(spec.architecture, members=first_members(count))
    return Networks("networks", architecture, n_neighbors=int(spec.n_neighbors))


def choose_candidates(spec: Spec, raw: FitData) -> tuple[list[Candidate], list[Candidate]]:
    """Return an ensemble's wanted candidates, and the spare ones for what a time limit leaves."""
    estimators, portfolio = spec.estimators or (), spec.portfolio
    names = [item for item in estimators if isinstance(item, str) and item in PORTFOLIO_NAMES]
    n_outputs, is_dated = _count_outputs(spec, raw), can_backtest(spec.cv, raw)
    has_trees = "auto" in names and n_outputs <= MAX_OUTPUTS
    distils = not (has_trees or is_dated) and _can_distil(spec, raw)  # It stands in for trees.

    def is_allowed(c: BuiltIn) -> bool:
        is_wanted = (distils or c.rows != "distilled") if isinstance(c, Networks) else has_trees
        is_wanted &= not (isinstance(c, ExtraTrees) and spec.task.objective.is_robust)  # Means.
        return bool(names and is_wanted and _follows_constraints(c, spec, n_outputs))

    usual = list(portfolio.usual)
    trees = [c for c in usual if not isinstance(c, Networks)]
    if spec.effort != "medium" or raw.n_rows > FEW_ROWS:
        count, recipes = _mix_for(replace(spec, cv="auto"), raw, is_dated)
        first, *others = (r.pack().with_members(2 * count) for r in recipes)
        usual = [first, *(c for one in trees for c in bounded(one, raw.n_rows, n_outputs)), *others]
    elif len(raw.data.table.columns) > WIDE_COLUMNS:
        usual = [*portfolio.wide, *trees]
    usual = list(filter(is_allowed, usual))
    if spec.time_limit:  # These give a fair model soonest, and a hurried network may give none.
        usual.sort(key=lambda candidate: candidate.name != "extra_trees")
    wanted: dict[str, Candidate] = {}
    for item in estimators:
        if not isinstance(item, str):
            wanted[item[0]] = ForeignEstimator(*item)
        elif item in PORTFOLIO_NAMES:
            wanted |= {candidate.name: candidate for candidate in usual}
        elif _follows_constraints(portfolio.by_name[item], spec, n_outputs):
            wanted[item] = portfolio.by_name[item]
        else:
            raise ValueError(f"{item!r} in estimators cannot follow monotonic_cst. Leave it out.")
    again = [replace(c, name=f"{c.name} #2") for c in usual if isinstance(c, Networks)]
    spare = [*filter(is_allowed, portfolio.further), *again] if spec.time_limit else []
    return list(wanted.values()), [c for c in spare if c.name not in wanted]


def _reason_for_one_pack(spec: Spec) -> str:
    """Return why the model is not a mix of unlike packs, or "" if it is."""
    if spec.automatic is None:
        return "one pack, as only TanhEmbedMLP… is a mix"
    if spec.n_neighbors:
        return "one pack, as each would store the rows of n_neighbors again"
    embedding = spec.architecture.embedding
    if (embedding.layers, embedding.init, spec.features.scaling) != ("LTLR", "grid", "quantile"):
        return "one pack, as the mix needs the default layers, init and scaling"
    return "one pack, whose members take the slopes in turn" * is_sequence(embedding.slope)


def _is_hurried(spec: Spec) -> bool:
    return spec.time_limit is not None and spec.time_limit < UNHURRIED_SECONDS


def _can_distil(spec: Spec, raw: FitData) -> bool:
    """The trees predict a mean, follow no constraint, and need the rows in memory.

    A regression on many rows gains too little from them for the time of its longer schedule.
    """
    return (
        spec.task.objective.loss in MEAN_LOSSES
        and not (raw.n_streamed or spec.is_constrained or _is_hurried(spec))
        and MIN_DISTILLED_ROWS <= raw.n_rows <= (MAX_ROWS if spec.task.has_classes else SMALL_ROWS)
        and resolve_auto(spec.max_epochs, MIN_DISTILLED_EPOCHS) >= MIN_DISTILLED_EPOCHS
        and _count_outputs(spec, raw) <= MAX_OUTPUTS
    )


def _count_outputs(spec: Spec, raw: FitData) -> int:
    y = raw.data.y
    if not (spec.task.has_classes and y.ndim == 1):
        return int(np.size(y[0]))
    return 1 if (n_classes := len(np.unique(y))) == 2 else n_classes


def _follows_constraints(candidate: BuiltIn, spec: Spec, n_outputs: int) -> bool:
    if not spec.is_constrained:
        return True
    if isinstance(candidate, Networks):
        return candidate.architecture.defaults.can_be_monotone and not candidate.n_neighbors
    return isinstance(candidate, Boosting) or n_outputs == 1
