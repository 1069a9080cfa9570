"""The regression side of every estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from sklearn.base import RegressorMixin

from sktabembed._estimators.applying import apply, predictions_and_truth
from sktabembed._estimators.base import EmbeddingEstimator, Self
from sktabembed._estimators.tables import Predictor, TableEstimator
from sktabembed._model.model import Model
from sktabembed._targets.objective import Objective
from sktabembed._targets.scores import regression_score
from sktabembed._targets.task import Regression
from sktabembed._targets.transforms import ValueTransform


class PredictsValues(RegressorMixin, TableEstimator[Predictor]):
    def predict(self, X: Any) -> Any:
        """Return the members' mean prediction, in the target's units.

        The shape is ``(n_rows,)``, with an axis added for several targets, then one for several
        quantiles. For a Dask DataFrame it is a lazy Series, or a DataFrame of those two axes.
        """
        return apply(self, "_predict", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² or, for several quantiles, their mean share of pinball loss explained."""
        predicted, y, weights = predictions_and_truth(self, X, y, sample_weight)
        return regression_score(y, predicted, weights, self._fitted_quantiles)

    @property
    def _fitted_quantiles(self) -> Sequence[float]:
        return ()


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(PredictsValues[Model], EmbeddingEstimator):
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

    @property
    def _fitted_quantiles(self) -> Sequence[float]:
        transform = cast(ValueTransform, self._fitted.target_transform)
        if transform.quantiles or transform.n_quantiles == 1:
            return transform.quantiles
        return self._task().objective.quantiles  # Format 1 has them only as the parameter.

    def _task(self) -> Regression:
        return Regression(Objective.for_regression(self.loss, self.quantile))
