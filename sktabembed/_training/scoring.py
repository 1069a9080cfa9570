"""Apply a scikit-learn scorer to predictions that are already made."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from sktabembed._columns.targets import ClassCoding, Coding
from sktabembed._parameters import refuse, suggestion


class _Values(RegressorMixin, BaseEstimator):
    """Stands in for the estimator: ``X`` holds the predictions themselves."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        return X


class _Probabilities(ClassifierMixin, BaseEstimator):
    def __init__(self, coding: ClassCoding) -> None:
        self.coding = coding
        self.classes_ = coding.classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.coding.labels(X)

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return X


def find_scorer(scoring: Any) -> Any:
    """Return the scorer, or ``None`` if the loss is to pick the epoch."""
    if scoring is None or (isinstance(scoring, str) and scoring == "loss"):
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
    module = getattr(scoring, "__module__", "")
    if module.startswith("sklearn.metrics.") and not module.endswith("_scorer"):
        raise ValueError(
            f"scoring={scoring.__name__} is a metric, which does not say whether more is better. "
            "Wrap it in sklearn.metrics.make_scorer, with greater_is_better."
        )
    return scoring


def apply_scorer(
    scorer: Any, coding: Coding, predictions: np.ndarray, y: np.ndarray, weights: np.ndarray | None
) -> float:
    stand_in = _Probabilities(coding) if isinstance(coding, ClassCoding) else _Values()
    weighting = {} if weights is None else {"sample_weight": weights}
    return float(scorer(stand_in, predictions, y, **weighting))
