"""``decision_threshold``: find the threshold, or the cut points, that a scorer likes best."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logit

from sktabembed._data.data import Data
from sktabembed._data.reading import FitData
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.core import Blend
from sktabembed._fitting.rows import Prepared
from sktabembed._model.model import Model
from sktabembed._parameters import is_scorer, refuse
from sktabembed._targets.reading import is_plain
from sktabembed._targets.transforms import ClassTransform, TargetTransform, Threshold
from sktabembed._training.scoring import Scoring

# The scorer is called at this many quantiles of each class's probabilities, on MAX_ROWS at most.
N_CUTS, MAX_ROWS = 40, 50_000
# Several cut points are tuned one at a time, in this many rounds, and each at fewer quantiles.
N_ROUNDS, N_ORDERED_CUTS = 2, 10
# The scores are smoothed along the logits, by a Gaussian whose width is SMOOTHING times their
# spread within a class, over the fifth root of the rarer class's rows.
SMOOTHING, N_POINTS = 0.8, 4000
# The named scorers that depend on which class is positive, and labels that say that theirs is.
ONE_SIDED = (
    "f1",
    "jaccard",
    "precision",
    "recall",
    "positive_likelihood_ratio",
    "neg_negative_likelihood_ratio",
)
AFFIRMATIVES = ("1", "true", "y", "yes", "positive")


def fixed_threshold(setting: Any, transform: TargetTransform) -> Threshold:
    """Check a ``decision_threshold`` that is no scorer, and return it as a model holds it."""
    if setting is None:
        return None
    last, cuts = _ordered(transform).classes.size - 1, np.asarray(setting)
    is_valid = cuts.dtype.kind in "iuf" and cuts.shape == ((last,) if last > 1 else ())
    if not (is_valid and (np.diff(np.r_[0, cuts, last]) >= 0).all()):
        rule = f"{last} rising cut points" if last > 1 else "a number"
        rule += f" from 0 to {last} for these {last + 1} classes, a scorer"
        refuse("decision_threshold", setting, rule, [None])
    return cuts.astype(np.float64) if last > 1 else float(setting)


def _ordered(transform: TargetTransform) -> ClassTransform:
    assert isinstance(transform, ClassTransform)
    count, are_numbers = transform.classes.size, transform.classes.dtype.kind in "iuf"
    if transform.multilabel or not (count == 2 or are_numbers or transform.order is not None):
        noun = "columns of labels" if transform.multilabel else "classes with no order"
        raise ValueError(
            f"decision_threshold needs two classes or ordered ones, and y has {count} {noun}. "
            "If they have an order, pass numbers or pd.Categorical(y, levels, ordered=True). "
            "Otherwise leave it at None, and decide from predict_proba."
        )
    return transform


def rehearse(setting: Any, cv: Any, raw: FitData) -> None:
    """Raise now what tuning the threshold would raise after training."""
    transform = _ordered(ClassTransform.fit(raw.data.y, None).ordered_by(raw.data.y_order))
    if not is_scorer(setting):
        fixed_threshold(setting, transform)
        return
    if setting in ONE_SIDED and transform.classes.size == 2:
        _check_positive_class(setting, raw.data.y, transform.classes)
    data = raw.holdout or raw.data
    ranks, can_be_held = _ranks(data.y, transform), data.sample_weights > 0
    _check_held_out(ranks[can_be_held & (cv is not None or raw.holdout is not None)])
    rows = pd.Series(ranks)[can_be_held].groupby(ranks[can_be_held]).head(N_CUTS).index.to_numpy()
    _decision_scorer(setting, data, rows, transform)(np.arange(len(rows)) % transform.classes.size)


def kept_threshold(setting: Any, old: Model | None, transform: TargetTransform) -> Threshold:
    """Return the threshold after a call of ``partial_fit``, which holds out no rows to tune on."""
    if not is_scorer(setting):
        return fixed_threshold(setting, transform)
    if old is None or old.threshold is None:
        raise ValueError(
            "partial_fit holds out no rows, so it cannot tune decision_threshold. Give it as a "
            "number, or call fit first: partial_fit then keeps the tuned value."
        )
    return old.threshold


def _check_positive_class(setting: str, y: np.ndarray, classes: np.ndarray) -> None:
    """Refuse to guess that a common class, such as "ok" beside "fraud", is the one to find."""
    first, second = classes.tolist()
    is_named = _has_label_one(classes) or str(second).lower() in AFFIRMATIVES
    if not is_named and np.mean(y == second) > 0.5:
        raise ValueError(
            f"decision_threshold={setting!r} needs to know whether {first!r} or {second!r} is the "
            "class to find. Pass a scorer that says so, such as "
            f"make_scorer(f1_score, pos_label={first!r}), or make y True for that class."
        )


def _has_label_one(classes: np.ndarray) -> bool:
    return is_plain(classes) and 1 in classes.tolist()


def _ranks(y: np.ndarray, transform: ClassTransform) -> np.ndarray:
    return np.asarray(pd.Index(transform.ranked).get_indexer(y))


def _check_held_out(ranks: np.ndarray) -> None:
    if np.unique(ranks).size < 2:
        found = "they have only one class" if ranks.size else "this fit has none"
        raise ValueError(
            f"A scorer as decision_threshold is tuned on held-out rows, and {found}. Use a cv, or "
            "X_val and y_val, that holds out each class; or give the threshold as a number."
        )


def _decision_scorer(
    setting: Any, data: Data, rows: np.ndarray, transform: ClassTransform
) -> Callable[[np.ndarray], float]:
    """Return a function that scores the ranks of the classes that the ``rows`` are given."""
    # A named scorer gets ranks for labels that it cannot order, or in which it finds no positive 1.
    classes = transform.classes
    knows_labels = _has_label_one(classes) if classes.size == 2 else transform.order is None
    if isinstance(setting, str) and not knows_labels:
        data = replace(data, y=_ranks(data.y, transform))
        transform = ClassTransform(np.arange(classes.size))
    scoring = Scoring(setting, data, [rows], transform, "decision_threshold")

    def score(ranks: np.ndarray) -> float:
        try:
            return scoring.score(0, None, ranks)
        except (AttributeError, TypeError, ValueError) as error:
            if "predict_proba" in str(error) or "decision_function" in str(error):
                raise ValueError(
                    f"decision_threshold={setting!r} reads probabilities, which no threshold "
                    "changes. Use a scorer of labels, such as 'f1' or 'balanced_accuracy'."
                ) from error
            raise ValueError(
                f"decision_threshold={setting!r} cannot score the rows ({error}). Give a scorer "
                "that suits these labels and, if there are any, takes sample_weight."
            ) from error

    return score


def add_threshold(blend: Blend, context: FitContext) -> None:
    """Give the model the user's threshold, or the one that their scorer tunes on held-out rows."""
    rows, held = blend.rows, np.flatnonzero(np.isfinite(blend.out_of_fold[:, 0]))
    if is_scorer(setting := blend.plan.spec.decision_threshold):
        _check_held_out(rows.target[held])
    blend.model.threshold = _threshold(setting, rows, held, blend.out_of_fold)


def decided_ranks(setting: Any, rows: Prepared, predicted: np.ndarray) -> np.ndarray:
    """Decide each half of the rows that have a prediction, by a threshold from the other half."""
    transform, held = _ordered(rows.target_transform), np.flatnonzero(np.isfinite(predicted[:, 0]))
    means, ranks = transform.decode(predicted[held]) @ transform.ranks, np.zeros(len(held), int)
    is_odd = np.unique(rows.clusters[held], return_inverse=True)[1] % 2 == 1
    for half in (is_odd, ~is_odd):
        threshold: Any = _threshold(setting, rows, held[~half | half.all()], predicted)
        ranks[half] = np.digitize(means[half], np.atleast_1d(threshold))
    return ranks


def _threshold(setting: Any, rows: Prepared, held: np.ndarray, predicted: np.ndarray) -> Threshold:
    if not is_scorer(setting):
        return fixed_threshold(setting, rows.target_transform)
    if len(held) > MAX_ROWS:
        held = np.sort(np.random.default_rng(0).choice(held, MAX_ROWS, replace=False))
    transform, data = _ordered(rows.target_transform), rows.raw.holdout or rows.raw.data
    origins, means = rows.origins[held], transform.decode(predicted[held]) @ transform.ranks
    score = _decision_scorer(setting, data, origins, transform)
    cuts = best_cuts(means, _ranks(data.y[origins], transform), transform.classes.size, score)
    return cuts if cuts.size > 1 else float(cuts[0])


def best_cuts(
    means: np.ndarray, ranks: np.ndarray, n_classes: int, score: Callable[[np.ndarray], float]
) -> np.ndarray:
    """Return cut points for the ``means`` of the predicted ranks.

    They start where each class is predicted as often as it occurs. Each then moves between its
    neighbours, as a threshold between two classes.
    """
    shares = np.bincount(ranks, minlength=n_classes).cumsum()[:-1] / len(ranks)
    edges = np.r_[0, np.quantile(means, shares), n_classes - 1].clip(max=n_classes - 1)
    n_rounds, n_cuts = (N_ROUNDS, N_ORDERED_CUTS) if n_classes > 2 else (1, N_CUTS)

    def score_of(k: int, between: np.ndarray, is_above: np.ndarray) -> float:
        decided = np.digitize(means, edges[1:-1])
        decided[between] = k - 1 + is_above
        return score(decided)

    for k in list(range(1, n_classes)) * n_rounds:
        low, high = edges[k - 1], edges[k + 1]
        between = (low <= means) & (means < high)
        if np.unique(is_above := ranks[between] >= k).size == 2:
            places = ((means[between] - low) / (high - low)).clip(1e-7, 1 - 1e-7)  # For logits.
            share = best_threshold(places, is_above, partial(score_of, k, between), n_cuts)
            edges[k] = low + share * (high - low)
    return np.asarray(edges[1:-1])


def best_threshold(
    probabilities: np.ndarray,
    is_second: np.ndarray,
    score: Callable[[np.ndarray], float],
    n_cuts: int = N_CUTS,
) -> float:
    """Return the top of the smoothed scores, or its middle if it is flat.

    The best raw score follows a few rows near the threshold, and would jump from fit to fit.
    """
    logits = logit(probabilities)
    sides, margin = (logits[~is_second], logits[is_second]), np.ptp(logits) / 4 + 1e-3
    values = np.r_[logits.min() - margin, np.unique(logits), logits.max() + margin]
    cuts = [np.quantile(side, np.linspace(0, 1, n_cuts), method="lower") for side in sides]
    places = np.unique(np.r_[values.searchsorted(np.concatenate(cuts)), len(values) - 1])
    scores = np.array([score(logits >= values[place]) for place in places])
    if not (is_known := np.isfinite(scores)).any():
        raise ValueError(
            "The scorer in decision_threshold is not finite at any threshold. Check it on the "
            "labels that predict gives, or give the threshold as a number."
        )
    if not np.ptp(scores[is_known]):
        return 0.5
    scores[~is_known] = scores[is_known].min()
    # A cut has its score for every threshold down to the next lower value.
    grid, step = np.linspace(values[0], values[-1], N_POINTS, retstep=True)
    curve = np.interp(grid, np.c_[values[places - 1], values[places]].ravel(), scores.repeat(2))
    width = SMOOTHING * min(map(np.std, sides)) / min(map(len, sides)) ** 0.2
    curve = gaussian_filter1d(curve, max(width / step, 1e-3), mode="nearest")
    top = np.flatnonzero(curve >= curve.max() - 1e-9 * np.ptp(curve))
    plateau = max(np.split(top, np.flatnonzero(np.diff(top) > 1) + 1), key=len)
    return float(expit(grid[plateau].mean()))
