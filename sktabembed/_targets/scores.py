"""What ``score`` returns."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, d2_pinball_score, r2_score

from sktabembed._targets.reading import is_plain, read_labels, read_raw_weights, read_values


def regression_score(
    y: Any, predicted: np.ndarray, weights: Any, quantiles: Sequence[float]
) -> float:
    """Return R² or, for several quantiles, their mean share of pinball loss explained."""
    y, weights = read_values(y, len(predicted), "y"), _read_weights(weights, len(predicted))
    if len(quantiles) < 2:
        return float(r2_score(y, predicted, sample_weight=weights))
    levels = zip(quantiles, np.moveaxis(predicted, -1, 0), strict=True)
    shares = [d2_pinball_score(y, p, sample_weight=weights, alpha=q) for q, p in levels]
    return float(np.mean(shares))


def accuracy(y: Any, predicted: np.ndarray, weights: Any) -> float:
    """Return the share of rows that are right, for labels of any type."""
    labels, weights = read_labels(y, len(predicted), "y"), _read_weights(weights, len(predicted))
    if labels.ndim > 1 or predicted.ndim > 1 or (is_plain(labels) and is_plain(predicted)):
        return float(accuracy_score(labels, predicted, sample_weight=weights))
    codes, classes = pd.Index(predicted).factorize()
    found = classes.get_indexer(labels)
    if (found < 0).all() and not isinstance(labels[0], type(predicted[0])):
        raise ValueError(
            f"y has labels such as {labels[0]!r}, and the model's are such as {predicted[0]!r}. "
            "Give them the type that they had in fit."
        )
    return float(np.average(found == codes, weights=weights))


def _read_weights(weights: Any, n_rows: int) -> np.ndarray | None:
    return None if weights is None else read_raw_weights(weights, n_rows, "sample_weight")
