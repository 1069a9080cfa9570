"""Put each rare outcome on both sides of a split.

An outcome is a class or, for other targets, a value other than the column's median, such as a rare
label or a count above zero. A holdout without one favours epochs that never predict it.
"""

from dataclasses import dataclass

import numpy as np

from sktabembed._data.data import Data

# A split is repaired only if it lacks at most FEW_OUTCOMES outcomes, or FEW_SHARE times its number
# of validation rows. With more, the target has a long tail, whose rows would crowd the holdout.
FEW_OUTCOMES, FEW_SHARE = 3, 0.05


@dataclass(frozen=True)
class Outcome:
    rows: np.ndarray
    units: np.ndarray
    """What can be moved across a split: these rows' groups, or else the rows themselves."""
    share: float
    """Its share of the total row weight, including the streamed rows outside the sample."""


class Outcomes:
    """The outcomes of the ``usable`` rows. All row positions here refer to those rows."""

    def __init__(
        self, data: Data, usable: np.ndarray, strata: np.ndarray | None, groups: np.ndarray | None
    ) -> None:
        self.weights, self.groups = data.given_weights[usable], groups
        if strata is None:
            columns = data.y[usable].reshape(len(usable), -1).T
            parts = [
                np.flatnonzero(c != np.quantile(1.0 * c, 0.5, method="lower")) for c in columns
            ]
        else:
            parts = np.split(np.argsort(strata, kind="stable"), np.bincount(strata).cumsum()[:-1])
        parts, total = [rows for rows in parts if rows.size], self.weights.sum()
        shares = [self.weights[rows].sum() / total for rows in parts]
        if (totals := data.whole.class_totals) is not None:
            labels = data.y[usable[[rows[0] for rows in parts]]]
            shares = list((totals / totals.sum()).reindex(labels))
        self.all = [
            Outcome(rows, rows if groups is None else np.unique(groups[rows]), share)
            for rows, share in zip(parts, shares, strict=True)
        ]
        n_splittable = sum(outcome.units.size > 1 for outcome in self.all)
        # One class alone cannot tell a good epoch from one that never predicts the others.
        self.can_be_held_out = n_splittable >= min(len(parts), 1 if strata is None else 2)

    def repair(self, held: np.ndarray, member: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the repaired validation mask ``held``, and factors on its rows' weights.

        The factors scale an added outcome down to its true share, or it would seem common.
        """
        few, factors = max(FEW_OUTCOMES, FEW_SHARE * held.sum()), None
        lacking = [o for o in self.all if o.units.size > 1 and not held[o.rows].any()]
        if 0 < len(lacking) <= few:
            factors, total = np.where(held, 1.0, 0.0), self.weights[held].sum()
            for outcome in lacking:
                rows = self._rows_of(outcome.units[member % outcome.units.size])
                weight = self.weights[np.intersect1d(rows, outcome.rows)].sum()
                factors[rows] = min(1, outcome.share * total / weight)
        repaired = held.copy() if factors is None else factors > 0
        untrained = [outcome for outcome in self.all if repaired[outcome.rows].all()]
        if len(untrained) <= few:
            for outcome in untrained:
                repaired[self._rows_of(outcome.units[(member + 1) % outcome.units.size])] = False
        if repaired.all() or not repaired.any():
            return held, None
        return repaired, None if factors is None else factors[repaired].astype(np.float32)

    def _rows_of(self, unit: int) -> np.ndarray:
        return np.array([unit]) if self.groups is None else np.flatnonzero(self.groups == unit)
