"""``oof_prediction_`` and ``oof_score_`` of the estimators that are no ensemble."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics
from sklearn.calibration import calibration_curve

import sktabembed
from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor

pytestmark = pytest.mark.usefixtures("few_members")

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(400, 2)), columns=["a", "b"])
y = X["a"].to_numpy() + rng.normal(size=400)


def test_the_rows_that_a_member_holds_out_are_predicted_and_scored(quick):
    held = np.arange(0, 400, 4)
    model = TanhEmbedMLPRegressor(cv=[(np.setdiff1d(range(400), held), held)], **quick).fit(X, y)
    np.testing.assert_array_equal(np.flatnonzero(np.isfinite(model.oof_prediction_)), held)
    error = metrics.root_mean_squared_error(y[held], model.oof_prediction_[held])
    assert model.oof_score_ == pytest.approx(-error, rel=1e-5)
    model.save(file := io.BytesIO())
    loaded = sktabembed.load(io.BytesIO(file.getvalue()))
    assert loaded.oof_score_ == model.oof_score_
    assert not hasattr(loaded, "oof_prediction_")
    assert pickle.loads(pickle.dumps(model)).oof_prediction_ is None


def test_what_has_no_place_among_the_rows_of_x_gives_only_a_score(quick):
    model = TanhEmbedMLPRegressor(**quick).fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    assert np.isnan(model.oof_prediction_).all()
    error = metrics.root_mean_squared_error(y[300:], model.predict(X[300:]))
    assert model.oof_score_ == pytest.approx(-error, rel=0.05)
    model.fit(dd.from_pandas(X.assign(y=y), npartitions=2), "y")
    assert (model.oof_prediction_, np.isfinite(model.oof_score_)) == (None, True)
    model.partial_fit(X, y)
    assert (model.oof_prediction_, np.isnan(model.oof_score_)) == (None, True)
    assert np.isnan(model.set_params(cv=None).fit(X, y).oof_score_)


def test_an_offset_is_in_the_predictions(quick):
    years = np.resize([1, 100], 400)
    counts = np.random.default_rng(0).poisson(2 * years)
    model = TanhEmbedMLPRegressor(loss="poisson", cv=2, **quick).fit(
        X, counts, offset=np.log(years)
    )
    assert np.mean(model.oof_prediction_ / years) == pytest.approx(2, rel=0.05)


def test_quantiles_of_several_targets_are_scored_by_the_pinball_loss(quick):
    levels, targets = [0.1, 0.8], np.c_[y, 10 * y + 5]
    model = TanhEmbedMLPRegressor(loss="quantile", quantile=levels, cv=4, max_epochs=2)
    predicted = model.fit(X, targets).oof_prediction_
    losses = [
        metrics.mean_pinball_loss(targets, predicted[..., i], alpha=level)
        for i, level in enumerate(levels)
    ]
    assert model.oof_score_ == pytest.approx(-np.mean(losses), rel=1e-4)


def test_a_row_does_not_choose_the_epoch_that_predicts_it(compiled):
    # The epochs of this fit jump about, so the best of them would follow its holdout's noise.
    options = {"learning_rate": 0.1, "schedule": "constant", "ema_decay": None, "patience": None}
    model = TabEmbedRegressor(loss="absolute_error", cv=40, max_epochs=30, **options)
    noise = np.random.default_rng(1).normal(size=160)
    predicted = model.set_params(random_state=0).fit(X[:160], noise).oof_prediction_
    assert np.corrcoef(predicted, noise)[0, 1] < 0.15


def test_a_calibration_curve_needs_no_further_holdout(compiled):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 2))
    labels = rng.random(3000) < expit(2 * rows[:, 0])
    chances = TanhEmbedMLPClassifier(max_epochs=8, random_state=0).fit(rows, labels).oof_prediction_
    is_held = np.isfinite(chances[:, 1])
    seen, said = calibration_curve(labels[is_held], chances[is_held, 1], n_bins=3)
    assert seen == pytest.approx(said, abs=0.1)
