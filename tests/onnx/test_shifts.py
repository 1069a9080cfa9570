"""A graph treats later rows and new groups as ``predict`` does."""

import io

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor

pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")


@pytest.mark.usefixtures("few_members", "compiled")
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_later_rows_and_unknown_levels(n_classes):
    rng = np.random.default_rng(0)
    shop = rng.integers(12, size=600)
    X = pd.DataFrame({"week": np.arange(600.0), "shop": [f"s{i}" for i in shop]})
    y = X["week"] / 50 + 2 * shop + rng.normal(size=600)
    model = (TanhEmbedMLPClassifier if n_classes else TanhEmbedMLPRegressor)(
        max_epochs=10, n_members=2, random_state=0
    )
    model.fit(X[:500], (pd.qcut(y, n_classes, labels=False) if n_classes else y)[:500])
    assert model._model.fallback
    model._model.later.temperature = 1.5 if n_classes else 1
    assert n_classes or model._model.later.slopes.any()
    X.loc[::37, "shop"], X.loc[::41, "week"] = "new", np.nan
    model.to_onnx(file := io.BytesIO())
    feed = {"week": X["week"].to_numpy(), "shop": X["shop"].to_numpy(object)}
    found = onnxruntime.InferenceSession(file.getvalue()).run(None, feed)[-1]
    expected = model.predict_proba(X) if n_classes else model.predict(X)
    np.testing.assert_allclose(found, expected, atol=1e-3)


MONTHS = pd.date_range("2018", periods=72, freq="MS")
DAYS = pd.date_range("2021", periods=900)


@pytest.mark.usefixtures("few_members", "compiled")
@pytest.mark.parametrize(
    ("times", "parameters", "n_classes"),
    [
        ({"month": MONTHS}, {}, 0),
        ({"month": MONTHS}, {"loss": "quantile", "quantile": [0.2, 0.8]}, 0),
        ({"year": MONTHS.year, "month": MONTHS.month}, {"loss": "poisson"}, 0),
        ({"year": DAYS.year, "month": DAYS.month, "day": DAYS.day}, {}, 0),
        ({"timestamp": DAYS[:90].as_unit("ms").astype("int64")}, {}, 2),
        ({"step": np.arange(90)}, {}, 3),
    ],
)
def test_the_forecasts_of_series(times, parameters, n_classes):
    rng, times = np.random.default_rng(0), pd.DataFrame(times)
    shop, t = np.divmod(np.arange(4 * len(times)), len(times))
    X = times.iloc[t].assign(shop=[f"s{i}" for i in shop], price=rng.random(len(t)))
    y = 9 + shop * t / len(times) * 9 + 3 * X["price"].to_numpy() + rng.normal(size=len(t))
    y, past = y + 9 * (X.get("day", t) == 5), t < 0.8 * len(times)
    kind = TanhEmbedMLPClassifier if n_classes else TanhEmbedMLPRegressor
    model = kind(max_epochs=2, n_members=2, random_state=0, **parameters)
    model.fit(X[past], (pd.qcut(y, n_classes, labels=False) if n_classes else y)[past])
    assert model.series_features_ == ["shop"]
    X, first = X.reset_index(drop=True), X.columns[0]
    X.loc[::37, "shop"], X.loc[::5, "price"] = "new", np.nan
    X[first] = X[first].where(X.index % 41 > 0)
    feed = {name: X[name].to_numpy(object if name == "shop" else float) for name in X}
    if first == "month":  # Any day stands for its month.
        feed[first] = (X[first] - pd.Timestamp(0)).dt.total_seconds().to_numpy() + 27 * 86_400
    model.to_onnx(file := io.BytesIO())
    found = onnxruntime.InferenceSession(file.getvalue()).run(None, feed)[-1]
    expected = model.predict_proba(X) if n_classes else model.predict(X)
    np.testing.assert_allclose(found, expected, atol=1e-3)
