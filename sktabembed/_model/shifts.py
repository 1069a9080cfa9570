"""How a model treats rows unlike those it was validated on: later ones, and new groups."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sktabembed._features.steps import TypedTable
from sktabembed._model.series import Forecaster
from sktabembed._targets.transforms import MIN_PROBABILITY, TargetTransform

# Of the variance that later rows add, this share grows with the horizon, as a random walk's does.
GROWING_SHARE = 0.6
# Without a time column every row is taken to be in the middle of a backtest's period.
USUAL_HORIZON = 0.5
# A history is cut into this many parts, to see how the target moved from each to the next.
N_ERAS = 4


@dataclass
class Later:
    """What a backtest showed about the rows after the training period."""

    column: int | None
    end: float
    span: float
    """The length of the backtest's period. A *horizon* is the time past ``end``, in this unit."""
    weights: np.ndarray
    """The predictors' weights for later rows."""
    slopes: np.ndarray
    """Each standardised output's rise for a horizon of 1; under a log link, its logarithm's."""
    center: np.ndarray
    temperature: float = 1.0
    """It softens a classifier's probabilities towards ``center``, the classes' shares."""
    widening: np.ndarray | None = None
    """Each target's added variance over the backtest, as a multiple of that inside the period."""
    slope_spread: np.ndarray | float = 0.0
    """How far the history's slopes lay from ``slopes``. A calm backtest does not rule them out."""
    fading: np.ndarray = field(default_factory=lambda: np.array([[0.0, 4.0], [0.0, 4.0]]))
    """Some horizons, and how many ``slopes`` each adds. After the last, the trend has stopped."""
    lift: np.ndarray | float = 0.0
    """What the rises start from, where ``partial_fit`` has moved the ``end``."""
    bounds: np.ndarray | None = None
    """The lowest and the highest value of each standardised output."""
    placeholders: list[float] = field(default_factory=list)
    """Times such as 9999-12-31, which training rows had, and so are not later."""
    forecasters: list[Forecaster] = field(default_factory=list)
    """If there are series, one for each output. Only a new series then goes by the ``slopes``."""

    def horizons(self, rows: Any) -> Any:
        """Return each row's horizon, which is 0 inside the period and for an unknown time."""
        if self.column is None:
            return np.full(len(rows), USUAL_HORIZON)
        times = rows[self.column].astype(np.float64)
        is_later = (times > self.end) & ~np.isin(times, self.placeholders)
        return np.where(is_later, (times - self.end) / self.span, 0.0)

    def predict(self, rows: Any, usual: Any, horizons: Any, transform: TargetTransform) -> Any:
        """Turn the predictors' ``usual`` results into the model's. It also writes the graph."""
        found = self.adjust(usual, horizons, transform.link)
        if self.forecasters and np.any(horizons):
            ones = enumerate(self.forecasters)
            found = np.column_stack([f.predict(rows, usual[:, i], found[:, i]) for i, f in ones])
        found = self.bounded(found, transform)
        return found if self.column is None else np.where(horizons[:, None] > 0, found, usual)

    def adjust(self, usual: Any, horizons: Any, link: str) -> Any:
        """Return standardised predictions of later rows with the trend or the temperature."""
        if self.temperature != 1:
            pairs = (np.clip(p, MIN_PROBABILITY, 1 - MIN_PROBABILITY) for p in (usual, self.center))
            (usual, center), share = pairs, 1 / self.temperature
            found = usual**share * center ** (1 - share)
            if link == "sigmoid":
                return found / (found + (1 - usual) ** share * (1 - center) ** (1 - share))
            return found / (found @ np.ones((len(center), 1)))
        rises = np.interp(horizons, *self.fading)[:, None] * self.slopes + self.lift
        return usual * np.exp(rises) if link == "log" else usual + rises

    def bounded(self, predicted: Any, transform: TargetTransform) -> Any:
        """Keep within the bounds, with probabilities that add up and quantiles in order."""
        if self.bounds is None:
            return predicted
        predicted = np.clip(predicted, *self.bounds)
        if transform.link == "softmax":
            return predicted / (predicted @ np.ones((transform.n_outputs, 1)))
        found: list[Any] = []
        for i in range(transform.n_outputs):
            least = found[-1] if i % transform.n_quantiles else -np.inf
            found.append(np.maximum(predicted[:, i], least))
        return np.column_stack(found)

    def added_variance(self, horizons: np.ndarray) -> np.ndarray:
        """Return it for each row and target, as a multiple of the variance inside the period."""
        assert self.widening is not None
        growth = 1 - GROWING_SHARE + GROWING_SHARE * horizons / USUAL_HORIZON
        return np.outer(growth * (horizons > 0), self.widening)


@dataclass
class TimeRange:
    """The training range of a column that may be a time, and how the target moved along it."""

    column: int
    low: float
    high: float
    placeholders: list[float]
    change: np.ndarray
    """How far each standardised output moved in one of the range's ``N_ERAS``."""


def variance_beyond(ranges: list[TimeRange], later: Later | None, table: TypedTable) -> np.ndarray:
    """Return what lying outside a range adds, if a trend or a random walk went on out there."""
    eras = {}  # How far each row is past a range or, if negative, before it.
    for one in ranges:
        times = table[one.column].astype(np.float64)
        gaps = np.nan_to_num(times - times.clip(one.low, one.high)) / (one.high - one.low)
        eras[one.column] = np.where(np.isin(times, one.placeholders), 0, N_ERAS * gaps)
    # In the backtest, the other columns ran on with the time, so as much of that is allowed for.
    tested = np.maximum(eras.get(later.column, 0), 0) if later and later.column is not None else 0
    variances = np.zeros((len(table), 1))
    for one in ranges:
        untested = np.maximum(eras[one.column] - tested, 0) - eras[one.column].clip(max=0)
        variances = np.maximum(variances, np.outer(untested + untested**2, one.change**2))
    return variances


@dataclass
class Backtest:
    """The period that was held out, and the score on it."""

    start: float
    end: float
    n_rows: int
    score: float
    naive_score: float = np.nan
