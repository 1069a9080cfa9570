"""Candidates for derived features: the best on a sample's selection rows, or drawn at random."""

from collections.abc import Collection
from functools import cache
from itertools import combinations, product
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import NumberColumn
from sktabembed._features.derived.arithmetic import (
    OPERATIONS,
    Arithmetic,
    Deviation,
    calculate,
    level_means,
)
from sktabembed._features.derived.combinations import Combinations, is_whole
from sktabembed._features.derived.residuals import Proposal, Residuals, count_bins
from sktabembed._features.steps import FeatureStep, TypedTable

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
