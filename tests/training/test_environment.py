"""A fit works whatever the state of numba's cache, and under any of joblib's backends."""

import importlib.util
import os
import subprocess
import sys

import joblib
import numba
import numpy as np
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktabembed import TabEmbedEnsembleRegressor
from sktabembed._training.compiled import machine


@pytest.fixture
def compile_small(tmp_path, monkeypatch):
    """Return a function that compiles a small kernel, as a new process would, in ``tmp_path``."""
    (tmp_path / "small.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.setattr(machine, "__file__", str(tmp_path / "machine.py"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")

    def compile_it():
        spec = importlib.util.spec_from_file_location("small", tmp_path / "small.py")
        monkeypatch.setitem(sys.modules, "small", module := importlib.util.module_from_spec(spec))
        spec.loader.exec_module(module)
        kernel = machine.compile_kernel(module.double, numba.int64(numba.int64))
        assert kernel.ctypes(4) == 8
        return kernel.cache_hits

    return compile_it


def test_a_change_in_any_source_of_the_kernel_outdates_its_cache(compile_small, tmp_path):
    assert [compile_small(), compile_small()] == [0, 1]
    (tmp_path / "layout.py").write_text("ALIGNMENT = 32")
    assert [compile_small(), compile_small()] == [0, 1]


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_a_damaged_cache_is_mended(compile_small, tmp_path, pattern):
    compile_small()
    (path,) = tmp_path.rglob(pattern)
    os.truncate(path, path.stat().st_size // 2)
    assert [compile_small(), compile_small(), compile_small()] == [0, 0, 1]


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
