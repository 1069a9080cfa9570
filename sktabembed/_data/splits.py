"""Decide which rows each member trains on, and which it holds out."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from sktabembed._data.data import Data
from sktabembed._data.reading import FitData, warn_of_one_class
from sktabembed._parameters import check_integer, refuse
from sktabembed._targets.reading import effective_rows
from sktabembed._targets.transforms import ClassTransform
from sktabembed._warnings import warn

MIN_FOLDS, MAX_FOLDS = 5, 12
# The rows in an automatic fold, for regression and for classification, where a row says less.
FOLD_VALUES, FOLD_LABELS = 60, 150
MAX_HELD_OUT = 10_000
# The fewest rows for an automatic holdout. Below this, training needs every row.
MIN_ROWS = 25
MAX_MEMBERS = 10_000
# A split is repaired only if it lacks at most FEW_OUTCOMES outcomes, or FEW_SHARE times its number
# of validation rows. With more, the target has a long tail, whose rows would crowd the holdout.
FEW_OUTCOMES, FEW_SHARE = 3, 0.05
# Equal rows are a coincidence, not copies, if this share of them differ in their targets.
MIN_MIXED_SHARE = 0.1
# They are also a coincidence if independent columns would give this many such rows.
MIN_EXPECTED_ROWS = 0.05


@dataclass(frozen=True)
class Split:
    train: np.ndarray
    held: np.ndarray
    held_factors: np.ndarray | None = None
    """Factors on the validation rows' weights, if rows were added for a rare class."""
    view: int = 0
    """Which of the ``Views`` holds the target statistics of its training rows."""


def check_cv(cv: Any) -> None:
    if isinstance(cv, Integral | str) or cv is None:
        check_integer("cv", cv, 2, also=["auto", None])
    elif not hasattr(cv, "split") and not np.iterable(cv):
        rule = "a splitter, a list of (train, holdout) index pairs, a number of folds"
        refuse("cv", cv, rule, ["auto", None])


def check_member_count(count: int, parameter: str) -> None:
    if count > MAX_MEMBERS:
        raise ValueError(
            f"{parameter} asks for {count:,} members, and the limit is {MAX_MEMBERS:,}. Set "
            "n_members to a small number, such as 10."
        )


def split_members(
    cv: Any,
    fit_data: FitData,
    rng: np.random.Generator,
    *,
    stratify: bool,
    n_members: int | None,
    default_members: int,
    default_holdouts: int | None = None,
    min_folds: int = MIN_FOLDS,
) -> list[Split]:
    """Return one split for each member. Rows of zero weight are on neither side.

    ``stratify`` says that ``y`` holds class labels. Where ``cv`` and ``n_members`` are both
    automatic, the members take turns among ``default_holdouts`` folds, if that is set.
    """
    rows, groups, stratify = fit_data.data, fit_data.groups, stratify and fit_data.data.y.ndim == 1
    cv = cv if fit_data.holdout is None else None
    if n_members is None and type(cv).__module__.startswith("sklearn."):
        check_member_count(cv.get_n_splits(rows.X, rows.y, groups), "cv")
    elif n_members is None and isinstance(cv, Integral):
        check_member_count(int(cv), "cv")
    usable = positions(len(rows.weights))[rows.weights > 0]
    if cv is None or (isinstance(cv, str) and usable.size < MIN_ROWS):
        count, splits = n_members or default_members, [Split(usable, usable[:0])]
    elif isinstance(cv, str):
        count = n_members or default_members
        # Unequal weights make a mean noisier, so a fold needs more rows.
        n_effective = round(effective_rows(rows.sample_weights[usable]))
        n_folds = min(n_effective // (FOLD_LABELS if stratify else FOLD_VALUES), MAX_FOLDS)
        n_holdouts = n_members or default_holdouts or count
        n_folds = max(n_folds, min_folds, n_holdouts, usable.size // MAX_HELD_OUT)
        splits = _fold_splits(fit_data, stratify, usable, n_folds, n_holdouts, rng)
    elif isinstance(cv, Integral):
        count = n_members or int(cv)
        splits = _fold_splits(fit_data, stratify, usable, int(cv), count, rng)
    else:
        pairs = cv.split(rows.X, rows.y, groups) if hasattr(cv, "split") else cv
        if isinstance(cv, TimeSeriesSplit):  # Earlier splits would only train on less of the past.
            n_members, pairs = n_members or cv.n_splits, deque(pairs, maxlen=1)
        splits = [_checked_split(pair, rows.weights) for pair in islice(pairs, n_members)]
        if not splits:
            raise ValueError("cv gave no splits. A generator is spent after one fit: pass a list.")
        count = n_members or len(splits)
        if stratify:
            warn_of_one_class((rows.y[split.held] for split in splits), "The holdout of cv")
    repeats = (splits[member % len(splits)] for member in range(len(splits), count))
    return splits[:count] + [replace(split, train=split.train.copy()) for split in repeats]


def positions(n_rows: int) -> np.ndarray:
    return np.arange(n_rows, dtype=np.int32 if n_rows < 2**31 else np.int64)


def assign_folds(
    n_folds: int, rng: np.random.Generator, strata: np.ndarray, groups: np.ndarray | None
) -> np.ndarray:
    """Give each row a fold at random, keeping groups whole or else spreading each stratum."""
    if groups is not None:
        _, members = np.unique(groups, return_inverse=True)
        return (rng.permutation(members.max() + 1) % n_folds)[members]
    order = np.lexsort([rng.random(len(strata)), strata])
    folds = np.empty(len(strata), dtype=np.int32)
    folds[order] = positions(len(strata)) % n_folds
    return folds


def out_of_fold_mean(
    n_rows: int,
    holdouts: Sequence[np.ndarray],
    predictions: Sequence[np.ndarray],
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Average, for each row, the predictions of the models that held it out; NaN if none did.

    Model ``i`` held out the rows ``holdouts[i]``, and has the weight ``weights[i]``.
    """
    # Add a tiny weight, so that a row held out only by zero-weight models still gets a prediction.
    weights = np.ones(len(holdouts)) if weights is None else weights + 1e-9
    totals, shares = np.zeros((n_rows, *predictions[0].shape[1:])), np.zeros(n_rows)
    for rows, predicted, weight in zip(holdouts, predictions, weights, strict=True):
        np.add.at(totals, rows, weight * predicted)
        np.add.at(shares, rows, weight)
    return (totals.T / np.where(shares > 0, shares, np.nan)).T


def _fold_splits(
    fit_data: FitData,
    stratify: bool,
    usable: np.ndarray,
    n_folds: int,
    count: int,
    rng: np.random.Generator,
) -> list[Split]:
    rows, groups = fit_data.data, None if fit_data.clusters is None else fit_data.clusters[usable]
    strata: np.ndarray = np.zeros(usable.size, dtype=np.int8)
    if stratify:
        classes, strata = np.unique(rows.y[usable], return_inverse=True)
        if rows.whole.class_totals is None:  # Raise this before the warning about rare classes.
            ClassTransform.check_count(classes.size, len(rows.y))
    if fit_data.groups is None:  # A row's copies follow it.
        first, copies = (slice(None),) * 2 if groups is None else np.unique(groups, True, True)[1:]
        folds = assign_folds(n_folds, rng, strata[first], None)[copies]
        folds[(np.bincount(strata[first]) == 1)[strata]] = -1  # A class's only row is trained on.
    elif (folds := assign_folds(n_folds, rng, strata, groups)).max() == 0:
        raise ValueError(
            "All rows are in one group, so none can be held out. Pass other groups, or cv=None."
        )
    outcomes, splits = Outcomes(rows, usable, strata if stratify else None, groups), []
    if not outcomes.can_be_held_out:
        noun = "row" if fit_data.groups is None else "group"
        warn(
            f"The rarer values of y lie in a single {noun} each, so nothing is held out: every "
            f"epoch runs, and may overfit. Add more {noun}s with those values, or pass cv=None."
        )
        return [Split(usable, usable[:0])]
    for member, fold in enumerate(np.unique(folds[folds >= 0])[:count]):
        held, factors = outcomes.repair(folds == fold, member)
        splits.append(Split(usable[~held], usable[held], factors))
    return splits or [Split(usable, usable[:0])]


def _checked_split(pair: Any, weights: np.ndarray) -> Split:
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(f"Each split of cv must be a pair (train, holdout); got {pair!r}.")
    sides = []
    for name, side in zip(("training", "held-out"), map(np.asarray, pair), strict=True):
        try:
            rows = positions(len(weights))[side if side.size else []].ravel()
        except IndexError as error:
            raise ValueError(
                f"cv must give row positions below {len(weights)}, not index labels ({error})."
            ) from error
        sides.append(rows[weights[rows] > 0])
        if not sides[-1].size:
            raise ValueError(
                f"A split of cv has no {name} row of positive weight. Change the splits, or pass "
                "cv=None for no holdout."
            )
    if np.isin(sides[1], sides[0]).any():
        raise ValueError(
            "A split of cv trains on rows that it also holds out, so it would never show "
            "overfitting. Make its two sides disjoint, or pass cv=None for no holdout."
        )
    return Split(*sides)


@dataclass(frozen=True)
class Outcome:
    """A class or, for other targets, any value but the median, such as a count above zero."""

    rows: np.ndarray
    clusters: np.ndarray
    """What can be moved across a split: these rows' groups, or else the rows themselves."""
    share: float
    """Its share of the total row weight, including the streamed rows outside the sample."""


class Outcomes:
    """Puts each rare outcome on both sides of a split. Positions are among the ``usable`` rows.

    A holdout without an outcome would favour the epochs that never predict it.
    """

    def __init__(
        self, data: Data, usable: np.ndarray, strata: np.ndarray | None, groups: np.ndarray | None
    ) -> None:
        self.weights, self.groups = data.sample_weights[usable], groups
        if strata is None:
            columns = data.y[usable].reshape(len(usable), -1).T
            medians = np.quantile(1.0 * columns, 0.5, axis=1, method="lower", keepdims=True)
            parts = list(map(np.flatnonzero, columns != medians))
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
        n_splittable = sum(outcome.clusters.size > 1 for outcome in self.all)
        # One class alone cannot tell a good epoch from one that never predicts the others.
        self.can_be_held_out = n_splittable >= min(len(parts), 1 if strata is None else 2)

    def repair(self, held: np.ndarray, member: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the repaired validation mask ``held``, and factors on its rows' weights.

        The factors scale an added outcome down to its true share, or it would seem common.
        """
        few, factors = max(FEW_OUTCOMES, FEW_SHARE * held.sum()), None
        lacking = [o for o in self.all if o.clusters.size > 1 and not held[o.rows].any()]
        if 0 < len(lacking) <= few:
            factors, total = np.where(held, 1.0, 0.0), self.weights[held].sum()
            for outcome in lacking:
                rows = self._rows_to_move(outcome, member)
                weight = self.weights[np.intersect1d(rows, outcome.rows)].sum()
                factors[rows] = min(1, outcome.share * total / weight)
        repaired = held.copy() if factors is None else factors > 0
        untrained = [outcome for outcome in self.all if repaired[outcome.rows].all()]
        if len(untrained) <= few:
            for outcome in untrained:
                repaired[self._rows_to_move(outcome, member + 1)] = False
        if repaired.all() or not repaired.any():
            return held, None
        return repaired, None if factors is None else factors[repaired].astype(np.float32)

    def _rows_to_move(self, outcome: Outcome, turn: int) -> np.ndarray:
        moved = outcome.clusters[turn % outcome.clusters.size]
        return np.array([moved]) if self.groups is None else np.flatnonzero(self.groups == moved)


def find_copies(columns: list[np.ndarray], y: np.ndarray) -> np.ndarray | None:
    """Give a row and its copies one number, or return ``None`` if there are no copies.

    Oversampling or a faulty join makes copies. Rows that are equal by coincidence are no copies:
    new rows will equal them too, and a model should learn from that.
    """
    n_rows = len(y)
    kinds, log_chance = np.zeros(n_rows, dtype=np.int64), np.zeros(n_rows)
    for values in columns:
        codes = pd.factorize(values)[0] + 1
        kinds = _refined(kinds, codes)
        if kinds.max() + 1 == n_rows:
            return None
        log_chance += np.log(np.bincount(codes)[codes] / n_rows)
    copies = kinds
    for target in y.reshape(n_rows, -1).T:
        copies = _refined(copies, pd.factorize(target)[0])
    n_targets = np.bincount(kinds[np.unique(copies, return_index=True)[1]])
    if np.mean(n_targets[np.bincount(kinds) > 1] > 1) >= MIN_MIXED_SHARE:
        return None
    is_chance = log_chance > np.log(MIN_EXPECTED_ROWS / n_rows)
    copies = _refined(copies, np.arange(1, n_rows + 1) * is_chance)
    return None if copies.max() + 1 == n_rows else copies


def _refined(kinds: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.asarray(pd.factorize(kinds * (codes.max() + 1) + codes)[0])
