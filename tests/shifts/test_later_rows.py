"""Predictions, probabilities and intervals for the rows after the training period."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit

from sktabembed import (
    TabEmbedEnsembleRegressor,
    TabEmbedRegressor,
    TanhEmbedMLPClassifier,
    TanhEmbedMLPRegressor,
    load,
)
from sktabembed._model.shifts import Later
from tests.interrupt import Interrupt


def fitted(X, y, kind=TanhEmbedMLPRegressor, **parameters):
    return kind(**{"max_epochs": 25, "random_state": 0} | parameters).fit(X, y)


def test_horizons_trend_and_widening_by_hand():
    later = Later(0, 10, 4, np.ones(1), np.array([2.0]), np.zeros(1), widening=np.array([3.0]))
    horizons = np.array([0, 0.5, 1, 9])
    assert later.adjust(np.ones((4, 1)), horizons, "identity").ravel().tolist() == [1, 2, 3, 9]
    assert later.added_variance(horizons[:3]).ravel() == pytest.approx([0, 3, 4.8])


def test_a_temperature_halves_the_log_odds_against_the_base_rate():
    later = Later(0, 0, 1, np.ones(1), np.zeros(1), np.array([0.2]), temperature=2)
    assert later.adjust(np.array([[0.8]]), np.ones(1), "sigmoid") == pytest.approx(0.5)


def test_intervals_cover_later_rows_and_widen_with_the_horizon(walks):
    X, y, past = walks
    model = fitted(X[past], y[past])
    bounds = model.predict_interval(X)
    assert np.mean((bounds[:, 0] <= y) & (y <= bounds[:, 1]), where=~past) > 0.8
    widths = pd.Series(bounds[:, 1] - bounds[:, 0]).groupby(X["day"]).mean().to_numpy()
    assert widths[:80].mean() < widths[80] < 0.8 * widths[99]
    order = np.random.default_rng(0).permutation(len(X))[:9]
    np.testing.assert_allclose(model.predict_interval(X.iloc[order]), bounds[order], atol=1e-5)
    assert np.isfinite(model.predict_interval(X[:3].assign(day=pd.NaT))).all()


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"time_feature": "week"},
        {"cv": TimeSeriesSplit()},
        {"loss": "poisson"},
        {"kind": TabEmbedRegressor, "embedding": "ple", "n_members": 2},
    ],
    ids=["auto", "declared", "split", "poisson", "general"],
)
def test_a_steady_trend_goes_on(sales, parameters):
    """Held flat, the last 20 weeks would be 9 too low."""
    X, y = sales
    rows = np.arange(500)[:: -1 if "time_feature" in parameters else 1]
    model = fitted(X.iloc[rows], y.iloc[rows], **parameters)
    errors = model.predict(X) - y
    assert abs(errors[480:500].mean()) < 1.5
    assert abs(errors[580:].mean()) < 4.5
    assert model.predict_interval(X).shape == (600, 2)


def test_the_rising_side_of_a_wave_is_not_carried_on(sales):
    X = sales[0][:500]
    model = fitted(X, np.cos(X["week"] * 2 * np.pi / 250) + 0.1 * X["price"])
    assert not model._model.later.slopes.any()


def test_probabilities_soften_where_the_past_misleads():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"day": np.arange(1500) // 10, "a": rng.normal(size=1500), "b": rng.normal(size=1500)}
    )
    angle = np.pi / 2.5 * (X["day"] // 25 % 2)  # The rule swings between two directions.
    y = 6 * (X["a"] * np.cos(angle) + X["b"] * np.sin(angle)) + rng.logistic(size=1500) > 0
    losses = []
    for time_feature in ("auto", None):
        model = fitted(X[:1200], y[:1200], TanhEmbedMLPClassifier, time_feature=time_feature)
        losses.append(log_loss(y[1200:], model.predict_proba(X[1200:])))
    assert losses[0] < 0.95 * losses[1]


def test_the_schedule_does_not_grow_to_learn_the_past_of_a_series(sales, monkeypatch):
    monkeypatch.setattr("sktabembed._fitting.plan.plan.usual_epochs", lambda *_, **__: (10, 20))
    X, y = sales[0], np.sin(sales[0]["week"] / 12)
    options = {"max_epochs": "auto", "derived_features": None}
    assert [fitted(X, y, time_feature=t, **options).max_epochs_ for t in (None, "auto")] == [20, 10]


def test_a_trend_goes_on_in_a_table_without_series(sales):
    X, y = sales[0].assign(week=sales[0]["week"] // 4), sales[1]
    model = fitted(X[:500], y[:500])
    assert model.series_features_ is None
    assert abs((model.predict(X) - y)[580:].mean()) < 4.5


def test_a_before_and_after_is_no_steady_trend():
    wave = np.repeat([0, 1], 150)
    X = pd.DataFrame({"surveyed": pd.to_datetime(["2023-01-01", "2023-02-01"])[wave]})
    model = fitted(X, 50 + 10 * wave + np.random.default_rng(0).normal(size=300))
    assert not model._model.later.slopes.any()


@pytest.mark.parametrize("column", ["week", "born"])
@pytest.mark.parametrize("side", [-1, 1])
def test_intervals_cover_rows_beyond_either_end_of_any_time(column, side):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"week": np.arange(900) // 3, "born": rng.integers(1900, 2000, 900)})
    y = X["week"] / 3 + X["born"] + rng.normal(size=900)
    is_beyond = (side * X[column]).rank(pct=True) > 0.8
    low, high = fitted(X[~is_beyond], y[~is_beyond]).predict_interval(X).T
    assert ((low < y) & (y < high))[is_beyond].mean() > 0.8
    assert (high - low)[~is_beyond].mean() < 8


def test_a_placeholder_that_fit_has_seen_is_not_the_far_future():
    rng = np.random.default_rng(0)
    day, is_open = rng.integers(1400, size=600), rng.random(600) < 0.25
    ends = pd.Series(pd.to_datetime(18_000 + day, unit="D").astype(str)).mask(is_open, "9999-12-31")
    X, y = ends.to_frame("ends"), np.where(is_open, 120, 100 + day / 20) + rng.normal(size=600)
    model = fitted(X, y, max_epochs=60)
    assert model.predict(X[is_open]) == pytest.approx(120, abs=5)
    assert np.ptp(model.predict_interval(X[is_open]), axis=1).max() < 30


def test_later_rows_survive_storage_and_are_explained(sales, tmp_path):
    X, y = sales
    model = fitted(X[:500], y[:500])
    expected, result = model.predict(X[490::10]), model.explain(X[490::10])
    model.save(tmp_path / "model")
    for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(X[490::10]), expected)
        np.testing.assert_array_equal(twin.predict_interval(X), model.predict_interval(X))
        assert twin.backtest_ == model.backtest_
    np.testing.assert_allclose(result.base_values + result["values"].sum(1), expected, rtol=1e-4)
    assert result["values"][-1, 0] - result["values"][0, 0] > 5


@pytest.mark.parametrize("column", ["week", "price"])
def test_constraints_hold_across_the_end_of_the_period(sales, column):
    X, y = sales
    model = fitted(X[:500], y[:500], monotonic_cst={column: -1}, max_epochs=5)
    grid = {"week": np.linspace(450, 650, 201), "price": np.linspace(-3, 3, 201)}
    rows = pd.DataFrame({"week": 550.0, "price": 0.0} | {column: grid[column]})
    assert np.diff(model.predict(rows)).max() <= 1e-5


def test_an_offset_is_still_added(sales):
    X, y = sales
    offset = 50 * np.sin(np.arange(600))
    model = TanhEmbedMLPRegressor(max_epochs=25, random_state=0)
    model.fit(X[:500], (y + offset)[:500], offset=offset[:500])
    assert (
        root_mean_squared_error((y + offset)[500:], model.predict(X[500:], offset=offset[500:])) < 3
    )
    assert np.ptp(model.predict_interval(X[500:], offset=offset[500:]), axis=1).max() < 25


def test_a_stream_is_backtested_on_its_sample(sales, quick, monkeypatch):
    monkeypatch.setattr("sktabembed._data.streaming.sample_size", lambda n_columns: 200)
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(sales[0]["week"], "W")
    frame = sales[0].assign(week=days, y=sales[1])
    model = TanhEmbedMLPRegressor(**quick).fit(ds.dataset(pa.Table.from_pandas(frame)), "y")
    assert model.backtest_.n_rows == 40
    assert days[420] < model.backtest_.start < days[540]


def test_a_resumed_fit_keeps_its_backtest(sales, tmp_path, monkeypatch):
    monkeypatch.setattr("sktabembed._training.trainer.INTERVAL", 0)
    monkeypatch.setattr("sktabembed._training.trainer.MAX_SHARE", 1e9)
    X, y = sales[0][:500], sales[1][:500]
    options = {"max_epochs": 6, "dropout": 0, "checkpoint_dir": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        fitted(X, y, callbacks=[Interrupt(4)], **options)
    whole = fitted(X, y, **options | {"checkpoint_dir": None})
    monkeypatch.setattr("sktabembed._fitting.shifts.backtest.fit_core", None)
    np.testing.assert_allclose(
        fitted(X, y, **options).predict(sales[0]), whole.predict(sales[0]), atol=1e-3
    )


@pytest.mark.usefixtures("trio")
def test_an_ensemble_reports_forward_scores_and_with_a_declared_time_goes_by_them(walks):
    X, y, past = walks
    model = TabEmbedEnsembleRegressor(random_state=0).fit(X, y)
    trees = model.leaderboard_.set_index("name").loc["extra_trees"]
    assert trees["forward_score"] < 1.5 * trees["score"] < 0
    assert model.backtest_.score < model.oof_score_
    model.set_params(time_feature="day").fit(X, y)
    assert (np.isnan(model.oof_prediction_) == past).all()
    error = root_mean_squared_error(y[~past], model.oof_prediction_[~past])
    assert [model.oof_score_, model.backtest_.score] == pytest.approx([-error] * 2, rel=1e-4)
    assert model.leaderboard_["weight"].tolist() == model.leaderboard_["forward_weight"].tolist()
