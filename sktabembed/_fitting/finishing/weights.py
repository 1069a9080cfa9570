"""Fit the weights for averaging a pack's members or an ensemble's candidates."""

import numpy as np
from scipy.optimize import nnls

from sktabembed._targets.reading import effective_rows

# The ridge for each model is (RIDGE + RIDGE_ROWS / n_rows) times the best model's squared error.
RIDGE, RIDGE_ROWS, MIN_RIDGE = 0.0005, 4, 1e-12


def mean_weights(
    errors: np.ndarray, row_weights: np.ndarray, max_rows: float = np.inf
) -> np.ndarray:
    """Return the non-negative weights, with a sum of 1, whose mean has the least squared error.

    ``errors`` are of shape ``(n_models, n_rows, n_outputs)``. A ridge pulls the weights towards
    equal, more strongly on fewer rows. It is scaled by the best model's error, so that it cannot
    give weight to a model that is far worse. The rows count as ``max_rows`` at most.
    """
    count, roots = len(errors), np.sqrt(row_weights, dtype=np.float64)
    flat = (errors * roots[:, None]).reshape(count, -1)
    products, n_rows = flat @ flat.T, effective_rows(row_weights)
    if not np.isfinite(products).all():
        return np.full(count, 1 / count)
    ridge = count * (RIDGE + RIDGE_ROWS / min(n_rows, max_rows)) * products.diagonal().min()
    products += (max(ridge, MIN_RIDGE * products.max()) or 1.0) * np.eye(count)
    # Least squares with an extra equation for the sum gives the constrained optimum, up to scale.
    system = np.vstack([np.linalg.cholesky(products / products.max()).T, np.ones(count)])
    weights = nnls(system, np.r_[np.zeros(count), 1])[0]
    return np.asarray(weights / weights.sum())
