"""Split conformal prediction intervals, on errors normalised by their predicted size."""

from dataclasses import dataclass

import numpy as np

from sktabembed._features.encoder import Encoded
from sktabembed._model.trees import Forest
from sktabembed._targets.transforms import ValueTransform


@dataclass
class Intervals:
    forest: Forest
    """Predicts the square root of the absolute error, from the features and the prediction."""
    floor: np.ndarray
    """Added to the sizes, so that none is zero. One for each target."""
    scores: np.ndarray
    """Evenly spaced quantiles of the normalised validation errors, as many as the effective number
    of rows: shape (n_quantiles, n_targets)."""
    power: float
    """Under a log link, errors are first divided by the prediction to half this power."""
    has_counts: bool = False
    """Whether the targets are whole numbers from 0 up."""

    @property
    def max_coverage(self) -> float:
        """The share of new errors that falls between the lowest score and the highest."""
        return 1 - 2 / (len(self.scores) + 1)

    def sizes(self, encoded: Encoded, standardized: np.ndarray) -> np.ndarray:
        """Return the predicted size of each error, which the ``scores`` were divided by."""
        return self.forest.predict(with_predictions(encoded, standardized)) ** 2 + self.floor

    def tails(self, coverage: float) -> np.ndarray:
        """Return the scores below and above 0 that cover this share of errors: (n_targets, 2)."""
        levels = [(1 - coverage) / 2, (1 + coverage) / 2]
        low, high = np.quantile(self.scores, levels, axis=0, method="weibull")
        return np.stack([low.clip(max=0), high.clip(min=0)], axis=1)


def predictions_and_scales(
    standardized: np.ndarray, transform: ValueTransform, offset: np.ndarray | None, power: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ``logged`` predictions, and the scale to divide their errors by."""
    predicted = transform.with_offset(transform.decode(standardized), offset)
    predicted = transform.logged(predicted).reshape(standardized.shape)
    scale = np.where(transform.scale > 0, transform.scale, 1)
    return predicted, scale * (predicted / scale) ** (power / 2)


def margin_ratios(
    standardized: np.ndarray, transform: ValueTransform, scaled: np.ndarray
) -> np.ndarray:
    """Return how far the ``scaled`` predictions move with the standardised ones."""
    if transform.link == "log":
        return np.asarray(scaled / standardized)
    return np.cosh(standardized * np.isin(range(transform.n_outputs), transform.asinh_targets))


def with_predictions(encoded: Encoded, standardized: np.ndarray) -> Encoded:
    return encoded._replace(flags=np.hstack([encoded.flags, standardized], dtype=np.float32))
