"""Turn ``y`` into the numbers that a network is trained on, and its outputs back again."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from sktabembed._targets.objective import Objective, add_offset

MAX_CLASSES = 10_000
# Feature steps see this many classes or targets at most: the most frequent, or the first.
MAX_SIGNALS = 8
MIN_PROBABILITY = 1e-7
# A robust scale is at most this many times the 90th percentile of the distance from the median.
MAX_SPREAD = 4
# The largest argument passed to sinh, which overflows soon after.
MAX_ASINH = 700.0
# Within this range, expm1 is finite and above -1.
LOG1P_RANGE = (-36.0, 700.0)

# The mean ranks from which each class but the lowest is predicted. For two classes that is one
# probability. ``None`` gives the most probable class.
Threshold = float | np.ndarray | None


@dataclass
class ValueTransform:
    """Standardises each regression target separately, so that none dominates the loss."""

    center: np.ndarray
    scale: np.ndarray
    link: str
    """``"identity"``, ``"log"``, or ``"sorted"`` for several quantiles of each target."""
    n_quantiles: int = 1
    asinh_targets: list[int] = field(default_factory=list)
    """The targets with outliers. Their scaled values go through asinh, which keeps their order."""
    quantiles: list[float] = field(default_factory=list)
    """The quantile levels that the outputs were trained for."""
    has_offset: bool = False
    """Whether the fit had an offset. The network predicts for an offset of 0."""
    signs: list[int] = field(default_factory=list)
    """For each target, 1 if it was never negative, -1 if it was never positive, and else 0."""
    log1p: bool = False
    """Whether it is ``log(1 + y)`` that is standardised."""

    @classmethod
    def fit(cls, y: np.ndarray, weights: np.ndarray, objective: Objective) -> "ValueTransform":
        y = (np.log1p(y) if objective.log1p else y).reshape(len(y), -1)
        size = np.abs(y).max(axis=0)
        size[size == 0] = 1
        y = y / size  # Its square must neither overflow nor vanish.
        mean = np.average(y, axis=0, weights=weights)
        if objective.link == "log":
            return cls(np.zeros_like(mean), mean * size, "log")
        spread = np.sqrt(np.average((y - mean) ** 2, axis=0, weights=weights))
        fitted = cls(mean * size, spread * size, objective.link, objective.n_quantiles)
        return replace(fitted, quantiles=list(objective.quantiles), log1p=objective.log1p)

    def robust(self, y: np.ndarray) -> "ValueTransform":
        """Return a copy with a smaller scale for each target whose outliers inflated it."""
        center, scale, narrowed = self.center.copy(), self.scale.copy(), []
        for j, values in enumerate(y.reshape(len(y), -1).T):
            median = np.median(values)
            distances = np.abs(values[values != median] - median)
            if distances.size and (bound := MAX_SPREAD * np.quantile(distances, 0.9)) < scale[j]:
                center[j], scale[j] = median, bound
                narrowed.append(j)
        return replace(self, center=center, scale=scale, asinh_targets=narrowed)

    @property
    def n_outputs(self) -> int:
        return self.center.size * self.n_quantiles

    def logged(self, y: np.ndarray) -> np.ndarray:
        """Return values on the scale of ``center`` and ``scale``."""
        return np.log1p(y) if self.log1p else y

    def unlogged(self, values: np.ndarray) -> np.ndarray:
        return np.expm1(values.clip(*LOG1P_RANGE)) if self.log1p else values

    def encode(self, y: np.ndarray) -> np.ndarray:
        # A constant target has the scale 0, which makes `decode` return it exactly.
        scale = np.where(self.scale > 0, self.scale, 1)
        scaled = (self.logged(y).reshape(len(y), -1) - self.center) / scale
        scaled[:, self.asinh_targets] = np.arcsinh(scaled[:, self.asinh_targets])
        return scaled.astype(np.float32)

    def decode(self, scaled: np.ndarray) -> np.ndarray:
        """Return values of shape (n_rows, n_targets, n_quantiles), without axes of length 1."""
        shape = (size for size in (self.center.size, self.n_quantiles) if size > 1)
        values = self.unscaled(scaled.astype(np.float64).reshape(len(scaled), -1))
        values = values.reshape(len(values), *shape)
        return values if self.has_offset else self.with_signs(values)

    def unscaled(self, values: np.ndarray) -> np.ndarray:
        """Undo ``encode`` for each output. It also writes the ONNX graph."""
        targets = np.arange(self.n_outputs) // self.n_quantiles
        if self.asinh_targets:
            widened = np.sinh(np.clip(values, -MAX_ASINH, MAX_ASINH))
            values = np.where(np.isin(targets, self.asinh_targets), widened, values)
        return self.unlogged(values * self.scale[targets] + self.center[targets])

    def with_offset(self, decoded: np.ndarray, offset: np.ndarray | None) -> np.ndarray:
        return self.with_signs(add_offset(decoded, offset, self.link))

    def with_signs(self, values: np.ndarray) -> np.ndarray:
        """Clip values at 0 if their target was never negative, or never positive."""
        if not any(self.signs):
            return values
        by_target = values.reshape(len(values), len(self.signs), -1)
        return np.where(by_target * np.c_[self.signs] < 0, 0.0, by_target).reshape(values.shape)

    def signal(self, encoded: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return the few targets that feature steps may look at."""
        return encoded[:, :MAX_SIGNALS]


@dataclass
class ClassTransform:
    """Class labels as indices, or the 0/1 matrix of a multilabel target."""

    classes: np.ndarray
    multilabel: bool = False
    order: np.ndarray | None = None
    """For an ordered categorical of over two classes, their positions from the lowest up."""

    n_quantiles = 1
    has_offset = False

    @classmethod
    def fit(cls, y: np.ndarray, declared: np.ndarray | None = None) -> "ClassTransform":
        """Find the classes in ``y``, or use the ``declared`` ones if ``y`` is only a part."""
        if y.ndim == 2:
            return cls(np.arange(y.shape[1]), multilabel=True)
        classes = np.unique(y if declared is None else declared)
        if classes.size == 1:
            raise ValueError(
                f"y has only one class, {classes.tolist()[0]!r}. A classifier needs rows of two."
            )
        cls.check_count(classes.size, len(y) if declared is None else None)
        return cls(classes)

    def ordered_by(self, levels: np.ndarray | None) -> "ClassTransform":
        """Return a copy whose classes have the order of these ``levels``, if all are among them."""
        if levels is None or self.classes.size == 2:
            return self
        places = pd.Index(levels).get_indexer(self.classes)
        return replace(self, order=places.argsort() if places.min() >= 0 else None)

    @staticmethod
    def check_count(n_classes: int, n_rows: int | None = None) -> None:
        if n_classes > MAX_CLASSES or (n_rows and n_classes > max(100, n_rows // 2)):
            raise ValueError(
                f"y has {n_classes:,} classes (the limit is {MAX_CLASSES:,} classes, of two rows "
                "on average). If it is a continuous target, use a regressor."
            )

    @property
    def public_classes(self) -> np.ndarray:
        return label_classes(self.classes.size) if self.multilabel else self.classes

    @property
    def ranked(self) -> np.ndarray:
        """The classes from the lowest to the highest. A *rank* is a position among these."""
        return self.classes if self.order is None else self.classes[self.order]

    @property
    def ranks(self) -> np.ndarray:
        return np.arange(self.classes.size) if self.order is None else self.order.argsort()

    @property
    def link(self) -> str:
        return "sigmoid" if self.multilabel or self.classes.size == 2 else "softmax"

    @property
    def n_outputs(self) -> int:
        return 1 if self.classes.size == 2 and not self.multilabel else self.classes.size

    def encode(self, y: np.ndarray) -> np.ndarray:
        if self.multilabel:
            return y.astype(np.float32)
        dtype = np.float32 if self.link == "sigmoid" else np.int64
        return class_indices(self.classes, y)[:, None].astype(dtype)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Return probabilities, a column for each class."""
        probabilities = outputs.astype(np.float64)
        if self.link == "sigmoid":  # float32 rounds a confident answer up to certainty.
            probabilities = probabilities.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)
        if self.multilabel:
            return probabilities
        if self.link == "sigmoid":
            return np.column_stack([1 - probabilities, probabilities])
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def labels(self, probabilities: np.ndarray, threshold: Threshold = None) -> np.ndarray:
        if threshold is not None:
            return self.ranked[np.digitize(probabilities @ self.ranks, np.atleast_1d(threshold))]
        if self.multilabel:
            return (probabilities > 0.5).astype(np.int64)
        return self.classes[probabilities.argmax(axis=1)]

    def signal(self, encoded: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return indicators of the classes that are most frequent in ``reference``."""
        if self.link == "sigmoid":
            return encoded[:, :MAX_SIGNALS]
        frequent = np.argsort(-np.bincount(reference[:, 0]), kind="stable")[:MAX_SIGNALS]
        return (encoded == frequent).astype(np.float32)


TargetTransform = ValueTransform | ClassTransform


def class_indices(classes: np.ndarray, y: np.ndarray) -> np.ndarray:
    indices = pd.Index(classes).get_indexer(y)
    if (indices < 0).any():
        raise ValueError(
            f"y_val has the label {y[indices < 0].tolist()[0]!r}, which y lacks. Drop those "
            "rows, or move some of them to the training rows."
        )
    return indices


def label_classes(n_labels: int) -> np.ndarray:
    """Return a multilabel ``classes_``. It is 2D, or scorers would take two labels for classes."""
    return np.tile([0, 1], (n_labels, 1))
