"""Results that a user can tell are wrong at a glance."""

import io
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import safetensors.numpy
import torch
from sklearn.linear_model import LinearRegression

import sktabembed
from sktabembed import TabEmbedEnsembleRegressor, TanhEmbedMLPRegressor
from sktabembed._fitting.finishing.intervals import weighted_quantiles

X = np.random.default_rng(0).normal(size=(600, 2))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_target_keeps_its_sign_everywhere(quick, sign):
    y = np.c_[sign * np.exp(3 * X[:, 0]), X[:, 1]]
    model = TanhEmbedMLPRegressor(**quick).fit(X, y)
    predicted = model.predict(X)
    assert (sign * predicted[:, 0]).min() == 0 > predicted[:, 1].min()
    assert (sign * model.predict_interval(X)[:, 0]).min() == 0
    explained = model.explain(X[:20])
    np.testing.assert_allclose(
        explained["values"].sum(1) + explained.base_values, predicted[:20], atol=1e-3
    )
    model.to_onnx(file := io.BytesIO())
    served = onnxruntime.InferenceSession(file.getvalue()).run(None, {"x0": X[:, 0], "x1": X[:, 1]})
    np.testing.assert_allclose(served[0], predicted, atol=0.01)


def test_a_later_chunk_may_bring_the_other_sign(quick):
    model = TanhEmbedMLPRegressor(**quick).partial_fit(X, np.abs(X[:, 0]))
    for _ in range(8):
        model.partial_fit(X, X[:, 0])
    assert model.predict(X).min() < -0.5


def test_weighted_quantiles_are_as_many_as_the_weights_are_worth():
    # The weights are worth 6 ** 2 / 12 = 3 rows, and 1/6, 1/2 and 5/6 of them end in these rows.
    values, weights = np.c_[[40.0, 10, 30, 20]], np.array([1, 1.1, 0.9, 3])
    assert weighted_quantiles(values, weights).ravel().tolist() == [10, 20, 30]


def test_intervals_cover_their_share_of_the_weight(quick):
    rng = np.random.default_rng(0)
    rows, heavy = rng.normal(size=(5000, 2)), rng.random(5000) < 0.2
    y, weights = rows[:, 0] + rng.normal(size=5000) * (1 + 3 * heavy), 1 + 19.0 * heavy
    model = TanhEmbedMLPRegressor(cv=2, **quick).fit(rows[:2000], y[:2000], weights[:2000])
    low, high = model.predict_interval(rows[2000:]).T
    covered = (low <= y[2000:]) & (y[2000:] <= high)
    assert np.average(covered, weights=weights[2000:]) == pytest.approx(0.9, abs=0.04)


def test_explanations_start_from_the_weighted_mean_prediction(quick):
    start = np.random.default_rng(1).uniform(0, 3000, 600)
    rows, weights = np.c_[start, start + 5 * np.exp(X[:, 0])], 1 + 30.0 * (X[:, 0] > 0)
    model = TanhEmbedMLPRegressor(**quick).fit(rows, rows[:, 1] - start, weights)
    expected = np.average(model.predict(rows), weights=weights)
    assert model.explain(rows[:2]).base_values == pytest.approx(expected, rel=0.05)


def test_a_rare_decisive_flag_matters_and_a_random_category_does_not(quick):
    rng, flag = np.random.default_rng(0), np.arange(8000) % 800 == 5
    rows = pd.DataFrame({"x": rng.normal(size=8000), "flag": 1 * flag})
    rows["noise"] = rng.choice(list("abcdefghijklmnopqrst"), 8000)
    model = TanhEmbedMLPRegressor(**quick | {"max_epochs": 5}).fit(rows, rows["x"] + 100 * flag)
    x, flagged, noise = model.feature_importances_
    assert flagged > x > 0.02 > noise


def test_a_wide_table_finds_its_few_useful_columns(quick):
    rows = np.random.default_rng(0).normal(size=(600, 150))
    model = TanhEmbedMLPRegressor(d_embedding=2, hidden_layer_sizes=[8], derived_features=None)
    model.set_params(**quick | {"max_epochs": 10}).fit(rows, 2 * rows[:, 17] + rows[:, 120])
    assert np.argsort(-model.feature_importances_)[:2].tolist() == [17, 120]


def test_a_score_that_cannot_be_computed_is_an_error():
    own, y = [("line", LinearRegression())], np.exp(2 * X[:, 0]) - 0.5
    with pytest.raises(ValueError, match="cannot score the out-of-fold predictions"):
        TabEmbedEnsembleRegressor(estimators=own, scoring="neg_mean_squared_log_error").fit(X, y)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_showing_a_model_runs_no_network(quick, method):
    model, calls = getattr(TanhEmbedMLPRegressor(**quick), method)(X, X[:, 0]), []
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: calls.append(1)):
        model._repr_mimebundle_()
    assert not calls


def test_a_saved_file_is_strict_json_and_keeps_set_output(quick):
    model = TanhEmbedMLPRegressor(**quick).set_output(transform="pandas").fit(X, X[:, 0])
    model.history_[0]["valid_loss"] = np.nan
    model.save(file := io.BytesIO())
    json.loads(
        safetensors.numpy.load(file.getvalue())["document"].tobytes(), parse_constant=pytest.fail
    )
    loaded = sktabembed.load(io.BytesIO(file.getvalue()))
    assert np.isnan(loaded.history_[0]["valid_loss"])
    assert isinstance(loaded.transform(X), pd.DataFrame)


def test_a_graph_too_large_for_onnx_is_refused(quick, monkeypatch):
    monkeypatch.setattr("sktabembed._onnx.graph.MAX_BYTES", 1000)
    with pytest.raises(ValueError, match="an ONNX file holds 2 GiB"):
        TanhEmbedMLPRegressor(**quick).fit(X, X[:, 0]).to_onnx(io.BytesIO())
