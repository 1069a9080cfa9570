"""Which column is the time, and which rows the backtest holds out."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

from sktabembed import TanhEmbedMLPRegressor
from sktabembed._columns.roles import infer_roles
from sktabembed._data.data import read_data
from sktabembed._data.timeline import find_timeline

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2024-01-01", periods=100)
NOISE = RNG.normal(size=100)


def timeline_of(X, time_feature="auto", cv="auto"):
    data = read_data(X, NOISE[: len(X)], None, TanhEmbedMLPRegressor()._task())
    return find_timeline(data, infer_roles(data.table, "auto"), time_feature, cv)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"due": RNG.permutation(DAYS + pd.Timedelta(days=90)), "sold": DAYS}, "sold"),
        ({"born": RNG.permutation(DAYS - pd.Timedelta(days=9e3)), "sold": DAYS[::-1]}, "sold"),
        ({"year": np.arange(100) // 20, "month": np.arange(100) // 2}, "month"),
        ({"year": np.arange(100) // 20, "sold": RNG.permutation(DAYS).astype(str)}, "sold"),
        ({"length": np.sort(NOISE), "kind": np.arange(100) // 50}, None),
        ({"hour": np.arange(100) % 24}, None),
    ],
)
def test_the_time_is_a_date_or_a_counter_that_never_falls(columns, expected):
    X = pd.DataFrame({"x": NOISE} | columns)
    found = timeline_of(X)
    assert (found and X.columns[found.column]) == expected


@given(st.lists(st.one_of(st.integers(0, 30), st.none()), min_size=5, max_size=100))
def test_the_held_rows_are_later_than_all_the_others(values):
    times = np.array([0, 30, *values[2:]], dtype=float)
    found = timeline_of(pd.DataFrame({"t": times}), "t")
    assert np.nanmax(found.times[found.past]) < times[found.held].min()
    assert (found.past ^ found.held).all()


def test_a_placeholder_date_does_not_end_the_period():
    found = timeline_of(pd.DataFrame({"sold": [*DAYS[:-1], pd.Timestamp("2200-01-01")]}))
    assert np.nanmax(found.times) == DAYS[-2].timestamp()


def test_the_backtest_is_reported_in_the_columns_own_terms(quick):
    X = pd.DataFrame({"x": NOISE, "sold": DAYS}).sample(frac=1, random_state=0)
    model = TanhEmbedMLPRegressor(**quick).fit(X, X["x"])
    found = model.backtest_
    assert (model.time_feature_, found.start, found.end, found.n_rows) == (
        "sold",
        DAYS[80],
        DAYS[99],
        20,
    )
    assert found.score < 0
    model.set_params(time_feature=None).fit(X, X["x"])
    assert model.time_feature_ is model.backtest_ is None


def test_a_time_series_split_gives_the_backtest_its_rows():
    found = timeline_of(pd.DataFrame({"x": NOISE}), cv=TimeSeriesSplit(3, test_size=20, gap=5))
    assert np.flatnonzero(found.past).tolist() == list(range(75))
    assert np.flatnonzero(found.held).tolist() == list(range(80, 100))


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"time_feature": "shop"}, "'shop', which holds neither dates nor numbers"),
        ({"time_feature": "fee"}, "'fee', which has fewer than two values"),
        ({"time_feature": "days"}, "time_feature lists 'days'.*'day'"),
        ({"time_feature": ["day"]}, "time_feature lists"),
        ({"cv": TimeSeriesSplit()}, "'day' is out of order. Pass time_feature='day'"),
    ],
)
def test_what_is_no_time_is_refused(walks, parameters, message):
    with pytest.raises(ValueError, match=message):
        TanhEmbedMLPRegressor(**parameters).fit(walks[0].assign(fee=1), walks[1])
