"""``decision_threshold``: find the threshold that a scorer likes best."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import expit, logit
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing, indexable

from sktabembed._data.data import Data, as_indexable
from sktabembed._data.reading import FitData
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.core import Blend
from sktabembed._model.model import Model
from sktabembed._targets.reading import is_plain
from sktabembed._targets.transforms import ClassTransform, TargetTransform
from sktabembed._training.scoring import scorer_accepts

# The scorer is called at this many quantiles of each class's probabilities, on MAX_ROWS at most.
N_CUTS, MAX_ROWS = 40, 50_000
# Its scores are smoothed along the logits, by a Gaussian whose width is SMOOTHING times their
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


class _Decided(ClassifierMixin, BaseEstimator):
    """Stands in for a classifier at one threshold. It has no probabilities to give."""

    def __init__(self, classes: np.ndarray, is_second: np.ndarray) -> None:
        self.classes_, self.is_second = classes, is_second

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.classes_[self.is_second.astype(np.intp)])


def is_scorer(setting: Any) -> bool:
    return isinstance(setting, str) or callable(setting)


def check_two_classes(transform: TargetTransform) -> ClassTransform:
    assert isinstance(transform, ClassTransform)
    if transform.multilabel or transform.classes.size != 2:
        noun = "columns of labels" if transform.multilabel else "classes"
        raise ValueError(
            f"decision_threshold needs two classes, and y has {transform.classes.size} {noun}. "
            "Leave it at None, and decide from predict_proba."
        )
    return transform


def rehearse(setting: Any, cv: Any, raw: FitData) -> None:
    """Raise now what tuning the threshold would raise after training."""
    transform = check_two_classes(ClassTransform.fit(raw.data.y, None))
    if isinstance(setting, str) and setting in ONE_SIDED:
        _check_positive_class(setting, raw.data.y, transform.classes)
    if is_scorer(setting):
        data = raw.holdout or raw.data
        is_second, can_be_held = transform.encode(data.y)[:, 0] > 0, data.sample_weights > 0
        _check_held_out(is_second[can_be_held & (cv is not None or raw.holdout is not None)])
        rows = np.concatenate([np.flatnonzero(side)[:N_CUTS] for side in (is_second, ~is_second)])
        decision_scorer(setting, data, rows, transform)(np.arange(len(rows)) % 2 == 0)


def kept_threshold(setting: Any, old: Model | None) -> float | None:
    """Return the threshold after a call of ``partial_fit``, which holds out no rows to tune on."""
    if not is_scorer(setting):
        return None if setting is None else float(setting)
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


def _check_held_out(is_second: np.ndarray) -> None:
    if is_second.all() or not is_second.any():
        found = "they have only one class" if is_second.size else "this fit has none"
        raise ValueError(
            f"A scorer as decision_threshold is tuned on held-out rows, and {found}. Use a cv, or "
            "X_val and y_val, that holds out both classes; or give the threshold as a number."
        )


def decision_scorer(
    setting: Any, data: Data, rows: np.ndarray, transform: ClassTransform
) -> Callable[[np.ndarray], float]:
    """Return a function that scores a mask of the ``rows`` that are given the second class."""
    scorer, classes, y = get_scorer(setting), transform.classes, data.y[rows]
    # A named scorer takes the label 1 as positive. Where there is none, that is the second class.
    if isinstance(setting, str) and not _has_label_one(classes):
        classes, y = np.arange(2), transform.encode(y)[:, 0].astype(np.intp)
    (table,) = indexable(data.table.to_pandas() if data.X is None else as_indexable(data.X))
    X = _safe_indexing(table, rows)
    options = {"sample_weight": data.sample_weights[rows]} if data.is_weighted else {}
    if not scorer_accepts(scorer, **options):
        raise ValueError(
            "The held-out rows have weights, so decision_threshold must take them: give it the "
            "signature (estimator, X, y, sample_weight=None)."
        )

    def score(is_second: np.ndarray) -> float:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Such as that precision has no positive rows.
                return float(scorer(_Decided(classes, is_second), X, y, **options))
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
    if not is_scorer(setting := blend.plan.spec.decision_threshold):
        blend.model.threshold = kept_threshold(setting, None)
        return
    raw, is_held = blend.rows.raw, np.isfinite(blend.out_of_fold[:, 0])
    transform, data = check_two_classes(blend.rows.target_transform), raw.holdout or raw.data
    rows, predicted = blend.rows.origins[is_held], blend.out_of_fold[is_held]
    if len(rows) > MAX_ROWS:
        kept = np.sort(np.random.default_rng(0).choice(len(rows), MAX_ROWS, replace=False))
        rows, predicted = rows[kept], predicted[kept]
    is_second = transform.encode(data.y[rows])[:, 0] > 0
    _check_held_out(is_second)
    score = decision_scorer(setting, data, rows, transform)
    blend.model.threshold = best_threshold(transform.decode(predicted)[:, 1], is_second, score)


def best_threshold(
    probabilities: np.ndarray, is_second: np.ndarray, score: Callable[[np.ndarray], float]
) -> float:
    """Return the top of the smoothed scores, or its middle if it is flat.

    The best raw score follows a few rows near the threshold, and would jump from fit to fit.
    """
    logits = logit(probabilities)
    sides, margin = (logits[~is_second], logits[is_second]), np.ptp(logits) / 4 + 1e-3
    values = np.r_[logits.min() - margin, np.unique(logits), logits.max() + margin]
    cuts = [np.quantile(side, np.linspace(0, 1, N_CUTS), method="lower") for side in sides]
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
