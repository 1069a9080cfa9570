"""Fit small copies of the predictors on the past alone, and predict the latest rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sktabembed._data.reading import FitData
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.fitted import Fitted, Forecasts
from sktabembed._fitting.opening import split_and_prepare
from sktabembed._fitting.preparation import extended
from sktabembed._fitting.prepared import Prepared
from sktabembed._fitting.seeds import Seeds
from sktabembed._warnings import silenced

TIME_SHARE = 0.25
# Longer tables are sampled: the past, the rows to predict, and those watched after each epoch.
MAX_PAST_ROWS, MAX_HELD_ROWS, MAX_WATCHED_ROWS = 40_000, 20_000, 2000

Train = Callable[[FitConfig, Prepared, Seeds], dict[str, Fitted]]


def can_backtest(config: FitConfig, given: FitData) -> bool:
    """``cv=None`` asks for nothing to be held out, unless the time is declared as well."""
    timeline = given.timeline
    if timeline is None or not timeline.allows_backtest:
        return False
    y, groups = given.data.y[timeline.past], given.groups
    has_groups_to_split = groups is None or np.ptp(groups[timeline.past]) > 0
    is_wanted = timeline.is_declared or config.cv is not None
    return bool(is_wanted and has_groups_to_split and (y != y[0]).any())


def run_backtest(
    config: FitConfig, rows: Prepared, seeds: Seeds, n_splits: int, train: Train
) -> Forecasts | None:
    """``train`` on ``n_splits`` splits of the past, as the main fit will on all its ``rows``."""
    given, data = rows.given, rows.given.data
    if given.timeline is None or not can_backtest(config, given):
        return None
    seeds = Seeds(seeds.entropy + 1)
    of_X = rows.origins[: rows.n_trained if given.holdout else None]
    index = _sample(np.flatnonzero(given.timeline.held[of_X]), MAX_HELD_ROWS, seeds)
    if not index.size:  # The user's splits leave them all out.
        return None
    past = _sample(np.flatnonzero(given.timeline.past), MAX_PAST_ROWS, seeds)
    given = replace(given, data=data.weighing_only(past), holdout=None, stream=None)
    config = config.aside(TIME_SHARE, n_members=n_splits)
    with silenced():
        own = split_and_prepare(config, given, seeds, rows.target_transform)
        watched = rows.origins[_sample(index, MAX_WATCHED_ROWS, seeds)]
        own = replace(extended(own, data, watched), later=len(own.target) + np.arange(len(watched)))
        fitted, table = train(config, own, seeds), data.table.take(rows.origins[index])
        predictions = {
            name: one.predictor.predict(one.predictor.encoder.transform(table))
            for name, one in fitted.items()
        }
    factors = {name: one.schedule_factor for name, one in fitted.items()}
    return Forecasts(index, predictions, factors)


def _sample(rows: np.ndarray, limit: int, seeds: Seeds) -> np.ndarray:
    return np.sort(seeds.sample.permutation(rows)[:limit])
