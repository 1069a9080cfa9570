"""The classification side of every estimator."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, cast

import numpy as np
from sklearn.utils import Tags

from sktabembed._columns.table import Table
from sktabembed._compat import ClassifierMixin
from sktabembed._estimators.applying import apply, predictions_and_truth
from sktabembed._estimators.base import EmbeddingEstimator, Self
from sktabembed._estimators.tables import TableEstimator
from sktabembed._fitting.finishing.threshold import fixed_threshold
from sktabembed._model.model import Model
from sktabembed._parameters import is_scorer
from sktabembed._targets.objective import Objective, check_loss
from sktabembed._targets.reading import accuracy
from sktabembed._targets.task import Classification
from sktabembed._targets.transforms import ClassTransform


@dataclass(kw_only=True, eq=False, repr=False)
class PredictsClasses(ClassifierMixin, TableEstimator):
    """What all classifiers share, the ensemble too."""

    class_weight: Mapping[Any, float] | Literal["balanced"] | None = None
    """Factors on the sample weights, by label. ``"balanced"`` gives each class the same total."""
    decision_threshold: Annotated[Any, "float, array-like, str, scorer or None"] = None
    """For two classes, the probability from which ``predict`` gives the second. For more, which
    must be numbers or an ordered categorical, cut points on the mean of the classes' ranks 0, 1,
    2 and so on. A scorer of labels, such as ``"f1"`` or quadratic kappa, has them tuned on the
    held-out rows at ``fit``; numbers take effect at once. ``None`` gives the most probable class,
    and the first in a tie."""

    def predict(self, X: Any) -> Any:
        """Return the label of each row, or a 0/1 matrix for a multilabel target.

        It is the most probable one, unless there is a ``decision_threshold``. ``X`` is a table, a
        dict for one row, or a list of dicts. For a Dask DataFrame the result is lazy.
        """
        return apply(self, "_predict", X)

    def predict_proba(self, X: Any) -> Any:
        """Return the members' mean probabilities, with columns in the order of ``classes_``.

        For a Dask DataFrame the result is lazy.
        """
        return apply(self, "_probabilities", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy; for a multilabel target, the share of rows that are all right."""
        predicted, y, weights = predictions_and_truth(self, X, y, sample_weight)
        return accuracy(y, predicted, weights)

    @property
    def classes_(self) -> np.ndarray:
        """The sorted labels; for a multilabel target, a row ``[0, 1]`` for each of its columns."""
        return self._class_transform.public_classes

    @property
    def decision_threshold_(self) -> float | np.ndarray | None:
        """The threshold or cut points in use. By default 0.5, or ``None`` beyond two classes."""
        if (threshold := self._fitted.threshold) is not None:
            return copy(threshold)
        return 0.5 if self.classes_.shape == (2,) else None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False  # Several columns must be a 0/1 matrix.
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _fitted(self) -> Model:
        """The model, with the ``decision_threshold`` as it is now."""
        model, setting = super()._fitted, self.decision_threshold
        if is_scorer(setting) or (setting is None and model.threshold is None):
            return model
        return replace(model, threshold=fixed_threshold(setting, model.target_transform))

    @property
    def _class_transform(self) -> ClassTransform:
        return cast(ClassTransform, self._fitted.target_transform)

    def _predict(self, table: Table) -> np.ndarray:
        model, labels = self._fitted, self._class_transform.labels
        return np.concatenate([labels(p, model.threshold) for p in model.predict_in_pieces(table)])

    def _probabilities(self, table: Table) -> np.ndarray:
        return self._fitted.predict(table)


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(PredictsClasses, EmbeddingEstimator):
    loss: Literal["log_loss"] | Callable[..., Any] = "log_loss"
    """A callable takes the tensors ``(logits, target)`` and returns one loss for each row. Two
    classes have one logit and a target of 0.0 or 1.0; more have class indices."""
    calibrate: bool = True
    """Soften overconfident probabilities by a temperature found on the held-out rows. The
    held-out loss is then measured after that correction."""

    def partial_fit(
        self: Self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train on one chunk of rows. The first call needs ``classes``: every label to come.

        Each call is one pass, with no holdout, and goes on from the last call or from ``fit``. The
        model grows for new levels, missing values, wider ranges and columns that begin to vary.
        The learning rate falls slowly to a tenth, unless ``schedule="constant"``.
        """
        self._partial_fit(X, y, sample_weight, classes=classes)
        return self

    def _task(self) -> Classification:
        check_loss(self.loss, ["log_loss"])
        return Classification(Objective(self.loss), self.class_weight, self.calibrate)
