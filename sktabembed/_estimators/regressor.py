"""The regression side of every estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score

from sktabembed._estimators.applying import apply, predictions_and_truth
from sktabembed._estimators.base import EmbeddingEstimator, Self
from sktabembed._targets.objective import Objective
from sktabembed._targets.task import Regression


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(RegressorMixin, EmbeddingEstimator):
    """What a regressor adds.

    Parameters
    ----------
    loss : str or callable, default="squared_error"
        ``"squared_error"``, ``"absolute_error"``, ``"huber"``, ``"poisson"`` or ``"quantile"``; or
        a function of the tensors ``(prediction, target)``, both standardised, that returns one
        loss for each row.
    quantile : float, sequence of float or None, default=None
        The level, or the increasing levels, of ``loss="quantile"``. Their predictions never cross.
    """

    loss: Any = "squared_error"
    quantile: float | Sequence[float] | None = None

    def partial_fit(self: Self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on one chunk of rows.

        The first call fixes the columns' roles and scaling, so give it a random sample of the
        whole. Each call is one pass, with no holdout, and goes on from the last call or from
        ``fit``. The learning rate falls slowly to a tenth, unless ``schedule="constant"``.
        """
        self._partial_fit(X, y, sample_weight)
        return self

    def predict(self, X: Any) -> Any:
        """Return the members' mean prediction, in the target's units.

        The shape is ``(n_rows,)``, with an axis added for several targets, then one for several
        quantiles. For a Dask DataFrame it is a lazy Series, or a DataFrame of those two axes.
        """
        return apply(self, "_predict", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² or, for several quantiles, their mean share of pinball loss explained."""
        predicted, y, weights = predictions_and_truth(self, X, y, sample_weight)
        if self._fitted.target_transform.n_quantiles == 1:
            return float(r2_score(y, predicted, sample_weight=weights))
        levels = zip(self._task().objective.quantiles, np.moveaxis(predicted, -1, 0), strict=True)
        shares = [d2_pinball_score(y, p, sample_weight=weights, alpha=q) for q, p in levels]
        return float(np.mean(shares))

    def _task(self) -> Regression:
        return Regression(Objective.for_regression(self.loss, self.quantile))
