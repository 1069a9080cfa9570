"""Put each rare outcome on both sides of a split.

An outcome is a class or, for other targets, being unlike a column's median: a label of a multilabel
matrix, or a count above zero. A holdout that lacks one rewards the epoch that rules it out.
"""

from dataclasses import dataclass

import numpy as np

from sktabembed._data.data import Data

# A split is mended if it lacks this many outcomes, or as many as this share of its held-out rows.
# With more, the target has a long tail, whose rows would crowd the holdout.
FEW_OUTCOMES, FEW_SHARE = 3, 0.05


@dataclass(frozen=True)
class Outcome:
    rows: np.ndarray
    units: np.ndarray
    """What can be moved across a split: these rows' groups, or else the rows themselves."""
    share: float
    """Of the weight of all the rows, those beyond a stream's sample too."""


class Outcomes:
    """The outcomes of the ``usable`` rows, which are all that its methods count and number."""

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

    def mend(self, held: np.ndarray, member: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the mask ``held`` with what it lacks, and factors on the held rows' weights.

        The factors bring a borrowed outcome down to its true share, or it would seem common.
        """
        few, factors = max(FEW_OUTCOMES, FEW_SHARE * held.sum()), None
        lacking = [o for o in self.all if o.units.size > 1 and not held[o.rows].any()]
        if 0 < len(lacking) <= few:
            factors, total = np.where(held, 1.0, 0.0), self.weights[held].sum()
            for outcome in lacking:
                rows = self._rows_of(outcome.units[member % outcome.units.size])
                weight = self.weights[np.intersect1d(rows, outcome.rows)].sum()
                factors[rows] = min(1, outcome.share * total / weight)
        mended = held.copy() if factors is None else factors > 0
        untrained = [outcome for outcome in self.all if mended[outcome.rows].all()]
        if len(untrained) <= few:
            for outcome in untrained:
                mended[self._rows_of(outcome.units[(member + 1) % outcome.units.size])] = False
        if mended.all() or not mended.any():
            return held, None
        return mended, None if factors is None else factors[mended].astype(np.float32)

    def _rows_of(self, unit: int) -> np.ndarray:
        return np.array([unit]) if self.groups is None else np.flatnonzero(self.groups == unit)
