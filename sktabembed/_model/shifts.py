"""How a model treats rows unlike those it was validated on: later ones, and new groups."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, logit, softmax

from sktabembed._columns.roles import Column
from sktabembed._columns.table import Table
from sktabembed._features.steps import TypedTable
from sktabembed._targets.transforms import MIN_PROBABILITY

# A trend goes on for this many backtest periods, about as long as the history, and then stays.
MAX_TREND_HORIZON = 4.0
# Of the variance that later rows add, this share grows with the horizon, as a random walk's does.
GROWING_SHARE = 0.6
# Without a time column every row is taken to be in the middle of a backtest's period.
USUAL_HORIZON = 0.5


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
    """Each coded output's rise for a horizon of 1; under a log link, that of its logarithm."""
    center: np.ndarray
    temperature: float = 1.0
    """It softens a classifier's probabilities towards ``center``, the classes' shares."""
    widening: np.ndarray | None = None
    """Each target's added variance over the backtest, as a multiple of that inside the period."""
    slope_spread: np.ndarray | float = 0.0
    """How far the history's slopes lay from ``slopes``. A calm backtest does not rule them out."""

    def horizons(self, columns: list[Column], table: Table) -> np.ndarray:
        """Return each row's horizon, which is 0 inside the period and for an unknown time."""
        if self.column is None:
            return np.full(len(table), USUAL_HORIZON)
        times = TypedTable(columns, table)[self.column].astype(np.float64)
        return np.where(times > self.end, (times - self.end) / self.span, 0.0)

    def adjust(self, coded: np.ndarray, horizons: np.ndarray, link: str) -> np.ndarray:
        """Return the coded predictions with the trend or the temperature applied."""
        if self.temperature != 1:
            return np.where(horizons[:, None] > 0, self._softened(coded, link), coded)
        rises = np.outer(horizons.clip(max=MAX_TREND_HORIZON), self.slopes)
        return np.asarray(coded * np.exp(rises) if link == "log" else coded + rises)

    def added_variance(self, horizons: np.ndarray) -> np.ndarray:
        """Return it for each row and target, as a multiple of the variance inside the period."""
        assert self.widening is not None
        growth = 1 - GROWING_SHARE + GROWING_SHARE * horizons / USUAL_HORIZON
        return np.outer(growth * (horizons > 0), self.widening)

    def _softened(self, coded: np.ndarray, link: str) -> np.ndarray:
        own, center = (p.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY) for p in (coded, self.center))
        share = 1 / self.temperature
        if link == "sigmoid":
            return np.asarray(expit(share * logit(own) + (1 - share) * logit(center)))
        return np.asarray(softmax(share * np.log(own) + (1 - share) * np.log(center), axis=1))


@dataclass
class Backtest:
    """The period that was held out, and the score on it."""

    start: float
    end: float
    n_rows: int
    score: float
