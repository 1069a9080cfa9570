"""A user's estimators in the blend, and each candidate's own predictions."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from joblib import parallel_config
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeCV
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import sktabembed
from sktabembed import FrameEncoder, TabEmbedEnsembleClassifier, TabEmbedEnsembleRegressor
from sktabembed._fitting import scores


def fitted(estimators, X, y, **parameters):
    parameters = {"cv": 2, "random_state": 0} | parameters
    return TabEmbedEnsembleRegressor(estimators=estimators, **parameters).fit(X, y)


def test_each_candidate_has_its_own_predictions(monkeypatch):
    monkeypatch.setattr(scores, "RIDGE", 1e6)
    X, y = np.arange(8.0)[:, None] / 2, np.array([1, 3, 5, 7, 2, 4, 6, 12.0])
    own = [("mean", DummyRegressor()), ("median", DummyRegressor(strategy="median"))]
    model = fitted(own, X, y, cv=KFold(2))
    np.testing.assert_allclose(model.candidate_oof_["mean"], [6] * 4 + [4] * 4, rtol=1e-6)
    np.testing.assert_allclose(model.candidate_oof_["median"], [5] * 4 + [4] * 4, rtol=1e-6)
    found = {name: own.item() for name, own in model.predict_candidates(X[:1]).items()}
    assert found == pytest.approx({"mean": 5, "median": 4.5})


def test_a_candidate_without_weight_keeps_its_out_of_fold_predictions():
    X, far = np.arange(40.0)[:, None], DummyRegressor(strategy="constant", constant=500)
    model = fitted([("line", LinearRegression()), ("far", far)], X, 2 * X[:, 0])
    assert list(model.predict_candidates(X)) == ["line"]
    np.testing.assert_allclose(model.candidate_oof_["far"], 500, rtol=1e-5)


def test_the_candidates_probabilities_blend_to_the_models(brief, orders):
    X, y = orders[0], np.where(orders[1] > 3, "high", "low")
    own = ["boosting", ("line", make_pipeline(FrameEncoder(), LogisticRegression()))]
    model = TabEmbedEnsembleClassifier(estimators=own, cv=2, random_state=0).fit(X, y)
    assert set(model.leaderboard_["name"]) == {"boosting", "line"}
    found = model.predict_candidates(X)
    assert list(found) == list(model.weights_.index)
    assert {own.shape for own in model.candidate_oof_.values()} == {(400, 2)}
    blended = sum(weight * found[name] for name, weight in model.weights_.items())
    np.testing.assert_allclose(blended, model.predict_proba(X), atol=1e-6)
    result = model.explain(X[:3])
    totals = result["values"].sum(axis=1) + result.base_values
    np.testing.assert_allclose(totals, model.predict_proba(X[:3])[:, 1], atol=1e-4)


def test_with_a_declared_time_the_candidates_predictions_are_the_backtests():
    X = pd.DataFrame({"day": np.arange(200)})
    model = fitted([("line", LinearRegression())], X, 2.0 * X["day"], time_feature="day")
    expected = np.r_[[np.nan] * 160, 2.0 * np.arange(160, 200)]
    np.testing.assert_allclose(model.candidate_oof_["line"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    "own",
    [
        make_pipeline(FunctionTransformer(), ExtraTreesRegressor(2)),
        RidgeCV(np.geomspace(1, 300, 12), cv=KFold(2, shuffle=True)),
    ],
    ids=["nested", "splitter"],
)
def test_the_seed_reaches_an_estimator_that_has_none(own):
    X, noise = np.split(np.random.default_rng(0).normal(size=(60, 9)), [8], axis=1)
    y = X[:, 0] + 2 * noise[:, 0]
    first, second = (fitted([("own", own)], X, y).predict(X + 0.5) for _ in range(2))
    np.testing.assert_array_equal(first, second)
    assert "random_state=None" in repr(own.cv) if hasattr(own, "cv") else not own[1].random_state


def test_workers_give_the_same_model(brief, orders):
    X, y = orders[0][["weight", "items"]], orders[1]
    own = [("a", ExtraTreesRegressor(2)), "extra_trees", ("b", ExtraTreesRegressor(3))]
    with parallel_config("threading"):
        alone, together = (fitted(own, X, y, n_jobs=n).predict(X) for n in (1, 2))
    np.testing.assert_array_equal(alone, together)


def test_an_estimator_keeps_its_own_seed(orders):
    model = fitted(
        [("own", ExtraTreesRegressor(1, random_state=7))], orders[0][["items"]], orders[1]
    )
    assert [one.random_state for one in model._fitted.predictors["own"].estimators] == [7, 7]


def test_a_linear_model_is_explained_by_its_terms():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(600, 3)), columns=["a", "b", "noise"])
    X["city"] = pd.Categorical(rng.choice(["Lyon", "Oslo"], 600))
    X["at"] = pd.Timestamp("2024", tz="Asia/Tokyo") + pd.to_timedelta(rng.permutation(600), "h")
    X["note"] = [f"parcel number{n}" for n in range(600)]
    terms = pd.DataFrame({"a": 3 * X["a"], "b": -X["b"], "city": 4.0 * (X["city"] == "Oslo")})
    columns = make_column_transformer(
        (OneHotEncoder(), ["city"]),
        (CountVectorizer(min_df=3), "note"),
        ("passthrough", ["a", "b", "noise"]),
    )
    own = [("line", make_pipeline(columns, LinearRegression()))]
    stored = pickle.dumps(fitted(own, X, terms.sum(axis=1), time_feature=None))
    assert b"number1" not in stored
    assert b"sktabembed._" not in stored
    model = pickle.loads(stored)
    expected = (terms - terms.mean()).reindex(columns=X.columns, fill_value=0)
    np.testing.assert_allclose(model.explain(X[:5])["values"], expected[:5], atol=0.1)
    # The terms' variances are 9, 1 and 4.
    np.testing.assert_allclose(model.feature_importances_ * 14, [9, 1, 0, 4, 0, 0], atol=0.9)


def test_new_groups_get_a_fallback_beside_your_estimator(compiled, trio):
    rng = np.random.default_rng(0)
    shops, size = rng.integers(12, size=240), rng.normal(size=240)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shops], "size": size})
    own = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["shop"]))
    line = ("line", make_pipeline(own, LinearRegression()))
    model = fitted(["auto", line], X, shops + 3 * np.sin(2 * size))
    assert model._fitted.fallback.column == 0


def test_a_frame_encoder_inside_does_not_warn_of_later_times():
    X = pd.DataFrame({"week": np.random.default_rng(0).permutation(120) // 2})
    own = [("line", make_pipeline(FrameEncoder(), LinearRegression()))]
    model = fitted(own, X, X["week"], time_feature="week")
    assert np.isfinite(model.predict(X + 500)).all()  # A warning would fail the test.


def in_order(X):
    if (X["start"] > X["end"]).any():
        raise KeyError("it ends before it starts")
    return X


def test_an_estimator_that_refuses_mixed_rows_loses_no_fit():
    X = pd.DataFrame({"start": np.random.default_rng(0).random(60)}).eval("end = start + 0.1")
    own = [("line", make_pipeline(FunctionTransformer(in_order), LinearRegression()))]
    with pytest.warns(UserWarning, match="importances leave out.*ends before it starts"):
        model = fitted(own, X, X["end"])
    with pytest.raises(ValueError, match="Your Pipeline cannot predict rows that mix"):
        model.explain(X[:1])


def test_an_estimator_without_weight_does_not_hinder_saving(brief, orders):
    X, y = orders
    useless = DummyRegressor(strategy="constant", constant=1000)
    model = fitted(["boosting", ("useless", useless)], X, y)
    model.save(file := io.BytesIO())
    loaded = sktabembed.load(io.BytesIO(file.getvalue()))
    np.testing.assert_array_equal(loaded.predict_candidates(X)["boosting"], model.predict(X))
    assert model.estimators[1][1] is useless
    with pytest.raises(TypeError, match="'useless' in estimators must be an instance"):
        loaded.fit(X, y)

    onnxruntime = pytest.importorskip("onnxruntime")
    model.to_onnx(file := io.BytesIO())
    feed = {name: X[name].to_numpy(object if name == "city" else float) for name in X}
    (served,) = onnxruntime.InferenceSession(file.getvalue()).run(None, feed)
    np.testing.assert_allclose(served, model.predict(X), atol=1e-4)


def test_predictions_for_the_training_rows_are_pickled_but_not_saved(brief, orders):
    model = fitted(["extra_trees"], *orders)
    twin = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(twin.candidate_oof_["extra_trees"], model.oof_prediction_)
    model.save(file := io.BytesIO())
    loaded = sktabembed.load(io.BytesIO(file.getvalue()))
    assert not {"oof_prediction_", "candidate_oof_"} & set(vars(loaded))
    assert loaded.oof_score_ == model.oof_score_
