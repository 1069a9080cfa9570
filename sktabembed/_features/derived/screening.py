"""Propose derived features on half of a sample, and keep those that help on the other half."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from itertools import combinations, islice, product
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._columns.periods import NumberedDate
from sktabembed._columns.profiles import DAY
from sktabembed._features.derived.residuals import Proposal, Residuals, count_bins
from sktabembed._features.derived.steps import (
    MAX_STATISTICS,
    OPERATIONS,
    Arithmetic,
    Combinations,
    Deviation,
    calculate,
    is_whole,
    level_means,
    rounded,
)
from sktabembed._features.level_statistics import MAX_ONE_HOT, LevelSums, ValueLevels
from sktabembed._features.steps import FeatureStep, Supervision, TypedTable
from sktabembed._parameters import check_choice, is_sequence

# All formulas get a rough score, on a few rows and in chunks, and the best are shortlisted.
MAX_ROUGH_ROWS, CHUNK_VALUES, N_SHORTLISTED = 4000, 1 << 17, 48
# A difference is tried only if the two spreads are within this ratio. Else one column dominates.
MAX_SPREAD_RATIO = 30
# The N_GROWN best pairs take more columns, up to MAX_CROSSED, while each adds MIN_GROWTH in score.
N_GROWN, MAX_CROSSED, MIN_GROWTH = 6, 4, 0.3
# A cross needs this many times more combinations than any of its columns has levels.
MIN_REFINEMENT = 1.1
# How many features are drawn at random, from how many columns, and a crossed number's most values.
N_FORMULAS, N_CROSSES, N_DEVIATIONS, N_COLUMNS, MAX_CROSSED_VALUES = 80, 30, 15, 40, 100

Columns = dict[int, np.ndarray]
DERIVED = Arithmetic | Combinations | Deviation
OPERATORS = {"ratios": "/", "differences": "-", "products": "*"}
KINDS = (*OPERATORS, "deviations", "counts", "crosses", "codes")
READABLE = NumberColumn | DurationColumn | DateColumn | CategoryColumn

# With fewer rows nothing is derived. A longer table is sampled.
MIN_ROWS, SCREENED_ROWS = 300, 24_000
# The most values in the sample, and the most computed for arithmetic candidates.
MAX_VALUES, MAX_COMPUTED = 6_000_000, 16_000_000
# How many of the most promising columns are screened, crossed, and used for deviations.
MAX_COLUMNS, MAX_CROSSED_COLUMNS, MAX_GROUPED_COLUMNS = 64, 24, 6
# Below this time limit the bounds shrink. No clock is read, so the result is reproducible.
FULL_SECONDS = 20.0
# Integer columns with up to this many values are crossed like categories. Others may be codes.
FEW_VALUES = 16
TREE_BINS = 32
# The most kept of each: codes, counts, crosses, and the other kinds together.
MAX_KEPT, MAX_FAILURES = 12, 4
# A candidate is dropped below this score, or below this share of the score that would confirm it.
MIN_SCORE, MIN_SCORE_SHARE = 2.0, 0.4
# On a large table, a cross takes another column only if that adds this share to its score.
MIN_CROSS_GROWTH = 0.05
# Fractions are rounded to the fewest decimals that keep this share of their values apart.
MAX_DECIMALS, DISTINCT_SHARE = 6, 0.99
# One with a smooth effect is a level too only if the table has rows for this many levels. With
# fewer, its mean targets are so noisy that they keep a network from learning that effect.
SMOOTH_LEVELS = 256
# Whole numbers are identifiers, which get no arithmetic, if the mean targets of neighbouring
# values are less correlated than this.
MIN_SMOOTHNESS = 0.5


def to_bins(values: np.ndarray, n_bins: int | None = None) -> np.ndarray:
    """Return quantile bin indices. A very frequent value gets one bin, as do missing values."""
    n_bins = n_bins or count_bins(len(values) // 2)
    distinct, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    sizes = counts.clip(max=len(values) // n_bins)
    bins = (sizes.cumsum() - sizes) * n_bins // sizes.sum()
    starts = (np.diff(bins, prepend=0) > 0) | (sizes < counts) | np.isnan(distinct)
    return np.asarray((starts.cumsum() - starts[0])[inverse])


def to_levels(values: np.ndarray) -> np.ndarray:
    return np.asarray(pd.factorize(values, use_na_sentinel=False)[0])


def arithmetic(
    numbers: Columns, dates: Columns, operators: list[str], residuals: Residuals, budget: int
) -> list[Proposal]:
    """Propose arithmetic on pairs of columns, in order, computing at most ``budget`` values."""
    n_rows = min(residuals.n_choosing, MAX_ROUGH_ROWS)
    columns = numbers | dates
    spreads = {j: _spread(values[:n_rows]) for j, values in columns.items()}
    zeros = {j: np.count_nonzero(values[:n_rows] <= 0) for j, values in numbers.items()}
    steps = [Arithmetic("-", b, a) for a, b in combinations(sorted(dates), 2) if "-" in operators]
    order = list(numbers)
    for a, b in (sorted((a, b)) for i, b in enumerate(order) for a in order[:i]):
        is_alike = max(spreads[a], spreads[b]) / MAX_SPREAD_RATIO <= min(spreads[a], spreads[b])
        for operator in operators:
            if operator == "/" and zeros[a] < zeros[b]:
                steps.append(Arithmetic(operator, b, a))
            elif operator != "-" or is_alike:
                steps.append(Arithmetic(operator, a, b))
    steps = steps[: budget // n_rows]

    def values(step: Arithmetic, rows: slice) -> np.ndarray:
        return calculate(step.operator, columns[step.left][rows], columns[step.right][rows])

    scores, size = [], CHUNK_VALUES // n_rows
    for start in range(0, len(steps), size):
        chunk = np.array([values(step, slice(n_rows)) for step in steps[start : start + size]])
        chunk[np.isnan(chunk)] = np.inf  # NumPy sorts several times faster without NaN.
        scores += residuals.rough_scores(chunk).tolist()
    best = [steps[i] for i in np.argsort(np.negative(scores), kind="stable")[:N_SHORTLISTED]]
    shortlist = ((step, values(step, slice(None))) for step in best)
    return [Proposal(step, to_bins(v)) for step, v in shortlist if np.isfinite(v).any()]


def deviations(numbers: Columns, categories: Columns, weights: np.ndarray) -> list[Proposal]:
    """Propose each number less its mean in each category's levels."""
    candidates = []
    for (i, values), (j, codes) in product(numbers.items(), categories.items()):
        means = level_means(values, codes, weights, codes.max() + 1)
        candidates.append(Proposal(Deviation(i, j), to_bins(calculate("-", values, means[codes]))))
    return candidates


def crosses(
    levels: Columns, encoded: set[int], residuals: Residuals, min_share: float
) -> list[Proposal]:
    """Propose crosses: score all pairs, then extend the best ones while their score improves.

    The predictions already use the target statistics of the ``encoded`` columns. A further column
    must also raise the score by ``min_share`` of it.
    """
    sizes = {j: codes[: residuals.n_choosing].max() for j, codes in levels.items()}

    def candidate(cross: tuple[int, ...], rows: slice) -> Proposal:
        bins = levels[cross[0]][rows]
        for j in cross[1:]:
            bins = to_levels(bins * len(levels[j]) + levels[j][rows])
        return Proposal(Combinations(list(cross)), bins, not encoded.isdisjoint(cross))

    @cache
    def score(cross: tuple[int, ...]) -> float:
        proposal = candidate(cross, slice(residuals.n_choosing))
        is_new = proposal.bins.max() > MIN_REFINEMENT * max(sizes[j] for j in cross)
        return residuals.score(proposal) if is_new else -np.inf

    pairs = sorted(combinations(sorted(levels), 2), key=score, reverse=True)
    found: list[tuple[int, ...]] = [*pairs]
    for pair in pairs[:N_GROWN]:
        cross: tuple[int, ...] = pair
        while len(cross) < min(MAX_CROSSED, len(levels)):
            best = max((tuple(sorted((*cross, j))) for j in levels if j not in cross), key=score)
            if score(best) < score(cross) + max(MIN_GROWTH, min_share * score(cross)):
                break
            found.append(cross := best)
    ranked = sorted(dict.fromkeys(found), key=score, reverse=True)
    shortlist = [candidate(cross, slice(None)) for cross in ranked[:N_SHORTLISTED]]
    # Columns that determine each other give the same bins under several names.
    return list({c.bins.tobytes(): c for c in reversed(shortlist)}.values())


def unscreened_steps(
    table: TypedTable, rng: np.random.Generator, barred: Collection[int], known: list[FeatureStep]
) -> list[FeatureStep]:
    """Draw many unfitted steps at random, for trees, which choose among them as they grow.

    They use no ``barred`` column, and repeat no ``known`` step.
    """

    def draw(items: list[Any], count: int) -> list[Any]:
        return [items[i] for i in rng.permutation(len(items))[:count]]

    columns, kinds = table.columns, NumberColumn | CategoryColumn
    usable = [j for j, c in enumerate(columns) if j not in barred and isinstance(c, kinds)]
    distinct = {j: np.unique(table[j][~np.isnan(table[j])]) for j in draw(usable, N_COLUMNS)}
    categories = [j for j in distinct if isinstance(columns[j], CategoryColumn)]
    numbers = [j for j, values in distinct.items() if j not in categories and values.size > 2]
    few = (j for j, v in distinct.items() if v.size <= MAX_CROSSED_VALUES and is_whole(v).all())
    levels = sorted({*categories, *few})
    pairs = product(OPERATIONS, combinations(numbers, 2))
    drawn: list[FeatureStep] = [
        Arithmetic(operator, a, b)
        for operator, (a, b) in draw(list(pairs), N_FORMULAS)
        if np.isfinite(calculate(operator, table[a], table[b])).any()
    ]
    for size in (2, 3):
        crossed = draw(list(combinations(levels, size)), N_CROSSES // 2)
        drawn += [Combinations(list(cross)) for cross in crossed]
    drawn += [Deviation(*pair) for pair in draw(list(product(numbers, categories)), N_DEVIATIONS)]
    repeats = {step.features(columns)[0] for step in known if isinstance(step, DERIVED)}
    return [step for step in drawn if step.features(columns)[0] not in repeats]


def _spread(values: np.ndarray) -> float:
    """Return the interquartile range of the distinct values, which suits mostly zero columns."""
    distinct = np.unique(values[~np.isnan(values)]).tolist() or [0.0]
    return float(distinct[len(distinct) * 3 // 4] - distinct[len(distinct) // 4])


def check_kinds(derived_features: Any) -> tuple[str, ...]:
    """Return the kinds that the parameter ``derived_features`` stands for."""
    if not is_sequence(derived_features):
        rule = f"a list from {list(KINDS)}"
        check_choice("derived_features", derived_features, ["auto", None], rule)
        return KINDS if derived_features else ()
    for kind in derived_features:
        check_choice("Each of derived_features", kind, KINDS)
    return tuple(derived_features)


def derive_steps(
    table: TypedTable,
    target: Supervision,
    kinds: Collection[str],
    rng: np.random.Generator,
    *,
    groups: np.ndarray | None = None,
    time_limit: float | None = None,
    barred: Collection[int] = (),
    max_rows: int = SCREENED_ROWS,
    max_levels: int = 0,
) -> list[FeatureStep]:
    """Return the unfitted steps whose derived features improve the predictions.

    The lower folds select and the higher ones confirm. No feature uses a ``barred`` column.
    A number or a date that proves to be a code is also a category, if it has up to ``max_levels``.
    """
    usable = [j for j, column in enumerate(table.columns) if isinstance(column, READABLE)]
    share = min(1, (time_limit or FULL_SECONDS) / FULL_SECONDS)
    affordable = SCREENED_ROWS * time_limit / FULL_SECONDS if time_limit else max_rows
    size = int(min(len(table), max_rows, affordable, share * MAX_VALUES / max(len(usable), 1)))
    if not kinds or not usable or size < MIN_ROWS:
        return []
    rows = rng.choice(len(table), size, replace=False)
    rows = rows[np.argsort(target.folds[rows], kind="stable")]
    folds = target.folds[rows].astype(np.int64)
    edges = np.bincount(folds).cumsum()
    n_choosing = int(edges[np.abs(edges - size / 2).argmin()])
    if min(n_choosing, size - n_choosing) < MIN_ROWS // 4:  # Nearly all the rows are one group.
        return []
    sample = Supervision(target.signal[rows, :MAX_STATISTICS], target.weights[rows], folds)
    residuals = Residuals(sample, n_choosing, None if groups is None else groups[rows])
    columns = {j: (table.columns[j], table[j][rows]) for j in usable}
    return Screening(columns, residuals, max_levels).run(kinds, int(share * MAX_COMPUTED), barred)


class Screening:
    """Screens derived features on the best of the ``columns``, each a role and sampled values."""

    def __init__(
        self, columns: dict[int, tuple[Any, np.ndarray]], residuals: Residuals, max_levels: int
    ) -> None:
        self.target, self.residuals, self.max_levels = residuals.target, residuals, max_levels
        self.is_large = max_levels > MAX_ONE_HOT
        """Whether there are rows enough for fractions and dates to be levels too."""
        self.numbers: Columns = {}
        self.dates: Columns = {}
        self.categories: Columns = {}
        self.levels: Columns = {}
        """The categories, and the numbers and dates that repeat, as indices."""
        self.scales: dict[int, float] = {}
        """For ``Combinations.scales``."""
        self.bins: Columns = {}
        self.promise = {}
        """Each column's score by itself."""
        for j, (column, values) in columns.items():
            cut = to_levels if isinstance(column, CategoryColumn) else to_bins
            self.promise[j] = residuals.score(Proposal(None, cut(values[: residuals.n_choosing])))
        for j in sorted(columns, key=self.promise.__getitem__, reverse=True)[:MAX_COLUMNS]:
            self._add(j, *columns[j])

    def run(
        self, kinds: Collection[str], budget: int, barred: Collection[int]
    ) -> list[FeatureStep]:
        residuals, kept, inputs = self.residuals, [], self._linear_inputs()
        # Barred columns still explain the target, so that no candidate is kept as their proxy.
        for part, j in product((self.numbers, self.dates, self.levels), barred):
            part.pop(j, None)
        operators = [operator for kind, operator in OPERATORS.items() if kind in kinds]
        many = (j for j, values in self.levels.items() if values.max() >= FEW_VALUES)
        codes = [j for j in many if j not in self.categories]
        residuals.fit_baseline(np.column_stack(list(self.bins.values())), inputs)
        if "codes" in kinds:
            kept += self._keep_codes(codes)
        proven = {step.columns[0] for step in kept if isinstance(step, Combinations)}
        whole = [j for j in codes if j in self.numbers and j not in self.scales and self.max_levels]
        for j in (identifiers := set(filter(self._is_identifier, whole))):
            del self.numbers[j]
        # If one integer column proved to be a code, cross the others that look like codes too.
        # Not dates: no later row would find its combination.
        crossed = (
            j
            for j in self.levels
            if j not in self.dates and (j not in codes or proven or identifiers)
        )
        levels = {j: self.levels[j] for j in crossed}
        found = arithmetic(self.numbers, self.dates, operators, residuals, budget)
        if "deviations" in kinds:
            first = (_first(part, MAX_GROUPED_COLUMNS) for part in (self.numbers, self.categories))
            found += deviations(next(first), next(first), self.target.weights)
        kept += self._keep(found, self.bins, of_levels=False)
        wide = [j for j, values in self.categories.items() if values.max() >= MAX_ONE_HOT]
        if "counts" in kinds:  # A count is kept, unconfirmed, if its category tells of the target.
            telling = [j for j in wide if self.promise[j] > MIN_SCORE]
            kept += [Combinations([j], uses_target=False) for j in telling[:MAX_KEPT]]
        if "crosses" in kinds:
            levels = _first(levels, MAX_CROSSED_COLUMNS)
            found = crosses(levels, {*wide, *proven}, residuals, MIN_CROSS_GROWTH * self.is_large)
            kept += self._keep(found, levels)
        for step in kept:
            if isinstance(step, Combinations):
                step.scales = {j: self.scales[j] for j in step.columns if j in self.scales}
        return kept

    def _keep_codes(self, codes: list[int]) -> list[FeatureStep]:
        """Return the steps for the numbers and dates whose exact values tell of the target."""
        few = [j for j in codes if self.is_large and self.levels[j].max() < self.max_levels]
        found = (
            Proposal(ValueLevels(j, DAY if j in self.dates else 1.0), self.levels[j])
            for j in few
            if j not in self.scales
        )
        needed = self.residuals.needed_score(of_levels=False)
        confirmed = [one.step for one in found if one.step and self.residuals.confirms(one, needed)]
        means = [Proposal(Combinations([j]), self.levels[j]) for j in codes if j in self.numbers]
        return confirmed[:MAX_KEPT] + self._keep(means, codes)

    def _is_identifier(self, j: int, least: float = 2) -> bool:
        """Whether its values explain ``least`` times what chance does, and their order little."""
        _, levels, counts = np.unique(self.numbers[j], return_inverse=True, return_counts=True)
        ranks = rankdata(self.target.signal[:, 0])
        effects = np.bincount(levels, ranks - ranks.mean()) / np.sqrt(counts)
        explained = effects @ effects - (by_chance := len(effects) * ranks.var())
        return bool(explained > max(least * by_chance, effects[1:] @ effects[:-1] / MIN_SMOOTHNESS))

    def _add(self, j: int, column: Any, values: np.ndarray) -> None:
        if isinstance(column, CategoryColumn):
            self.categories[j] = self.levels[j] = to_levels(values)
            self.bins[j] = to_bins(self._level_effects(self.levels[j]), TREE_BINS)
            return
        values = values.astype(np.float64)
        self.bins[j], levels = to_bins(values, TREE_BINS), to_levels(values)
        known = values[~np.isnan(values)]
        is_date = isinstance(column, DateColumn | NumberedDate)
        if (distinct := np.unique(known)).size > 2:
            (self.dates if is_date else self.numbers)[j] = values
        if is_date and self.is_large and j in self.dates:
            self.levels[j] = to_levels(values // DAY)
        if is_date or not isinstance(column, NumberColumn) or levels.max() >= len(levels) / 2:
            return
        if is_whole(known).all():
            self.levels[j] = levels
        elif self.is_large and (scale := _decimal_scale(distinct)):
            is_rough = j in self.numbers and self._is_identifier(j, least=0.5)
            if is_rough or self.max_levels > SMOOTH_LEVELS:
                self.levels[j], self.scales[j] = to_levels(rounded(values, scale)), scale

    def _level_effects(self, levels: np.ndarray) -> np.ndarray:
        """Encode a category for the trees by its mean target, out of fold if it has many levels."""
        target, sums = self.target, LevelSums(1)
        sums.add(levels.max() + 1, levels, replace(target, signal=target.signal[:, :1]))
        if levels.max() >= MAX_ONE_HOT:
            return sums.out_of_fold(levels, target.folds)[:, 0]
        return sums.statistics()[levels, 0]

    def _linear_inputs(self) -> np.ndarray:
        """Return standardised columns for a linear fit, whose effects a network learns anyway."""
        inputs = [bins / (bins.max() or 1) for bins in self.bins.values()]
        for values in (self.numbers | self.dates).values():
            scaled = values / np.nanmax(np.abs(values))
            inputs.append(np.nan_to_num(scaled, nan=np.nanmean(scaled)))
        centred = np.column_stack(inputs) - np.mean(inputs, axis=1)
        return np.asarray(centred / centred.std(0).clip(min=1e-12))

    def _keep(
        self, found: list[Proposal], rivals: Collection[int], *, of_levels: bool = True
    ) -> list[FeatureStep]:
        """Select greedily among the candidates and the ``rivals``, which are original columns."""
        found = found + [Proposal(None, self.categories.get(j, self.bins[j])) for j in rivals]
        residuals, n_failures = self.residuals, 0
        kept: list[FeatureStep] = []
        scores = {candidate: residuals.score(candidate) for candidate in found}
        while len(kept) < MAX_KEPT and n_failures < MAX_FAILURES:
            needed = residuals.needed_score(of_levels and self.is_large)
            lowest = max(MIN_SCORE, MIN_SCORE_SHARE * needed)
            if not (scores := {c: score for c, score in scores.items() if score > lowest}):
                break
            best = max(scores, key=scores.__getitem__)
            del scores[best]
            if best.step is not None:
                if not residuals.confirms(best, needed):
                    n_failures += 1
                    continue
                kept.append(best.step)
            residuals.absorb(best)
            scores = {candidate: residuals.score(candidate) for candidate in scores}
        return kept


def _decimal_scale(distinct: np.ndarray) -> float | None:
    """Return the least power of ten by which rounding keeps the values apart, if there is one."""
    scales = (10.0**decimals for decimals in range(MAX_DECIMALS + 1))
    least = DISTINCT_SHARE * len(distinct)
    return next((s for s in scales if np.unique(rounded(distinct, s)).size >= least), None)


def _first(columns: Columns, count: int) -> Columns:
    return dict(islice(columns.items(), count))
