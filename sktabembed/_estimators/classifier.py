"""The classification side of every estimator."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags

from sktabembed._columns.targets import ClassCoding, Coding, read_labels
from sktabembed._estimators.base import EmbeddingEstimator
from sktabembed._estimators.data import Data
from sktabembed._parameters import check_choice, check_flag, check_number, refuse
from sktabembed._training.losses import Objective


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(ClassifierMixin, EmbeddingEstimator):
    """What a classifier adds.

    Parameters
    ----------
    loss : "log_loss" or callable, default="log_loss"
        A callable takes the tensors ``(logits, target)`` and returns one loss for each row. Two
        classes have one logit and a target of 0.0 or 1.0; more have class indices.
    class_weight : dict, "balanced" or None, default=None
        Factors on the sample weights, by label. ``"balanced"`` gives each class the same total.
    calibrate : bool, default=True
        Soften overconfident probabilities by a temperature found on the held-out rows. The
        held-out loss is then measured after that correction.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels; for a multilabel target, the positions of its columns.
    """

    loss: Any = "log_loss"
    class_weight: Mapping[Any, float] | str | None = None
    calibrate: bool = True

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label of each row, or a 0/1 matrix for a multilabel target."""
        return self._class_coding.labels(self.predict_proba(X))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the members' mean probabilities, with columns in the order of ``classes_``."""
        return self._fitted.predict(self._read(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy; for a multilabel target, the share of rows that are all right."""
        predicted = self.predict(X)
        labels = read_labels(y, len(predicted), "y")
        return float(accuracy_score(labels, predicted, sample_weight=sample_weight))

    @property
    def classes_(self) -> np.ndarray:
        return self._class_coding.classes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False  # Of several columns, only 0/1 ones are taken.
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def _class_coding(self) -> ClassCoding:
        return cast(ClassCoding, self._fitted.coding)

    @property
    def _calibrates(self) -> bool:
        return self.calibrate and not callable(self.loss)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_flag("calibrate", self.calibrate)
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                check_number(f"class_weight[{label!r}]", weight)
        elif self.class_weight is None or isinstance(self.class_weight, str):
            check_choice("class_weight", self.class_weight, ("balanced", None))
        else:
            refuse("class_weight", self.class_weight, "a dict by label", ["balanced", None])

    def _objective(self) -> Objective:
        return Objective.for_classification(self.loss)

    def _read_target(self, y: Any, n_rows: int, argument: str) -> np.ndarray:
        return read_labels(y, n_rows, argument)

    def _weigh(self, data: Data, holdout: Data | None) -> tuple[Data, Data | None]:
        if self.class_weight is None:
            return data, holdout
        if data.y.ndim > 1:
            raise ValueError("class_weight has no meaning for a multilabel y. Use sample_weight.")
        totals = pd.Series(data.weights).groupby(data.y).sum()
        if isinstance(self.class_weight, str):
            factors = (totals.mean() / totals).where(totals > 0, 1).to_dict()
        else:
            factors = dict(self.class_weight)
            unknown = set(factors) - set(totals.index)
            # A fold may lack a rare class, so a spare key is a fault only if a class has none.
            if unknown and set(totals.index) - set(factors):
                raise ValueError(
                    f"class_weight has the labels {sorted(unknown, key=str)}, which y lacks. Use "
                    f"its own: {totals.index.tolist()}."
                )
        return _weighted(data, factors), holdout and _weighted(holdout, factors)

    def _coding(self, data: Data, trained: np.ndarray, objective: Objective) -> Coding:
        return ClassCoding.fit(data.y)


def _weighted(data: Data, factors: dict[Any, float]) -> Data:
    weights = data.weights * pd.Series(data.y).map(factors).fillna(1).to_numpy(np.float64)
    if not weights.any():
        raise ValueError("class_weight leaves every row a weight of zero. Make one positive.")
    return replace(data, weights=weights)
