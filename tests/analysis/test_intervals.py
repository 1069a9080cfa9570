import io
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sktabembed
from sktabembed import TanhEmbedMLPRegressor


def make_table(n, seed):
    """The noise grows tenfold with the second column."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, 3))
    return X, 5 * X[:, 0] + rng.normal(size=n) * (0.1 + X[:, 1] ** 2)


def covered(bounds, y):
    return (bounds[..., 0] <= y) & (y <= bounds[..., 1])


@pytest.fixture(scope="module")
def model(small):
    return TanhEmbedMLPRegressor(**small, cv=2).fit(*make_table(1500, 0))


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.98])
def test_intervals_cover_what_they_say(model, coverage):
    X, y = make_table(4000, 1)
    assert covered(model.predict_interval(X, coverage), y).mean() == pytest.approx(
        coverage, abs=0.035
    )


def test_they_are_wider_where_the_noise_is(model):
    X, y = make_table(4000, 1)
    bounds, noisy, calm = model.predict_interval(X), X[:, 1] > 2 / 3, X[:, 1] < 1 / 3
    assert covered(bounds, y)[noisy].mean() > 0.83
    assert np.diff(bounds[noisy]).mean() > 2.5 * np.diff(bounds[calm]).mean()


@pytest.mark.parametrize("sentinel", [1e9, -1e100])
def test_a_few_sentinel_targets_leave_them_adaptive(small, sentinel):
    X, y = make_table(1500, 0)
    y[::100] = sentinel
    model = TanhEmbedMLPRegressor(**small, loss="huber", cv=2).fit(X, y)
    X, y = make_table(4000, 1)
    bounds, noisy, calm = model.predict_interval(X), X[:, 1] > 2 / 3, X[:, 1] < 1 / 3
    assert covered(bounds, y).mean() == pytest.approx(0.9, abs=0.035)
    assert np.diff(bounds[noisy]).mean() > 2 * np.diff(bounds[calm]).mean()


@given(st.lists(st.floats(0.001, 0.995), min_size=2, max_size=2))
def test_more_coverage_holds_less_and_both_hold_the_prediction(model, levels):
    X = make_table(5, 2)[0]
    inner, outer = (model.predict_interval(X, level) for level in sorted(levels))
    assert covered(outer[:, None], inner).all()
    assert covered(inner, model.predict(X)).all()


def test_bounds_are_the_scores_order_statistics(model, monkeypatch):
    X, own = make_table(1, 2)[0], model._model.intervals
    monkeypatch.setattr(
        model._model, "intervals", replace(own, scores=np.arange(-4.0, 15)[:, None])
    )
    low, high = model.predict_interval(X, 0.8)[0] - model.predict(X)
    assert high / low == pytest.approx(13 / -3)  # The 2nd and the 18th of 19.
    with pytest.raises(ValueError, match="coverage=0.99 takes about 200.*had 19. Ask for 0.9 at"):
        model.predict_interval(X, 0.99)


def test_they_survive_saving(model):
    model.save(file := io.BytesIO())
    X, loaded = make_table(5, 2)[0], sktabembed.load(io.BytesIO(file.getvalue()))
    np.testing.assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))


def test_each_target_has_its_own_on_a_holdout_of_your_own(quick):
    (X, y), (X_val, y_val), (X_new, y_new) = (make_table(600, seed) for seed in range(3))
    y, y_val, y_new = (np.c_[own, 1000 * own, 0 * own] for own in (y, y_val, y_new))
    model = TanhEmbedMLPRegressor(**quick).fit(X, y, X_val=X_val, y_val=y_val)
    shares = covered(model.predict_interval(X_new), y_new).mean(axis=0)
    np.testing.assert_allclose(shares, [0.9, 0.9, 1], atol=0.05)


def test_a_counts_interval_widens_with_the_root_of_its_exposure(quick):
    rng = np.random.default_rng(0)
    X, years = rng.random((2000, 2)), rng.uniform(1, 4, 2000)
    model = TanhEmbedMLPRegressor(loss="poisson", **quick, cv=2)
    model.fit(X, rng.poisson(20 * years), offset=np.log(years))
    bounds = model.predict_interval(X, offset=np.log(5))
    assert np.diff(bounds).mean() == pytest.approx(2 * 1.645 * 100**0.5, rel=0.15)
    assert model.predict_interval(X, offset=-8).min() == 0


def test_a_model_without_them_says_why(model, quick):
    X, y = make_table(60, 0)
    for without in (
        TanhEmbedMLPRegressor(cv=None, **quick).fit(X, y),
        TanhEmbedMLPRegressor(**quick).fit(X, y).partial_fit(X, y),
    ):
        with pytest.raises(ValueError, match="calibrated on held-out rows.*cv='auto'"):
            without.predict_interval(X)
    with pytest.raises(ValueError, match="predicts several quantiles"):
        TanhEmbedMLPRegressor(loss="quantile", quantile=[0.1, 0.9], **quick).fit(
            X, y
        ).predict_interval(X)
    with pytest.raises(ValueError, match="coverage must be a number above 0 and below 1; got 90"):
        model.predict_interval(X, 90)


@pytest.mark.parametrize("loss", ["poisson", "squared_error"])
def test_small_counts_are_covered_at_every_mean(loss):
    rng, means = np.random.default_rng(0), np.array([0.1, 0.5, 1.5, 2, 3, 12])
    item = rng.integers(6, size=6000)
    X, y = np.c_[item, rng.random(6000)], rng.poisson(means[item])
    model = TanhEmbedMLPRegressor(loss=loss, n_members=4, max_epochs=10, random_state=0)
    low, high = model.fit(X[:3000], y[:3000]).predict_interval(X[3000:]).T
    is_covered = (low <= y[3000:]) & (y[3000:] <= high)
    assert min(is_covered[item[3000:] == k].mean() for k in range(6)) > 0.84
