"""Regression or classification: how ``y`` is read, weighted and transformed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._parameters import check_choice, check_flag, check_number
from sktabembed._targets.objective import Objective
from sktabembed._targets.reading import check_target_count, read_labels, read_values
from sktabembed._targets.transforms import ClassTransform, TargetTransform, ValueTransform


@dataclass(frozen=True)
class TargetSummary:
    """What is known about the whole target when only some of its rows are at hand."""

    class_totals: pd.Series | None = None
    """The total weight of each class."""
    moments: tuple[np.ndarray, np.ndarray] | None = None
    """A few made-up values and weights, with the mean and variance of the whole target."""
    extremes: np.ndarray | None = None
    """Rows of values, among which are the lowest and the highest of each target."""


@dataclass(frozen=True)
class Regression:
    objective: Objective

    has_classes = False
    calibrates = False
    class_weight = None

    def read(self, y: Any, n_rows: int, argument: str) -> np.ndarray:
        values = read_values(y, n_rows, argument)
        loss = self.objective.loss
        if self.objective.link == "log" and values.min() < 0:
            raise ValueError(
                f"loss={loss!r} needs counts, rates or amounts, but {argument} has the negative "
                f"value {values.min():g}. Correct it, or use another loss."
            )
        if self.objective.log1p and values.min() <= -1:
            raise ValueError(
                f"loss='squared_log_error' takes log(1 + y), so {argument} must be above -1, and "
                f"it has the value {values.min():g}. Correct it, or use another loss."
            )
        if loss == "gamma" and values.min() == 0:
            raise ValueError(
                f"loss='gamma' needs positive amounts, but {argument} has zeros. Drop those rows, "
                "or use loss='tweedie'."
            )
        others, last = values[:-1], values[-1]
        is_far = np.count_nonzero(others) > 10 and (abs(last) > 5 * abs(others).max(axis=0)).all()
        if is_far and np.allclose(last, others.sum(axis=0), rtol=1e-6, atol=0):
            raise ValueError(f"The last row of {argument} is the total of the others. Drop it.")
        return values

    def check_chunk(self, y: np.ndarray, classes: Any, known: Any) -> TargetSummary:
        """Check the targets of ``partial_fit`` against the ``known`` transform, if there is one."""
        if known is not None:
            check_target_count(y, known.n_outputs // known.n_quantiles)
        return TargetSummary()

    def target_transform(
        self, y: np.ndarray, weights: np.ndarray, trained: np.ndarray | slice, whole: TargetSummary
    ) -> TargetTransform:
        """Fit the target's scale on the ``trained`` rows."""
        # Prefer the whole target's moments: a sample may lack the outliers that set the scale.
        values, weights = whole.moments or (y[trained], weights[trained])
        transform = ValueTransform.fit(values, weights, self.objective)
        return transform.robust(y[trained]) if self.objective.is_robust else transform


@dataclass(frozen=True)
class Classification:
    objective: Objective
    class_weight: Mapping[Any, float] | str | None
    calibrate: bool

    has_classes = True

    def __post_init__(self) -> None:
        check_flag("calibrate", self.calibrate)
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                check_number(f"class_weight[{label!r}]", weight)
        else:
            check_choice("class_weight", self.class_weight, ("balanced", None), "a dict by label")

    @property
    def calibrates(self) -> bool:
        """Whether temperature scaling applies. With a custom loss the outputs may not be logits."""
        return self.calibrate and not callable(self.objective.loss)

    def read(self, y: Any, n_rows: int, argument: str) -> np.ndarray:
        return read_labels(y, n_rows, argument)

    def check_chunk(self, y: np.ndarray, classes: Any, known: Any) -> TargetSummary:
        """Check the labels of ``partial_fit`` against ``classes`` and the ``known`` transform."""
        if isinstance(self.class_weight, str):
            raise ValueError(
                "class_weight='balanced' needs all of y, and partial_fit sees a part. Pass a dict, "
                "as in dict(zip(classes, compute_class_weight('balanced', classes=classes, y=y)))."
            )
        if known is not None:
            check_target_count(y, len(known.classes) if known.multilabel else 1)
        if y.ndim > 1:
            return TargetSummary()
        if classes is not None:
            labels = np.unique(read_labels(list(classes), len(classes), "classes"))
            if known is not None and not pd.Index(labels).equals(pd.Index(known.classes)):
                raise ValueError(
                    f"classes={labels.tolist()} is not the same as on the first call, which had "
                    f"{known.classes.tolist()}. Leave it out, or start afresh."
                )
        elif known is not None:
            labels = known.classes
        else:
            raise ValueError(
                "classes must be passed on the first call to partial_fit. List every label that "
                "any chunk may have."
            )
        if (strangers := y[pd.Index(labels).get_indexer(y) < 0]).size:
            raise ValueError(
                f"y has the label {strangers.tolist()[0]!r}, which is not among the classes "
                f"{labels.tolist()[:20]}. Drop those rows, or start afresh with it in classes."
            )
        return TargetSummary(pd.Series(1.0, index=labels))

    def target_transform(
        self, y: np.ndarray, weights: np.ndarray, trained: np.ndarray | slice, whole: TargetSummary
    ) -> TargetTransform:
        """Find the classes in all the rows, including the validation rows."""
        totals = whole.class_totals
        return ClassTransform.fit(y, None if totals is None else totals.index.to_numpy())


Task = Regression | Classification


def class_totals(y: np.ndarray, weights: np.ndarray) -> pd.Series:
    """Return the total weight of each class."""
    return pd.Series(weights).groupby(y).sum()


def default_task(*, has_classes: bool) -> Task:
    """Return the task of the log loss or of the squared error."""
    if has_classes:
        return Classification(Objective("log_loss"), class_weight=None, calibrate=True)
    return Regression(Objective("squared_error"))
