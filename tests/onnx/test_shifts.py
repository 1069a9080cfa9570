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
