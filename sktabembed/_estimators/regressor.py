"""The regression side of every estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_pinball_score, r2_score

from sktabembed._columns.targets import Coding, ValueCoding, read_values
from sktabembed._estimators.applying import apply, predictions_and_truth
from sktabembed._estimators.base import EmbeddingEstimator, Self
from sktabembed._estimators.data import Data, check_target_count
from sktabembed._training.losses import Objective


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
        if self._fitted.coding.n_quantiles == 1:
            return float(r2_score(y, predicted, sample_weight=weights))
        levels = zip(self._objective().quantiles, np.moveaxis(predicted, -1, 0), strict=True)
        shares = [d2_pinball_score(y, p, sample_weight=weights, alpha=q) for q, p in levels]
        return float(np.mean(shares))

    def _objective(self) -> Objective:
        return Objective.for_regression(self.loss, self.quantile)

    def _read_target(self, y: Any, n_rows: int, argument: str) -> np.ndarray:
        values = read_values(y, n_rows, argument)
        if self.loss == "poisson" and values.min() < 0:
            raise ValueError(
                f"loss='poisson' needs counts or rates, but {argument} has the negative value "
                f"{values.min():g}. Correct it, or use another loss."
            )
        return values

    def _declare(self, data: Data, classes: Any) -> Data:
        if self.__sklearn_is_fitted__():
            coding = self._fitted.coding
            check_target_count(data.y, coding.n_outputs // coding.n_quantiles)
        return data

    def _coding(self, data: Data, trained: np.ndarray | slice) -> Coding:
        objective, y = self._objective(), data.y[trained]
        # A sample may lack the few rows that set the scale.
        values, weights = data.moments or (y, data.weights[trained])
        coding = ValueCoding.fit(values, weights, objective.link, objective.n_quantiles)
        return coding.robust(y) if objective.is_robust else coding
