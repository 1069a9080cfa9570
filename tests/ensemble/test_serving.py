"""An ensemble through pickle, save and ONNX."""

import io
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from sklearn.dummy import DummyRegressor

import sktabembed
from sktabembed import TabEmbedEnsembleClassifier, TabEmbedEnsembleRegressor
from sktabembed._fitting import scores


@pytest.fixture
def equal_weights(monkeypatch):
    """So that no kind of member is dropped."""
    monkeypatch.setattr(scores, "RIDGE", 1e6)


@pytest.fixture
def ratios():
    rng = np.random.default_rng(0)
    assets = rng.lognormal(0, 3, 800)
    X = pd.DataFrame({"debt": assets * rng.uniform(0.5, 1, 800), "assets": assets})
    X["city"] = rng.choice(["Lyon", "Oslo", "Porto"], 800)
    X["age"] = np.where(rng.random(800) < 0.2, np.nan, rng.integers(90, size=800))
    return X, 4.0 * (X["debt"] > 0.8 * assets) + 2 * (X["city"] == "Oslo")


@pytest.mark.parametrize("task", ["value", "classes"])
def test_every_kind_of_member_is_stored_and_exported(task, only, equal_weights, ratios):
    only("boosting", "extra_trees", "neighbors")
    X, y = ratios
    kind = TabEmbedEnsembleRegressor if task == "value" else TabEmbedEnsembleClassifier
    model = kind(cv=2, random_state=0).fit(X, y if task == "value" else y.astype(str))
    assert "debt / assets" in model.derived_features_
    assert not model._fitted.predictors["neighbors"].encoder.is_derived.any()
    assert model._fitted.predictors["neighbors"].neighbors is not None
    new = X[:50].assign(city=["Rome", *X["city"][1:50]])
    expected = getattr(model, "predict_proba", model.predict)(new)

    model.save(file := io.BytesIO())
    pickled = pickle.dumps(model)
    assert b"sktabembed._" not in pickled
    for twin in (pickle.loads(pickled), sktabembed.load(io.BytesIO(file.getvalue()))):
        np.testing.assert_array_equal(getattr(twin, "predict_proba", twin.predict)(new), expected)
        pd.testing.assert_frame_equal(twin.leaderboard_, model.leaderboard_)

    if torch.__version__ < "2.7":
        pytest.skip("to_onnx needs torch 2.7")
    model.to_onnx(file := io.BytesIO())
    feed = {name: new[name].to_numpy(object if name == "city" else float) for name in new}
    served = onnxruntime.InferenceSession(file.getvalue()).run(None, feed)[-1]
    np.testing.assert_allclose(served, expected, atol=1e-4)


def test_a_users_estimator_is_pickled_and_otherwise_refused_by_name(ratios):
    X, y = ratios[0].astype({"city": "category"}), ratios[1]
    model = TabEmbedEnsembleRegressor(estimators=[("mine", DummyRegressor())]).fit(X, y)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))
    for method in (model.save, model.to_onnx):
        with pytest.raises(ValueError, match="'mine'.*pickle"):
            method(io.BytesIO())
