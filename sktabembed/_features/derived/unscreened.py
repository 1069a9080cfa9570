"""Many derived features drawn at random, for trees, which choose among them as they grow."""

from collections.abc import Collection
from itertools import combinations, product
from typing import Any

import numpy as np

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import NumberColumn
from sktabembed._features.derived.arithmetic import OPERATIONS, Arithmetic, calculate
from sktabembed._features.derived.combinations import Combinations, is_whole
from sktabembed._features.derived.deviations import Deviation
from sktabembed._features.steps import FeatureStep, TypedTable

N_FORMULAS, N_CROSSES, N_DEVIATIONS = 80, 30, 15
# They are made of this many columns at most. Whole numbers with few values are crossed too.
MAX_COLUMNS, MAX_CROSSED_VALUES = 40, 100


def unscreened_steps(
    table: TypedTable, rng: np.random.Generator, barred: Collection[int], known: list[FeatureStep]
) -> list[FeatureStep]:
    """Return unfitted steps that use no ``barred`` column, and repeat no ``known`` step."""

    def draw(items: list[Any], count: int) -> list[Any]:
        return [items[i] for i in rng.permutation(len(items))[:count]]

    columns = {j: own for j, own in enumerate(table.columns) if j not in barred}
    usable = [j for j, own in columns.items() if isinstance(own, NumberColumn | CategoryColumn)]
    distinct = {j: np.unique(table[j][~np.isnan(table[j])]) for j in draw(usable, MAX_COLUMNS)}
    categories = [j for j in distinct if isinstance(columns[j], CategoryColumn)]
    numbers = [j for j, own in distinct.items() if j not in categories and own.size > 2]
    levels = sorted(
        j
        for j, own in distinct.items()
        if j in categories or (own.size <= MAX_CROSSED_VALUES and is_whole(own).all())
    )
    pairs = product(OPERATIONS, combinations(numbers, 2))
    formulas = draw([(op, a, b) for op, (a, b) in pairs], N_FORMULAS)
    crosses = [draw(list(combinations(levels, size)), N_CROSSES // 2) for size in (2, 3)]
    drawn = [
        *(Arithmetic(op, a, b) for op, a, b in formulas if _is_usable(op, table[a], table[b])),
        *(Combinations(list(cross)) for own in crosses for cross in own),
        *(Deviation(*pair) for pair in draw(list(product(numbers, categories)), N_DEVIATIONS)),
    ]
    derived = (step for step in known if isinstance(step, Arithmetic | Combinations | Deviation))
    repeats = {step.features(table.columns)[0] for step in derived}
    return [step for step in drawn if step.features(table.columns)[0] not in repeats]


def _is_usable(operator: str, left: np.ndarray, right: np.ndarray) -> bool:
    return bool(np.isfinite(calculate(operator, left, right)).any())
