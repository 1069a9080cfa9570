"""Apply a scikit-learn scorer to predictions that are already made."""

import inspect
import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.metrics import cohen_kappa_score, get_scorer, get_scorer_names, log_loss
from sklearn.utils import Tags, _safe_indexing, indexable
from sklearn.utils.metaestimators import available_if

from sktabembed._compat import with_metric_defaults
from sktabembed._data.data import Data, as_indexable
from sktabembed._parameters import is_scorer, refuse, suggestion
from sktabembed._targets.objective import add_offset
from sktabembed._targets.reading import is_plain
from sktabembed._targets.transforms import ClassTransform, TargetTransform, class_indices


class _StandIn(BaseEstimator):
    """What a scorer gets as the estimator during ``fit``: it has ready predictions for ``X``."""

    def __init__(self, X: Any, predictions: np.ndarray, probabilities: Any, classes_: Any) -> None:
        self.X, self.predictions = X, predictions
        self.probabilities, self.classes_ = probabilities, classes_

    def predict(self, X: Any) -> np.ndarray:
        if X is not self.X:
            raise ValueError("during fit, a scorer can predict only the table that it is given")
        return self.predictions

    @available_if(lambda self: self.probabilities is not None)
    def predict_proba(self, X: Any) -> Any:
        self.predict(X)  # Only to check X.
        return self.probabilities

    def __sklearn_tags__(self) -> Tags:
        kind = "regressor" if self.classes_ is None else "classifier"
        return replace(super().__sklearn_tags__(), estimator_type=kind)


class Scoring:
    """The scorer of the parameter ``name``, and the ``rows`` that each member holds out."""

    def __init__(
        self,
        setting: Any,
        data: Data,
        rows: list[np.ndarray],
        transform: TargetTransform,
        name: str = "scoring",
    ) -> None:
        scorer, targets = find_scorer(setting, name), [data.y[held] for held in rows]
        if isinstance(transform, ClassTransform) and not transform.multilabel:
            if isinstance(setting, str) and not is_plain(transform.classes):  # Such as dates.
                targets = [class_indices(transform.classes, y) for y in targets]
                transform = replace(transform, classes=np.arange(transform.classes.size))
            # A holdout may lack a class, and kappa would put ordered labels in alphabetical order.
            scorer = with_metric_defaults(scorer, log_loss, labels=transform.classes)
            scorer = with_metric_defaults(scorer, cohen_kappa_score, labels=transform.ranked)
        self.scorer, self.transform = scorer, transform
        self.offsets = [None if data.offset is None else data.offset[held] for held in rows]
        (table,) = indexable(data.table.to_pandas() if data.X is None else as_indexable(data.X))
        self.holdouts = [(_safe_indexing(table, r), y) for r, y in zip(rows, targets, strict=True)]
        self.options = [
            {"sample_weight": data.sample_weights[held]} if data.is_weighted else {}
            for held in rows
        ]
        if not scorer_accepts(scorer, **self.options[0]):
            raise ValueError(
                f"The held-out rows have weights, so {name} must take them: give it the signature "
                "(estimator, X, y, sample_weight=None)."
            )

    def score(self, member: int, predicted: Any, ranks: np.ndarray | None = None) -> float:
        """Score decoded values or probabilities. ``ranks`` replace the most probable classes."""
        (X, y), offset, transform = self.holdouts[member], self.offsets[member], self.transform
        if isinstance(transform, ClassTransform):
            labels = transform.labels(predicted) if ranks is None else transform.ranked[ranks]
            stand_in = _StandIn(X, labels, predicted, transform.public_classes)
        else:
            y = add_offset(y, offset, transform.link)
            stand_in = _StandIn(X, add_offset(predicted, offset, transform.link), None, None)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Such as that precision has no positive rows.
            return float(self.scorer(stand_in, X, y, **self.options[member]))

    def scores(self, predictions: list[np.ndarray], ranks: np.ndarray | None = None) -> np.ndarray:
        """Return each member's score, or NaN where it fails, as AUC does on a single class."""
        scores, failure = np.full(len(predictions), np.nan), None
        for member, predicted in enumerate(predictions):
            try:
                scores[member] = self.score(member, predicted, ranks)
            except (ValueError, AttributeError) as error:
                failure = error
        if failure is not None and np.isnan(scores).all() and np.isfinite(predictions[0]).all():
            raise ValueError(
                f"scoring={self.scorer!r} cannot score the held-out rows ({failure}). Choose a "
                "scorer for this kind of target, a cv whose holdouts have every class, or "
                "scoring=None to go by the loss."
            ) from failure
        return scores


def find_scorer(setting: Any, name: str = "scoring") -> Any:
    """Return the scorer that the parameter ``name`` is set to, or ``None``."""
    if setting is not None and not is_scorer(setting):
        refuse(name, setting, "a scorer or its name", [None])
    if isinstance(setting, str) and setting not in get_scorer_names():
        raise ValueError(
            f"{name}={setting!r} is not among sklearn.metrics.get_scorer_names()."
            + suggestion(setting, get_scorer_names())
        )
    if callable(setting) and not scorer_accepts(setting):
        raise ValueError(
            f"{name}={setting!r} takes no (estimator, X, y). A metric does not say whether more "
            "is better: wrap it in sklearn.metrics.make_scorer, with greater_is_better."
        )
    return get_scorer(setting) if isinstance(setting, str) else setting


def scorer_accepts(scorer: Any, **options: Any) -> bool:
    """Whether it can be called as ``scorer(estimator, X, y, **options)``."""
    try:
        inspect.signature(scorer).bind("estimator", "X", "y", **options)
    except TypeError:
        return False
    return True
