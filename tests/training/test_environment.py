"""A fit works with numba's compiler switched off, and under any of joblib's backends."""

import os
import subprocess
import sys

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktabembed import TabEmbedEnsembleRegressor


def test_without_the_jit_autograd_trains():
    code = """
import numpy as np, sktabembed
X = np.random.default_rng(0).normal(size=(500, 2))
model = sktabembed.TanhEmbedMLPRegressor(max_epochs=1, n_members=9, batch_size=4, cv=None)
assert model.set_params(hidden_layer_sizes=[2]).fit(X, X[:, 0]).training_step_ == "autograd"
"""
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True
    )


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_workers_have_scikit_learns_configuration(orders, backend):
    X, y = orders[0][["weight", "items"]], orders[1]
    by_name = make_column_transformer(("passthrough", ["items"]))
    own = [(name, make_pipeline(StandardScaler(), by_name, LinearRegression())) for name in "ab"]
    with sklearn.config_context(transform_output="pandas"), joblib.parallel_config(backend=backend):
        model = TabEmbedEnsembleRegressor(estimators=own, cv=2, n_jobs=2).fit(X, y)
    assert np.all(model.leaderboard_["status"] == "fitted")
