"""Forecasts from each series' history."""

import io
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss
from sklearn.metrics import root_mean_squared_error as rmse

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor, load
from sktabembed._model.series import DECAYS, PERIOD, VALUE, History

WEEKS = pd.date_range("2022-01-03", periods=130, freq="7D")
SLOPES, LEVELS = np.array([1, 0.5, -0.5, -1, 0, 0]), np.array([200, 200, 200, 200, 100, 0])


def fitted(X, y, kind=TanhEmbedMLPRegressor, **parameters):
    return kind(**{"max_epochs": 8, "random_state": 0} | parameters).fit(X, y)


def cover(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.fixture(scope="module")
def stores():
    """Rising, falling and flat stores, and one that never sells. A promotion adds a tenth."""
    rng = np.random.default_rng(0)
    store, week = np.divmod(np.arange(6 * 130), 130)
    X = pd.DataFrame({"store": np.array(list("ABCDEZ"))[store], "week": WEEKS[week]})
    X["promotion"] = 1.0 * (rng.random(len(X)) < 0.3)
    truth = (LEVELS[store] + SLOPES[store] * week) * (1 + X["promotion"].to_numpy() / 10)
    return X, truth * rng.normal(1, 0.01, len(X)), truth, week


@pytest.fixture(scope="module")
def model(stores):
    X, y, _, week = stores
    return fitted(X[week < 100], y[week < 100], n_members=2)


@given(st.lists(st.floats(-100, 100), min_size=1, max_size=30))
def test_a_history_holds_the_weighted_means_that_pandas_gives(values):
    history = History.empty([3], 30)
    history.places, history.means, history.ends = (
        np.zeros((2, 3, 3)),
        np.zeros((2, 4, 6)),
        np.zeros((2, 2)),
    )
    for period, value in enumerate(values):
        history.add(np.array([1]), period, np.array([value]))
    frame = pd.DataFrame({"value": values, "period": range(len(values))})
    expected = [frame.ewm(alpha=1 - decay).mean().iloc[-1] for decay in DECAYS]
    np.testing.assert_allclose(history.means[1][:, [VALUE, PERIOD]], expected, atol=1e-9)
    season = frame[::3].ewm(alpha=1 - DECAYS[0]).mean().iloc[-1]
    np.testing.assert_allclose(history.places[1, 0], [*season, len(values[::3])], atol=1e-9)


def test_each_store_keeps_its_pace_and_one_that_never_sold_stays_at_zero(stores, model):
    X, y, truth, week = stores
    assert (model.time_feature_, model.series_features_) == ("week", ["store"])
    errors = pd.Series(model.predict(X) - truth)[week >= 120].groupby(X["store"]).mean().abs()
    assert errors.max() < 6  # Held flat, two of them would be off by 25.
    assert errors["Z"] < 0.5
    assert cover(model, X[week >= 100], y[week >= 100]) > 0.8


def test_the_backtest_scores_the_last_value_beside_the_forecast(stores, model):
    grid = stores[1].reshape(6, 130)
    naive = rmse(grid[:, 80:100].ravel(), grid[:, 79].repeat(20))
    assert model.backtest_.naive_score == pytest.approx(-naive, rel=1e-4)
    assert model.backtest_.score > -naive / 2


def test_a_trend_fades_and_its_intervals_widen(model):
    ahead = pd.DataFrame(
        {"store": "A", "week": WEEKS[99] + pd.to_timedelta([1, 20, 500, 900], "W")}
    )
    predicted = model.predict(ahead := ahead.assign(promotion=0.0))
    assert predicted[3] == pytest.approx(predicted[2], abs=5)
    assert 350 < predicted[2] < 420  # About the history's rise once more.
    assert (np.diff(np.ptp(model.predict_interval(ahead), axis=1)) > 0).all()


def test_a_new_store_is_like_the_others_within_a_wider_interval(model):
    ahead = pd.DataFrame({"store": ["E", "new"], "week": WEEKS[101], "promotion": 0.0})
    known, new = np.ptp(model.predict_interval(ahead), axis=1)
    assert 50 < model.predict(ahead)[1] < 300
    assert new > 3 * known


def test_forecasts_are_stored_explained_and_the_same_in_any_batch(stores, model):
    X = stores[0][95::13]
    expected, result = model.predict(X), model.explain(X)
    model.save(file := io.BytesIO())
    for twin in (load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(X), expected)
        np.testing.assert_array_equal(twin.predict_interval(X), model.predict_interval(X))
    np.testing.assert_allclose(result.base_values + result["values"].sum(1), expected, atol=0.01)
    alone = [model.predict(X[i : i + 1])[0] for i in range(12)]
    np.testing.assert_allclose(alone, expected[:12], atol=1e-3)


def test_no_stored_value_is_mostly_one_rows(stores):
    """Each of these weeks is the only one at its place in the year, or the latest."""
    X, y, _, week = stores
    y, past = y.copy(), week < 70
    for row in (30, 69):
        stored = []
        for y[row] in (0, 1000):
            history = fitted(X[past], y[past], max_epochs=1)._model.later.forecasters[0].history
            stored.append(
                np.r_[history.means[..., VALUE].ravel(), history.places[..., VALUE].ravel()]
            )
        assert 300 < np.abs(stored[1] - stored[0]).max() < 501


def test_gaps_late_starts_and_numbered_stores_are_ordinary(stores):
    X, y, truth, week = stores
    X = X.assign(store=X["store"].map(ord))
    is_seen = (np.random.default_rng(1).random(len(X)) < 0.7) & ((X["store"] != 66) | (week > 80))
    model = fitted(X[is_seen & (week < 100)], y[is_seen & (week < 100)])
    assert model.series_features_ == ["store"]
    assert rmse(truth[week >= 100], model.predict(X[week >= 100])) < 9


@pytest.mark.parametrize("unit", ["months", "counter"])
def test_one_short_series_gets_its_trend_and_its_season(unit):
    t, season = np.arange(72), np.array([-20, 0, 10, -10, 20, 0, -15, 15, 0, -10, 10, 60])
    X = pd.DataFrame(
        {"t": t if unit == "counter" else pd.date_range("2019", periods=72, freq="MS")}
    )
    y = 100 + 2 * t + season[t % 12] + np.random.default_rng(0).normal(0, 2, 72)
    model = fitted(X[:60], y[:60])
    assert model.series_features_ == []
    assert rmse(y[60:], model.predict(X[60:])) < 6
    assert cover(model, X[60:], y[60:]) > 0.7


@pytest.mark.parametrize("per_day", [1, 3])
def test_a_share_that_has_reached_one_stays_there(per_day):
    day = np.arange(700).repeat(per_day)
    y = np.minimum(0.4 + 0.00155 * day + np.random.default_rng(0).normal(0, 0.01, len(day)), 1)
    X = pd.DataFrame({"day": pd.to_datetime(day, unit="D")})
    predicted = fitted(X[day < 400], y[day < 400]).predict(X[day > 500])
    assert 0.97 < predicted.min() <= predicted.max() <= 1


def test_a_yes_or_no_follows_each_series_latest_state():
    rng = np.random.default_rng(0)
    states = (rng.random((60, 50)) < 0.03).cumsum(axis=1) % 2
    y = rng.random(states.shape) < 0.05 + 0.9 * states
    machine, week = np.divmod(np.arange(y.size), 50)
    X = pd.DataFrame({"machine": [f"m{i}" for i in machine], "week": WEEKS[week]})
    model = fitted(X[week < 46], y.ravel()[week < 46], TanhEmbedMLPClassifier)
    assert log_loss(y.ravel()[week >= 46], model.predict_proba(X[week >= 46])) < 0.5  # Else 0.69.


def test_quantiles_and_counts_follow_their_series(stores):
    X, y, truth, week = stores
    past, ahead = week < 100, (week >= 100) & (truth > 0)
    model = fitted(X[past], y[past], loss="quantile", quantile=[0.1, 0.9])
    low, high = model.predict(X[ahead]).T
    assert (low <= high).all()
    assert np.mean(y[ahead] < low) < 0.35 < 0.65 < np.mean(y[ahead] < high)
    exposure = np.random.default_rng(0).uniform(10, 30, len(X))
    model = TanhEmbedMLPRegressor(loss="poisson", max_epochs=8, random_state=0)
    model.fit(X[past], (y * exposure)[past], offset=np.log(exposure[past]))
    assert (model.predict(X, offset=0) > 0).all()
    assert rmse(truth[ahead], model.predict(X[ahead], offset=0)) < 8
    low, high = model.predict_interval(X[ahead], offset=np.log(exposure[ahead])).T / exposure[ahead]
    assert np.mean((low < y[ahead]) & (y[ahead] < high)) > 0.8
    assert np.mean(high - low) < 40


def test_a_constraint_holds_in_the_forecasts(stores):
    X, y, _, week = stores
    model = fitted(X[week < 100], y[week < 100], monotonic_cst={"promotion": -1}, max_epochs=2)
    assert model.series_features_
    assert (
        model.predict(X.assign(promotion=1)) <= model.predict(X.assign(promotion=0)) + 1e-4
    ).all()


def test_partial_fit_moves_each_history_on_and_keeps_the_intervals(stores, model):
    X, y, truth, week = stores
    model, jump = pickle.loads(pickle.dumps(model)), 30 * ((X["store"] == "E") & (week >= 100))
    before = model.predict(X[week == 110])
    for now in range(100, 110):
        model.partial_fit(X[week == now], (y + jump)[week == now])
    assert model.time_feature_ == "week"
    errors = [
        np.abs(p - (truth + jump)[week == 110]) for p in (before, model.predict(X[week == 110]))
    ]
    assert errors[0].max() > 25 > errors[1].max()
    others = (week >= 110) & (jump == 0)
    assert cover(model, X[others], y[others]) > 0.75
    inside = model.predict_interval(X[week < 100])
    # A new level and a first missing value add inputs, which the intervals' trees must pass over.
    opened = X[(week >= 110) & (week < 115) & (X["store"] == "A")].assign(
        store="N", promotion=np.nan
    )
    model.partial_fit(opened, np.full(5, 50.0))
    assert model.predict(opened.assign(week=WEEKS[116], promotion=0.0)) == pytest.approx(50, abs=15)
    widths = [np.ptp(b, axis=1).mean() for b in (inside, model.predict_interval(X[week < 100]))]
    assert widths[1] == pytest.approx(widths[0], rel=0.3)


def test_partial_fit_keeps_the_trend_of_a_table_without_series():
    day = np.arange(300).repeat(3)
    y = 0.5 * day + np.random.default_rng(0).normal(0, 2, 900)
    X = pd.DataFrame({"day": pd.to_datetime(day, unit="D")})
    model = fitted(X[day < 200], y[day < 200], max_epochs=25)
    before = rmse(y[day >= 240], model.predict(X[day >= 240]))
    for start in range(200, 240, 10):
        model.partial_fit(X[day // 10 == start // 10], y[day // 10 == start // 10])
    assert model.series_features_ is None
    assert rmse(y[day >= 240], model.predict(X[day >= 240])) < min(before + 1, 8)


def test_after_partial_fit_a_store_that_has_stepped_up_is_followed_and_a_stray_is_not(
    stores, model
):
    X, y, truth, week = stores
    step, moved = 150 * (X["store"] == "E").to_numpy(), pickle.loads(pickle.dumps(model))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        moved.partial_fit(X[:1].assign(week=pd.Timestamp("2040-01-02")), y[:1])
    for now in range(100, 112):
        moved.partial_fit(X[week == now], (y + step)[week == now])
    assert np.abs(moved.predict(X[week == 112]) - (truth + step)[week == 112]).max() < 25


def test_the_latest_weeks_as_a_holdout_join_the_histories(stores):
    X, y, truth, week = stores
    step = 60 * ((X["store"] == "E").to_numpy() & (week >= 100))
    held, ahead = (week >= 100) & (week < 120), week == 120
    model = TanhEmbedMLPRegressor(max_epochs=8, n_members=2, random_state=0)
    model.fit(X[week < 100], y[week < 100], X_val=X[held], y_val=(y + step)[held])
    assert np.abs(model.predict(X[ahead]) - (truth + step)[ahead]).max() < 15


def test_a_year_is_the_time_rather_than_an_age():
    keys = pd.MultiIndex.from_product([range(2005, 2018), list("ABC"), range(20, 35)])
    X, rng = keys.to_frame(index=False, name=["year", "region", "age"]), np.random.default_rng(0)
    y = X["age"] + rng.normal(size=13).cumsum()[X["year"] - 2005] + rng.normal(0, 0.3, len(X))
    model = fitted(X, y, effort="low")
    assert (model.time_feature_, model.series_features_) == ("year", ["region", "age"])
