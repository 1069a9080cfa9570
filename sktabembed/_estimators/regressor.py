"""The regression side of every estimator, with its prediction intervals."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, cast

import numpy as np
from scipy.special import ndtri

from sktabembed._columns.table import Table
from sktabembed._compat import RegressorMixin
from sktabembed._data.data import check_same_order
from sktabembed._estimators.applying import apply, predictions_and_truth
from sktabembed._estimators.base import EmbeddingEstimator, Self
from sktabembed._estimators.tables import TableEstimator, explains_holdouts
from sktabembed._features.encoder import Encoded
from sktabembed._model.intervals import margin_ratios, predictions_and_scales
from sktabembed._model.model import Model
from sktabembed._model.series import Rows
from sktabembed._model.shifts import variance_beyond
from sktabembed._parameters import check_number
from sktabembed._targets.objective import TWEEDIE_POWER, Objective, PlainLoss, read_offset
from sktabembed._targets.reading import regression_score
from sktabembed._targets.task import Regression
from sktabembed._targets.transforms import ValueTransform

FIT_HELP = inspect.getdoc(TableEstimator.fit) or ""


class PredictsValues(RegressorMixin, TableEstimator):
    """What all regressors share, the ensemble too."""

    def predict(self, X: Any) -> Any:
        """Return the blend's prediction in the target's units, with a column for several targets.

        ``X`` may also be a dict for one row, or a list of dicts. For a Dask DataFrame it is lazy.
        """
        return apply(self, "_predict", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² or, for several quantiles, their mean share of pinball loss explained."""
        predicted, y, weights = predictions_and_truth(self, X, y, sample_weight)
        return regression_score(y, predicted, weights, self._transform.quantiles)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Return bounds that hold about this share of new rows' targets, of shape ``(n_rows, 2)``.

        They are calibrated on the rows that ``fit`` held out, and wider where errors were larger.
        Several targets give ``(n_rows, n_targets, 2)``.
        """
        return _bounds(self._fitted, self._read(X), coverage, None)

    @property
    def _transform(self) -> ValueTransform:
        return cast(ValueTransform, self._fitted.target_transform)


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(PredictsValues, EmbeddingEstimator):
    loss: Literal[PlainLoss, "quantile"] | Callable[..., Any] = "squared_error"
    """``"squared_log_error"`` is that of ``log(1 + y)``, as in RMSLE. ``"poisson"``, ``"gamma"``
    and ``"tweedie"`` suit counts and costs, and have a log link. A callable takes the tensors
    ``(prediction, target)`` and returns one loss for each row. Under the squared error,
    predictions no better than chance are drawn towards the mean. Under the absolute, Huber and
    quantile losses, far values are fitted to a relative error."""
    quantile: float | Sequence[float] | None = None
    """The level, or increasing levels, of ``loss="quantile"``. Their predictions never cross."""
    tweedie_power: float = TWEEDIE_POWER
    """The power of ``loss="tweedie"``: between 1 (Poisson) and 2 (gamma)."""
    loss_units: Literal["standardized", "target"] = "standardized"
    """What a callable ``loss`` receives: values minus the target's mean and divided by its
    standard deviation, or values in the target's units."""

    @explains_holdouts
    def fit(
        self: Self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
        offset: Any = None,
        offset_val: Any = None,
    ) -> Self:
        """Fit the model to a table ``X``, which needs no encoding, and its targets ``y``.

        ``offset`` is a known part of each row's prediction, which ``predict`` takes too, and
        ``offset_val`` is that of ``X_val``. Under the Poisson, gamma and Tweedie losses it is
        ``log(exposure)``, and the prediction is proportional to the exposure. Under the others it
        is added, in the target's units.
        """
        holdout = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        others = {"groups": groups, "offset": offset, "offset_val": offset_val}
        self._adopt(self._fit(X=X, y=y, sample_weight=sample_weight, **holdout, **others))
        return self

    # Append the inherited docstring, less its first line, for the other arguments.
    fit.__doc__ = f"{inspect.getdoc(fit)}\n" + FIT_HELP.partition("\n")[2]

    def predict(self, X: Any, *, offset: Any = None) -> Any:
        """Return the members' mean prediction, in the target's units.

        The shape is ``(n_rows,)``, with an axis added for several targets, then one for several
        quantiles. For a Dask DataFrame it is a lazy Series, or a DataFrame of those two axes.
        ``X`` may also be a dict for one row, or a list of dicts. ``offset`` is as in ``fit``; 0
        gives the prediction for one unit of exposure.
        """
        return self._with_offset(super().predict(X), X, offset)

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None) -> float:
        """Return R² or, for several quantiles, their mean share of pinball loss explained."""
        predicted, y, weights = predictions_and_truth(self, X, y, sample_weight)
        predicted = self._with_offset(predicted, X, offset)
        return regression_score(y, predicted, weights, self._transform.quantiles)

    def predict_interval(self, X: Any, coverage: float = 0.9, *, offset: Any = None) -> np.ndarray:
        """Return bounds that hold about this share of new rows' targets, of shape ``(n_rows, 2)``.

        They are calibrated on the rows that ``fit`` held out, and wider where errors were larger.
        Several targets give ``(n_rows, n_targets, 2)``. ``offset`` is as in ``fit``.
        """
        table = self._read(X)
        offset = self._read_offset(offset, X, len(table))
        return _bounds(self._fitted, table, coverage, offset)

    def partial_fit(
        self: Self, X: Any, y: Any, sample_weight: Any = None, *, offset: Any = None
    ) -> Self:
        """Train on one chunk of rows.

        Each call is one pass, with no holdout, and goes on from the last call or from ``fit``. The
        model grows for new levels, missing values, wider ranges and columns that begin to vary.
        The learning rate falls slowly to a tenth, unless ``schedule="constant"``.
        """
        self._partial_fit(X, y, sample_weight, offset=offset)
        return self

    def _with_offset(self, predicted: Any, X: Any, offset: Any) -> Any:
        if isinstance(predicted, np.ndarray):
            offset = self._read_offset(offset, X, len(predicted))
            return self._transform.with_offset(predicted, offset)
        if np.any(self._read_offset(offset, X, np.size(offset))):
            raise TypeError("offset needs X in memory. Pass 0, and apply it to the lazy result.")
        return predicted

    def _read_offset(self, offset: Any, X: Any, n_rows: int) -> np.ndarray | None:
        check_same_order(X, offset=offset)
        if offset is None and self._transform.has_offset:
            raise ValueError(
                "This model was fitted with an offset, and needs one to predict. Pass the rows' "
                "offset, or offset=0 for one unit of exposure. Named scorers pass none: use "
                "scoring=None with set_score_request(offset=True)."
            )
        return None if offset is None else read_offset(offset, n_rows, self._transform)

    def _task(self) -> Regression:
        loss = self.loss, self.quantile, self.tweedie_power, self.loss_units
        return Regression(Objective.for_regression(*loss))


def _bounds(model: Model, table: Table, coverage: float, offset: np.ndarray | None) -> np.ndarray:
    check_number("coverage", coverage, positive=True, below=1)
    transform, intervals = model.target_transform, model.intervals
    assert isinstance(transform, ValueTransform)
    if transform.n_quantiles > 1:
        raise ValueError(
            "predict_interval needs a single prediction, and this model predicts several "
            "quantiles. Take those from predict, or fit with the default loss."
        )
    if intervals is None:
        raise ValueError(
            "predict_interval is calibrated on held-out rows, and this model has none: it had "
            "cv=None or too few rows, went through partial_fit with no backtest, or is from an "
            "earlier version. Refit it with cv='auto', or with X_val and y_val."
        )
    if coverage > intervals.max_coverage + 1e-12:
        raise ValueError(
            f"coverage={coverage} takes about {round(2 / (1 - coverage)):,} validation rows of "
            f"equal weight, and this model had {len(intervals.scores):,}. Ask for "
            f"{np.floor(1e4 * intervals.max_coverage) / 1e4} at most, or hold out more rows."
        )
    parts, power = [], intervals.power
    for rows in model.pieces(table):
        encoded = model.encoder.transform(piece := table.take(rows))
        standardized = model.predict_standardized(piece, encoded)
        offsets = None if offset is None else offset[rows]
        predicted, scales = predictions_and_scales(standardized, transform, offsets, power)
        ratios: Any = 1
        if model.time_ranges:
            ratios = margin_ratios(standardized, transform, predicted / scales)
        squares = _squared_margins(model, piece, encoded, standardized, ratios, coverage)
        parts.append(predicted[..., None] + scales[..., None] * np.sqrt(squares) * [-1, 1])
    bounds = transform.unlogged(np.concatenate(parts))
    if intervals.has_counts:  # A count stands for what rounds to it, so 0.3 must take in the 0.
        low, high = bounds[..., 0], bounds[..., 1]
        bounds = np.stack([np.minimum(low, low.round()), np.maximum(high, high.round())], axis=-1)
    bounds = transform.with_signs(bounds.clip(min=0) if transform.link == "log" else bounds)
    return bounds[:, 0] if transform.n_outputs == 1 else bounds


def _squared_margins(
    model: Model, table: Table, encoded: Encoded, means: np.ndarray, ratios: Any, coverage: float
) -> np.ndarray:
    """Return how far the bounds are from the prediction, squared: shape (n_rows, n_targets, 2).

    ``means`` are the standardised predictions. An unfamiliar value, a later time and one beyond its
    range each widen the bounds, and add up as independent variances do.
    """
    assert model.intervals is not None
    sizes = model.intervals.sizes(encoded, means)
    usual = (sizes[..., None] * model.intervals.tails(coverage)) ** 2
    squares = usual.copy()
    if model.fallback and model.fallback.model.intervals and (rows := model.new_groups(table)).size:
        fallback, part = model.fallback.model, table.take(rows)
        inputs = fallback.encoder.transform(part)
        wider = _squared_margins(fallback, part, inputs, means[rows], 1, coverage)
        squares[rows] = np.maximum(usual[rows], wider)
    typed, later, z = Rows(model.encoder.columns, table), model.later, ndtri((1 + coverage) / 2)
    if later is not None:
        horizons = later.horizons(typed)
        drift = z * np.outer(horizons, later.slope_spread)[..., None]
        squares += np.maximum(usual * later.added_variance(horizons)[..., None], drift**2)
    if later is not None and later.forecasters:  # A series' later rows have their own margins.
        margins = ratios * np.transpose([one.margins(typed, coverage) for one in later.forecasters])
        is_forecast = (horizons[:, None] > 0) & ~np.isnan(margins)
        squares[is_forecast] = margins[is_forecast, None] ** 2
    beyond = variance_beyond(model.time_ranges, later, typed) * ratios**2
    return np.asarray(squares + (model.unfamiliarity(typed)[:, None] + beyond)[..., None] * z**2)
