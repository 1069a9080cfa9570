"""Forecast each series from smoothed values of its history.

A forecast is a linear function of a series' levels, trends and seasons, whose coefficients depend
on the horizon, plus boosted trees that also read the row's other columns. Both work in multiples
of the series' recent size, so all series teach one model, and a trend needs no extrapolation.

Whatever ``predict`` calls also writes the ONNX graph, so it keeps to what ``_onnx.values`` has.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.levels import UNSEEN
from sktabembed._columns.table import pick
from sktabembed._features.calendar import CalendarEffects
from sktabembed._features.derived.steps import Combinations, hash_rows
from sktabembed._features.encoder import Encoded
from sktabembed._features.steps import MIN_STORED_ROWS, FeatureStep, TypedTable
from sktabembed._model.trees import Forest

# Each row counts this much less than the next. With the first, the latest of three rows has just
# under half the weight, so that no stored mean is mostly one row's.
DECAYS = np.array([0.62, 0.85, 0.95, 0.99])
# A season that has been seen this often has a slow mean too.
MANY_TURNS, SLOW_DECAY = 50, 0.9
# What is smoothed: the target, its period, its absolute value, and how far it lay from the level.
VALUE, PERIOD, SIZE, SURPRISE, N_SMOOTHED = range(5)
# A place in a season has a VALUE, a PERIOD and a COUNT. While it has 0, 1 or 2 rows, it keeps
# this share of its means, and takes the rest from its neighbours.
COUNT, KEPT_SHARES = 2, np.array([1, 0.5, 0.8, 1])
# Simple forecasts, as the positions of the terms that they add up: three levels, a trend, the
# season's value, the season around the level, and the season with its trend.
SIMPLE_FORECASTS: Any = ([], [0], [2], [5, 6], [7], [8], [7, 15])
# A trend keeps its pace for half the history's length, and then half of it for one length more.
FADING = np.array([[0, 0.5, 1.5], [0, 0.5, 1]])
# The networks may move a forecast by this many times its series' size, so one of zeros stays there.
MAX_PULL = 3.0
# The trees read float32, and a missing value as the lowest.
MAX_INPUT, MAX_PERIOD = 1e30, 1e12


class Rows(TypedTable):
    """A table with the two things that a graph does in another way."""

    def features(self, step: FeatureStep) -> list[np.ndarray]:
        return step.transform(self, None)

    def trees(self, forest: Forest, inputs: np.ndarray) -> np.ndarray:
        return forest.predict(Encoded(inputs, inputs, inputs[:, :0], inputs[:, :0]))[:, 0]


@dataclass
class History:
    """Exponentially weighted means of each series.

    Number 0, which an unknown series gets, holds the total of all as a multiple of its usual size.
    """

    lengths: np.ndarray
    decays: np.ndarray
    strides: np.ndarray
    """For each season: its periods, its decay, and the periods between neighbouring places."""
    places: np.ndarray
    """For each series, the places of one season after those of another."""
    means: np.ndarray
    """By series and decay: the ``N_SMOOTHED``, then the value and period that each season held."""
    ends: np.ndarray
    """Each series' number of rows, and its last period."""

    @classmethod
    def empty(cls, lengths: list[int], n_periods: float) -> "History":
        """Without any seasons it gets one of a single period, so that no array is empty."""
        seasons = list(zip(lengths or [1], [DECAYS[0]] * 2, [1, *lengths], strict=False))
        seasons += [(n, SLOW_DECAY, s) for n, _, s in seasons if 1 < n < n_periods / MANY_TURNS]
        shapes = (sum(n for n, _, _ in seasons), 3), (4, N_SMOOTHED + 2 * len(seasons)), (2,)
        return cls(*map(np.array, zip(*seasons, strict=True)), *(np.zeros((0, *s)) for s in shapes))

    def recall(self, numbers: Any, periods: Any) -> list[Any]:
        """Return the rows' ``ends``, ``means`` and ``places``, then the last two of series 0."""
        found = [pick(self.ends, numbers)]
        for chosen in (numbers, numbers * 0):
            positions = self._positions(chosen, periods)
            found += [pick(self.means, chosen), pick(self.places.reshape(-1, 3), positions)]
        return found

    def add(self, numbers: np.ndarray, period: int, values: np.ndarray) -> None:
        """Take in the rows of one period."""
        if size := self.means[numbers, -1, SIZE].sum():
            total = values[self.ends[numbers, 0] > 0].sum()
            numbers, values = np.r_[numbers, 0], np.r_[values, total / size]
        row, means = np.c_[values, np.full(len(values), period)], self.means[numbers]
        where = numbers[:, None], self.lengths.cumsum() - self.lengths + period % self.lengths
        old, seen = np.split(self.places[where], [COUNT], axis=2)
        held, counts = np.where(seen > 0, old, row[:, None]), self.ends[numbers, 0] + 1
        season = (seen[:, 0, 0] > 0) * (old[:, 0, VALUE] - means[:, 1, N_SMOOTHED])
        surprise = abs(values - means[:, 1, VALUE] - season) * (counts > 1)
        new = np.c_[row, abs(values), surprise, held.reshape(len(row), 2 * len(self.lengths))]
        self.places[where] = np.dstack([_moved(old, row, self.decays, seen + 1), seen + 1])
        self.means[numbers] = _moved(means, new, DECAYS, counts[:, None, None])
        self.ends[numbers] = np.c_[counts, row[:, PERIOD]]

    def blur(self, numbers: np.ndarray, periods: np.ndarray) -> None:
        """Once these rows are added, leave no value that is mostly one row's."""
        numbers, periods = np.r_[numbers, 0 * numbers], np.r_[periods, periods]
        positions = self._positions(numbers, periods)[..., 0]
        blurred = self.blurred(numbers, periods, *self.recall(numbers, periods)[1:3])
        self.places.reshape(-1, 3)[positions, :COUNT] = blurred
        is_short = self.ends[:, 0] < MIN_STORED_ROWS
        self.places[is_short] = self.means[is_short] = self.ends[is_short] = 0

    def blurred(self, numbers: Any, periods: Any, means: Any, places: Any) -> Any:
        """Mix the recalled places with their neighbours, by how few rows they have by now."""
        near = np.where(places[..., COUNT:] > 0, places[..., :COUNT], means[:, :1, None, :COUNT])
        counts = self.recall(numbers, periods)[2][:, :, 0, COUNT:]
        kept = KEPT_SHARES.take(counts.astype(int), mode="clip")
        return kept * near[:, :, 0] + (1 - kept) * near[:, :, 1:].mean(axis=2)

    def _positions(self, numbers: Any, periods: Any) -> Any:
        near = (periods[:, None, None] + np.outer(self.strides, [0, -1, 1])) % self.lengths[:, None]
        starts = self.lengths.cumsum() - self.lengths
        return numbers[:, None, None] * self.lengths.sum() + starts[:, None] + near


def _moved(means: np.ndarray, row: np.ndarray, decays: np.ndarray, counts: np.ndarray) -> Any:
    """Return the means of so many rows, from those of all but the last."""
    return means + (1 - decays[:, None]) / (1 - decays[:, None] ** counts) * (row[:, None] - means)


@dataclass
class Forecaster:
    """The forecasts of one output: a target, one of its quantiles, or a class's probability."""

    column: int
    origin: float
    step: float
    """A row's *period* is its time past the ``origin``, in whole steps."""
    index: Combinations
    """Its columns tell the series apart, and its one feature is a series' number."""
    inputs: list[int]
    """The columns that the trees read."""
    calendar: list[CalendarEffects]
    center: float
    scale: float
    """They take the standardised output to the target's units, in which 0 means nothing sold."""
    floor: float
    slack: float
    """They are added to a series' size, so that none is 0, and to what ``MAX_PULL`` allows."""
    n_periods: float
    knots: np.ndarray
    history: History
    coefficients: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Those of the terms, at each of the ``knots``, which are logarithms of horizons."""
    forest: Forest | None = None
    shares: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The weight of the model's other predictors, at each of the ``knots``."""
    spreads: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The coefficients that make a mean absolute error of the ``spread_terms``."""
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    """Quantiles of the backtest's absolute errors, as multiples of that mean."""
    distrust: float = 0.0
    """The other predictors count half where they differ by a series' noise divided by this."""

    def locate(self, rows: Any) -> tuple[Any, Any]:
        """Return the number of each row's series, and its period."""
        steps = np.nan_to_num((rows[self.column].astype(float) - self.origin) / self.step)
        periods = np.rint(np.clip(steps, -MAX_PERIOD, MAX_PERIOD)).astype(np.int64)
        numbers = rows.features(self.index)[0] if self.index.columns else periods * 0 + 1
        return numbers.astype(np.int64), periods

    def describe(self, periods: Any, recalled: Any, effects: list[Any], inputs: Any) -> Any:
        """Return each row's horizon, level and scale, its terms, and the trees' inputs.

        The *terms* are differences from the level, of which the forecast is a weighted sum.
        """
        ends, means, places, common, shared = recalled
        last, horizons = ends[:, 1], np.maximum(periods - ends[:, 1], 1)
        faded = np.interp(horizons, *self.n_periods * FADING)
        levels, times = ([means[:, k, i] for k in range(len(DECAYS))] for i in (VALUE, PERIOD))
        level, scale = levels[1], means[:, 1, SIZE] + self.floor
        terms = [levels[k] - level for k in (0, 2, 3)]
        for k in (1, 2):
            slope = (levels[k] - levels[k + 1]) / np.maximum(times[k] - times[k + 1], 0.01)
            terms += [slope * faded, slope * (last - times[1])]
        for i, length in enumerate(self.history.lengths):
            near, value = places[:, i], places[:, i, 0, VALUE]
            held = [means[:, k, N_SMOOTHED + 2 * i] for k in range(len(DECAYS))]
            growth = np.minimum((abs(level) + scale / 20) / (abs(held[1]) + scale / 20), 2) - 1
            found = [value - level, value - held[1], (value - held[1]) * growth]
            found += [held[k] - held[1] for k in (0, 2, 3)]
            gaps = (np.where(near[:, n, COUNT] > 0, near[:, n, VALUE] - value, 0) for n in (1, 2))
            found.append(sum(gaps))
            for k in (1, 3):  # The rise from one season to the next is a trend that none blurs.
                lag = times[k] - means[:, k, N_SMOOTHED + 2 * i + 1]
                slope = (levels[k] - held[k]) / np.maximum(lag, length / 4)
                found.append(slope * (last + faded - near[:, 0, PERIOD] - lag))
            terms += [np.where(near[:, 0, COUNT] > 0, term, 0) for term in found]
        for i in range(len(self.history.lengths)):  # The season of all the series is less noisy.
            value, before, after = (shared[:, i, n, VALUE] for n in range(3))
            found = [value - common[:, k, N_SMOOTHED + 2 * i] for k in (1, 3)]
            size = np.where(shared[:, i, 0, COUNT] > 0, means[:, 1, SIZE], 0)
            terms += [term * size for term in (*found, before + after - 2 * value)]
        terms = [term / scale for term in terms] + effects
        others = [horizons, scale / self.floor, level / scale, means[:, 2, SURPRISE] / scale]
        others += [periods % length for length in np.unique(self.history.lengths)]
        inputs = np.column_stack(terms + others + inputs)
        return horizons, level, scale, np.column_stack(terms), inputs

    def by_knot(self, horizons: Any) -> Any:
        shares = [np.interp(np.log(horizons), self.knots, row) for row in np.eye(len(self.knots))]
        return np.column_stack(shares)

    def linear(self, horizons: Any, terms: Any, inputs: Any) -> tuple[Any, Any]:
        """Return the weighted sum of the terms, and the trees' inputs with that in front."""
        products = (self.by_knot(horizons) @ self.coefficients) * terms
        total = products @ np.ones(self.coefficients.shape[1])
        inputs = np.nan_to_num(np.column_stack([total, inputs]), nan=-MAX_INPUT)
        return total, np.clip(inputs, -MAX_INPUT, MAX_INPUT).astype(np.float32)

    def pull(self, means: Any, gaps: Any) -> Any:
        limit = MAX_PULL * means[:, 2, SIZE] + self.slack
        doubts = self.distrust * gaps / (means[:, 2, SURPRISE] + 1e-3 * self.floor)
        return np.clip(gaps / (1 + doubts * doubts), 0 - limit, limit)

    def predict(self, rows: Any, usual: Any, otherwise: Any) -> Any:
        """Blend each forecast with the ``usual`` prediction. A new series gets ``otherwise``."""
        numbers, periods = self.locate(rows)
        ends, means, *_ = recalled = self.history.recall(numbers, periods)
        effects = [effect for step in self.calendar for effect in rows.features(step)]
        inputs = [rows[j] for j in self.inputs]
        horizons, level, scale, *parts = self.describe(periods, recalled, effects, inputs)
        change, inputs = self.linear(horizons, *parts)
        found = level + scale * (change + rows.trees(self.forest, inputs))
        pulls = self.pull(means, usual * self.scale + self.center - found)
        found = found + pulls * (self.by_knot(horizons) @ self.shares)
        return np.where(numbers * ends[:, 0] > 0, (found - self.center) / self.scale, otherwise)

    def spread_terms(self, horizons: np.ndarray, recalled: Any) -> np.ndarray:
        """Return a series' noise, size and season, each also times powers of the horizon."""
        _, means, places, *_ = recalled
        level, noise = means[:, 1:2, VALUE], means[:, 2, SURPRISE]
        seasons = np.where(places[:, :, 0, COUNT] > 0, places[:, :, 0, VALUE], level)
        sizes = noise, means[:, 1, SIZE] + self.floor, *abs(np.c_[seasons, seasons - level]).T
        return np.column_stack([size * horizons**power for power in (0, 0.5, 1) for size in sizes])

    def margins(self, rows: Rows, coverage: float) -> np.ndarray:
        """Return half the standardised width of each row's interval, or NaN for a new series."""
        numbers, periods = self.locate(rows)
        ends, means, *_ = recalled = self.history.recall(numbers, periods)
        horizons = np.maximum(periods - ends[:, 1], 1)
        spreads = self.spread_terms(horizons, recalled) @ self.spreads
        # The trend is in doubt beyond the tested horizons, and as far as the blend leaves it out.
        untested = (horizons - np.exp(self.knots[-1])).clip(min=0)
        rise, time = (means[:, 1, :SIZE] - means[:, 3, :SIZE]).T
        untested *= rise**2 / (rise**2 + means[:, 2, SURPRISE] ** 2 + 1e-300)  # Noise is no trend.
        doubt = (
            (untested + horizons * (self.by_knot(horizons) @ self.shares)) * rise / time.clip(0.01)
        )
        margins = np.hypot(spreads * np.quantile(self.scores, coverage), doubt * coverage)
        return np.where(numbers * ends[:, 0] > 0, margins / self.scale, np.nan)

    def enroll(self, rows: Rows, is_usable: np.ndarray) -> None:
        """Give a number and an empty history to each new series that has enough rows."""
        index, history = self.index, self.history
        if index.columns:
            is_new = is_usable & (self.locate(rows)[0] == 0)
            for j in (j for j in index.columns if rows.columns[j].role == "category"):
                is_new &= rows[j] != UNSEEN
            hashes = hash_rows(rows[j][is_new] for j in index.columns)
            keys, counts = np.unique(hashes, return_counts=True)
            keys = np.r_[index.keys, keys[counts >= MIN_STORED_ROWS]]
            numbers = np.r_[index.values[:-1, 0], len(index.keys) : len(keys)]
            index.keys, index.values = np.sort(keys), np.r_[numbers[keys.argsort()], 0][:, None]
        history.places, history.means, history.ends = (
            np.concatenate([part, np.zeros((max(2, len(index.keys)) - len(part), *part.shape[1:]))])
            for part in (history.places, history.means, history.ends)
        )

    def update(self, rows: Rows, is_usable: np.ndarray, standardized: np.ndarray) -> Iterator[int]:
        """Add the rows that are later than the rest of their series, yielding after each period."""
        self.enroll(rows, is_usable)
        (numbers, periods), values = self.locate(rows), standardized * self.scale + self.center
        counts, last = self.history.ends[numbers].T
        new = np.flatnonzero(is_usable & (numbers > 0) & ((counts == 0) | (periods > last)))
        for period, part in sorted(pd.Series(new).groupby(periods[new]).indices.items()):
            self.history.add(numbers[new[part]], period, values[new[part]])
            yield period
        self.history.blur(numbers[new], periods[new])
