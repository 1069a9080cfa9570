"""Which column is the time, and which rows the backtest holds out."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import TimeSeriesSplit

from sktabembed import TanhEmbedMLPRegressor
from sktabembed._columns.periods import with_periods
from sktabembed._columns.roles import infer_roles
from sktabembed._data.data import read_data
from sktabembed._data.timeline import find_timeline

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2024-01-01", periods=100)
NOISE = RNG.normal(size=100)


def timeline_of(X, time_feature="auto", cv="auto", y=NOISE):
    data = read_data(X, y[: len(X)], None, TanhEmbedMLPRegressor()._task())
    return find_timeline(
        data, with_periods(infer_roles(data.table, "auto"), data.table, []), time_feature, cv
    )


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


FIRM, STEP = np.divmod(np.arange(600), 50)
NAMES, SOLD = [f"firm {i}" for i in FIRM], DAYS[STEP]
LATER = pd.to_timedelta(RNG.integers(200, 2000, 600), "D")


@pytest.mark.parametrize(
    ("columns", "time", "series"),
    [
        ({"firm": FIRM + 1, "year": 1975 + STEP}, "year", ["firm"]),
        ({"rownames": np.arange(600), "firm": NAMES, "year": 1975 + STEP}, "year", ["firm"]),
        ({"unit": FIRM, "cycle": STEP, "price": RNG.integers(99, size=600)}, "cycle", ["unit"]),
        ({"lease": DAYS[99] + LATER[FIRM], "firm": NAMES, "sold": SOLD}, "sold", ["firm"]),
        ({"a": FIRM // 3, "half": FIRM // 6, "b": FIRM % 3, "sold": SOLD}, "sold", ["a", "b"]),
        ({"firm": NAMES, "month": 1 + STEP % 12, "year": 2020 + STEP // 12}, "year", ["firm"]),
        ({"expires": SOLD + LATER, "sold": SOLD}, "sold", None),
        ({"born": SOLD - 10 * LATER, "sold": SOLD}, "sold", None),
        ({"built": 2000 - RNG.geometric(0.1, 600), "year": 1975 + STEP}, "year", None),
        ({"built": 2000 - RNG.geometric(0.1, 600)}, None, None),
    ],
)
@pytest.mark.parametrize("order", [np.arange(600), np.arange(600)[::-1], RNG.permutation(600)])
def test_the_time_and_the_series_are_found_in_any_row_order(columns, time, series, order):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame(columns), 2 * STEP + rng.normal(0, 5, 12)[FIRM] + rng.normal(0, 2, 600)
    found = timeline_of(X.iloc[order], y=y[order])
    assert (found and X.columns[found.column]) == time
    assert (found and found.panel and X.columns[found.panel.columns].tolist()) == series


def test_an_index_is_named_as_the_cause():
    with pytest.raises(ValueError, match="reset_index"):
        timeline_of(pd.DataFrame({"x": NOISE}, DAYS.rename("day")), "day")


@given(st.lists(st.one_of(st.integers(0, 30), st.none()), min_size=5, max_size=100))
def test_the_held_rows_are_later_than_all_the_others(values):
    times = np.array([0, 30, *values[2:]], dtype=float)
    found = timeline_of(pd.DataFrame({"t": times}), "t")
    assert np.nanmax(found.times[found.past]) < times[found.held].min()
    assert (found.past ^ found.held).all()


@pytest.mark.parametrize("strays", [["2200-01-01"], ["2025-02-20"], ["1970-01-01"] * 4])
def test_stray_dates_are_no_part_of_the_period(strays):
    found = timeline_of(pd.DataFrame({"sold": [*pd.to_datetime(strays), *DAYS[len(strays) :]]}))
    assert np.flatnonzero(np.isnan(found.times)).tolist() == list(range(len(strays)))


def test_rows_after_a_pause_are_no_strays():
    found = timeline_of(pd.DataFrame({"sold": [*DAYS[:90], *DAYS[90:] + pd.Timedelta(days=30)]}))
    assert not np.isnan(found.times).any()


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
