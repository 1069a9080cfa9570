"""Apply a scikit-learn scorer to predictions that are already made."""

import inspect
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names, log_loss, make_scorer
from sklearn.utils import _safe_indexing, indexable

from sktabembed._parameters import refuse, suggestion
from sktabembed._targets.objective import add_offset
from sktabembed._targets.reading import is_plain
from sktabembed._targets.transforms import ClassTransform, TargetTransform, class_indices


class _Values(RegressorMixin, BaseEstimator):
    """Stands in for the estimator, on the one table that it has predictions for."""

    def __init__(self, X: Any, predictions: np.ndarray) -> None:
        self.X, self.predictions = X, predictions

    def predict(self, X: Any) -> np.ndarray:
        if X is not self.X:
            raise ValueError("during fit, a scorer can predict only the table that it is given")
        return self.predictions


class _Probabilities(ClassifierMixin, BaseEstimator):
    """Stands in for a classifier, whose ``values`` are probabilities."""

    def __init__(self, values: _Values, transform: ClassTransform) -> None:
        self.values, self.target_transform = values, transform
        self.classes_ = transform.public_classes

    def predict(self, X: Any) -> np.ndarray:
        return self.target_transform.labels(self.predict_proba(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.values.predict(X)


class _OnIndices:
    """Shows a scorer the classes' indices, in place of their labels."""

    def __init__(self, scorer: Any, indices: ClassTransform) -> None:
        self.scorer, self.indices = scorer, indices

    def __call__(self, estimator: _Probabilities, X: Any, y: np.ndarray, **options: Any) -> Any:
        stand_in = _Probabilities(estimator.values, self.indices)
        return self.scorer(stand_in, X, class_indices(estimator.classes_, y), **options)

    def __repr__(self) -> str:
        return repr(self.scorer)


class Scoring:
    """A user's scorer, and the ``rows`` of the user's table that each member holds out."""

    def __init__(
        self,
        scorer: Any,
        X: Any,
        y: np.ndarray,
        weights: np.ndarray | None,
        rows: list[np.ndarray],
        offset: np.ndarray | None = None,
    ) -> None:
        """With an ``offset``, it is added back to ``y`` and the predictions before scoring."""
        self.offsets = [None if offset is None else offset[held] for held in rows]
        self.scorer, (table,) = scorer, indexable(X)
        self.holdouts = [(_safe_indexing(table, held), y[held]) for held in rows]
        self.options = [
            {} if weights is None else {"sample_weight": weights[held]} for held in rows
        ]
        if not scorer_accepts(scorer, **self.options[0]):
            raise ValueError(
                "The held-out rows have weights, so scoring must take them: give it the signature "
                "(estimator, X, y, sample_weight=None)."
            )

    def scores(self, predictions: list[np.ndarray], transform: TargetTransform) -> np.ndarray:
        """Return each member's score, or NaN where it fails, as AUC does on a single class."""
        scores, failure = np.full(len(predictions), np.nan), None
        for member, (X, target) in enumerate(self.holdouts):
            offset = self.offsets[member]
            y = add_offset(target, offset, transform.link)
            stand_in: Any = _Values(X, add_offset(predictions[member], offset, transform.link))
            if isinstance(transform, ClassTransform):
                stand_in = _Probabilities(stand_in, transform)
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    scores[member] = self.scorer(stand_in, X, y, **self.options[member])
            except (ValueError, AttributeError) as error:
                failure = error
        if failure is not None and np.isnan(scores).all() and np.isfinite(predictions[0]).all():
            raise ValueError(
                f"scoring={self.scorer!r} cannot score the held-out rows ({failure}). Choose a "
                "scorer for this kind of target, a cv whose holdouts have every class, or "
                "scoring=None to go by the loss."
            ) from failure
        return scores


def find_scorer(scoring: Any) -> Any:
    """Return the scorer, or ``None`` if the loss is to pick the epoch."""
    if scoring is None:
        return None
    if isinstance(scoring, str):
        if scoring not in get_scorer_names():
            raise ValueError(
                f"scoring={scoring!r} is not among sklearn.metrics.get_scorer_names()."
                + suggestion(scoring, get_scorer_names())
            )
        return get_scorer(scoring)
    if not callable(scoring):
        refuse("scoring", scoring, "a scorer or its name", [None])
    if not scorer_accepts(scoring):
        raise ValueError(
            f"scoring={scoring!r} takes no (estimator, X, y). A metric does not say whether more "
            "is better: wrap it in sklearn.metrics.make_scorer, with greater_is_better."
        )
    return scoring


def with_classes(scorer: Any, scoring: Any, transform: TargetTransform) -> Any:
    """Return a scorer that knows all the classes, so that log loss works if a holdout lacks one.

    A named scorer gets the classes' indices in place of labels that it would refuse, such as dates.
    """
    if not (isinstance(scoring, str) and isinstance(transform, ClassTransform)):
        return scorer
    if not is_plain(transform.classes):
        indices = ClassTransform(np.arange(transform.classes.size))
        return _OnIndices(with_classes(scorer, scoring, indices), indices)
    if scoring != "neg_log_loss" or transform.multilabel:
        return scorer
    return make_scorer(
        log_loss,
        response_method="predict_proba",
        greater_is_better=False,
        labels=transform.classes,
    )


def scorer_accepts(scorer: Any, **options: Any) -> bool:
    """Whether it can be called as ``scorer(estimator, X, y, **options)``."""
    try:
        inspect.signature(scorer).bind("estimator", "X", "y", **options)
    except TypeError:
        return False
    return True
