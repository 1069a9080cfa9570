"""The ensembles as a user meets them."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import log_loss, r2_score, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.utils import estimator_checks

from sktabembed import TabEmbedEnsembleClassifier, TabEmbedEnsembleRegressor
from sktabembed._fitting.plan.portfolio import PORTFOLIO
from sktabembed.inspection import ThresholdDisplay

REGRESSOR = TabEmbedEnsembleRegressor(cv=2, random_state=0)
CLASSIFIER = TabEmbedEnsembleClassifier(cv=2, random_state=0)


def regressor(**parameters):
    return clone(REGRESSOR).set_params(**parameters)


def classifier(**parameters):
    return clone(CLASSIFIER).set_params(**parameters)


@estimator_checks.parametrize_with_checks(
    [REGRESSOR, CLASSIFIER],
    expected_failed_checks=lambda _: {
        "check_sample_weight_equivalence_on_dense_data": "repeated rows change the folds"
    },
)
def test_scikit_learn_check(estimator, check, only):
    """Most checks are of the input, so the candidates join in only where the data is odd."""
    is_odd = re.search("1sample|1feature|one_label|multioutput|multilabel|nan_inf", repr(check))
    only("extra_trees", *(["tanh_mlp", "boosting"] if is_odd else []))
    check(estimator)


@pytest.mark.parametrize("estimator", [REGRESSOR, CLASSIFIER], ids=["regressor", "classifier"])
def test_column_names_are_checked_as_scikit_learn_does(estimator, only):
    only("extra_trees")
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.usefixtures("compiled")
def test_every_usual_candidate_is_fitted_and_reported(brief, orders):
    X, y = orders
    model = regressor().fit(X[:300], y[:300])
    board = model.leaderboard_.set_index("name")
    assert set(board.index) == {c.name for c in PORTFOLIO.usual} - {"distilled"}  # Trees are there.
    assert (board["status"] == "fitted").all()
    assert board["score"].is_monotonic_decreasing
    assert model.weights_.to_dict() == board["weight"][board["weight"] > 0].to_dict()
    assert model.weights_.sum() == pytest.approx(1)
    assert model.oof_score_ == pytest.approx(
        -root_mean_squared_error(y[:300], model.oof_prediction_), rel=1e-4
    )
    assert model.score(X[300:], y[300:]) > 0.8
    assert model.column_roles_["city"] == "category"


def test_neural_has_no_trees_and_the_same_networks(trio, orders):
    auto, neural = (regressor(estimators=e).fit(*orders).leaderboard_ for e in ("auto", "neural"))
    assert neural["name"].tolist() == ["tanh_mlp"]
    assert neural["score"][0] == auto.set_index("name")["score"]["tanh_mlp"]


def test_a_seed_repeats_and_a_row_is_the_same_alone_and_in_any_container(trio, orders):
    X, y = orders
    first, second = (classifier().fit(X, y > 3) for _ in range(2))
    expected = first.predict_proba(X)
    np.testing.assert_array_equal(second.predict_proba(pl.from_pandas(X)), expected)
    np.testing.assert_array_equal(first.predict_proba(ds.dataset(pa.table(X))), expected)
    np.testing.assert_allclose(first.predict_proba(X[7:8]), expected[7:8], atol=1e-6)
    assert first.oof_score_ == pytest.approx(-log_loss(y > 3, first.oof_prediction_), rel=1e-4)


def test_out_of_fold_predictions_are_those_of_the_other_folds():
    X, y = np.arange(8.0)[:, None] / 2, np.array([1, 3, 5, 7, 2, 4, 6, 12.0])
    model = regressor(estimators=[("mean", DummyRegressor())], cv=KFold(2)).fit(X, y)
    np.testing.assert_allclose(model.oof_prediction_, [6] * 4 + [4] * 4, rtol=1e-6)
    np.testing.assert_allclose(model.predict(X[:1]), [5], rtol=1e-6)
    model.fit(X, y, sample_weight=[1, 0, 0, 3, 1, 1, 2, 0])
    np.testing.assert_allclose(
        model.oof_prediction_, [4.5, np.nan, np.nan, 4.5, 5.5, 5.5, 5.5, np.nan], rtol=1e-6
    )


@pytest.mark.usefixtures("compiled")
def test_on_noise_the_out_of_fold_predictions_explain_nothing(trio):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 5))).rename(columns=str)
    X = X.assign(few=rng.choice(list("abcdefgh"), 600), many=rng.integers(150, size=600))
    y = rng.normal(size=600)
    model = regressor(cv="auto", categorical_features=["many"]).fit(X, y)
    assert r2_score(y, model.oof_prediction_) < 0.03


def test_groups_stay_apart_also_inside_a_search():
    rng = np.random.default_rng(0)
    groups = np.arange(300) // 5
    X, y = rng.normal(size=(60, 3))[groups], rng.normal(size=60)[groups]
    model = regressor(estimators=[("memory", KNeighborsRegressor(1))], cv="auto")
    assert r2_score(y, model.fit(X, y, groups=groups).oof_prediction_) < 0
    with config_context(enable_metadata_routing=True):
        scores = cross_val_score(
            make_pipeline(StandardScaler(), model),
            X,
            y,
            cv=GroupKFold(2),
            params={"groups": groups},
            scoring=lambda fitted, X, y: fitted[-1].oof_score_,
        )
    assert (scores < -0.5).all()


def test_a_series_holds_out_its_end_and_a_given_holdout_is_scored(trio, orders):
    X, y = orders
    series = regressor(cv=TimeSeriesSplit(3)).fit(X, y)
    assert np.flatnonzero(~np.isnan(series.oof_prediction_)).tolist() == list(range(300, 400))
    given = regressor(estimators=[("mean", DummyRegressor())])
    given.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    expected = root_mean_squared_error(y[300:], [y[:300].mean()] * 100)
    assert given.oof_score_ == pytest.approx(-expected, rel=1e-5)
    assert np.isnan(given.oof_prediction_).all()


def test_without_a_holdout_the_weights_are_equal(trio, orders):
    model = regressor(cv=None).fit(*orders)
    assert model.weights_.tolist() == pytest.approx([1 / 3] * 3)
    assert model.leaderboard_["score"].isna().all()


def test_a_useless_candidate_is_dropped_and_scoring_ranks(orders):
    X, y = orders[0][["weight", "items"]], orders[0]["weight"] + orders[0]["items"] > 25
    own = [("wrong", DummyClassifier(strategy="constant", constant=True))]
    own += [("line", LogisticRegression())]
    model = classifier(estimators=own, scoring="roc_auc").fit(X, y)
    assert list(model._fitted.predictors) == ["line"]
    assert model.leaderboard_["score"].tolist() == pytest.approx(
        [roc_auc_score(y, model.oof_prediction_[:, 1]), 0.5]
    )


def test_scoring_moves_the_weights():
    X, y = np.arange(6000.0)[:, None] % 7.5, np.where(np.arange(6000) % 10, 0, 10.0)
    own = [("mean", DummyRegressor()), ("median", DummyRegressor(strategy="median"))]
    assert regressor(estimators=own).fit(X, y).weights_["mean"] > 0.8
    by_median = regressor(estimators=own, scoring="neg_mean_absolute_error").fit(X, y)
    assert by_median.weights_["median"] > 0.8


def test_a_candidate_that_the_scorer_refuses_loses_no_fit(orders):
    own = [("low", DummyRegressor(strategy="constant", constant=-50)), ("mean", DummyRegressor())]
    model = regressor(estimators=own, scoring="neg_mean_squared_log_error")
    board = model.fit(orders[0], orders[1].abs() - 0.9).leaderboard_
    assert board["name"][board["score"].isna()].tolist() == ["low"]
    assert model.weights_.to_dict() == {"mean": 1}


def test_a_users_estimator_gets_its_own_columns_and_labels(orders):
    catboost = pytest.importorskip("catboost")
    X, y = orders[0].astype({"city": "category"}), np.where(orders[1] > 3, "high", "low")
    booster = catboost.CatBoostClassifier(
        30, cat_features=("city",), verbose=0, allow_writing_files=False, thread_count=1
    )
    model = classifier(estimators=[("catboost", booster)]).fit(X, y)
    assert model.score(X, y) > 0.9
    assert model.predict(X[:1].assign(city="Rome"))[0] in ("high", "low")


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_your_own_estimator_gets_dates_in_the_zone_of_fit(convert):
    X = pd.DataFrame({"at": pd.date_range("2024-03-08", periods=48, freq="7h", tz="US/Pacific")})
    hours = FunctionTransformer(lambda X: X["at"].dt.hour.to_frame())
    model = regressor(estimators=[("hours", make_pipeline(hours, LinearRegression()))])
    model.fit(convert(X), X["at"].dt.hour)
    in_utc = X.assign(at=X["at"].dt.tz_convert("UTC"))
    np.testing.assert_allclose(model.predict(convert(in_utc)), X["at"].dt.hour, atol=1e-3)


def test_a_candidate_that_fails_is_skipped_and_shown(trio, orders):
    model = regressor(estimators=["auto", ("line", LinearRegression())])
    with pytest.warns(UserWarning, match="without 'line', which failed with ValueError"):
        model.fit(*orders)
    last = model.leaderboard_.iloc[-1]
    assert (last["name"], last["weight"]) == ("line", 0)
    assert "could not convert" in last["status"]
    with pytest.raises(ValueError, match="None of the estimators.*'line'"):
        model.set_params(estimators=[("line", LinearRegression())]).fit(*orders)
    assert "line" not in model.weights_


def test_ctrl_c_reaches_the_user(orders):
    class Interrupted(DummyRegressor):
        def fit(self, X, y):
            raise KeyboardInterrupt

    model = regressor(estimators=[("mean", DummyRegressor()), ("stop", Interrupted())])
    with pytest.raises(KeyboardInterrupt):
        model.fit(*orders)
    assert not hasattr(model, "weights_")


@pytest.mark.gpu
def test_the_networks_run_on_a_gpu(only, orders):
    only("neighbors")
    model = regressor().fit(*orders)
    assert model._fitted.predictors["neighbors"].network.device.type == "cuda"
    assert model.score(*orders) > 0


def test_verbose_prints_each_candidate(trio, orders, capsys):
    regressor().fit(*orders)
    assert capsys.readouterr() == ("", "")
    regressor(verbose=1).fit(*orders)
    printed, bar = capsys.readouterr()
    assert printed.splitlines()[1].startswith("boosting: score -")
    assert "3/3" in bar


@pytest.mark.parametrize(
    ("parameters", "error", "message"),
    [
        ({"estimators": "trees"}, ValueError, "estimators.*'auto'"),
        ({"estimators": []}, ValueError, "estimators"),
        ({"estimators": [LinearRegression()]}, ValueError, r"\(name, estimator\)"),
        ({"estimators": [("a", LinearRegression)]}, TypeError, "'a'.*instance"),
        ({"estimators": [("a", LogisticRegression())]}, TypeError, "'a'.*regressor"),
        ({"estimators": [("a", DummyRegressor())] * 2}, ValueError, "'a'.*taken"),
        ({"estimators": ["auto", ("boosting", DummyRegressor())]}, ValueError, "taken"),
        ({"time_limit": 0}, ValueError, "time_limit"),
        ({"n_jobs": 0}, ValueError, "n_jobs"),
        ({"scoring": "roc_auc"}, ValueError, "scoring"),
    ],
)
def test_a_bad_parameter_is_named_before_any_fit(parameters, error, message, orders, monkeypatch):
    monkeypatch.delattr("sktabembed._fitting.fit.fit_core")
    with pytest.raises(error, match=message):
        regressor(**parameters).fit(*orders)


def test_what_an_ensemble_cannot_do_is_refused_with_a_cure(only, orders):
    only("extra_trees")
    X, y = orders
    with pytest.raises(TypeError, match="in memory"):
        regressor().fit(ds.dataset(pa.table(X.assign(y=y))), "y")
    with pytest.raises(TypeError, match="TanhEmbedMLPRegressor"):
        ThresholdDisplay.from_estimator(regressor().fit(X, y), X, y, feature="weight")
