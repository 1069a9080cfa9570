"""A fit works where compiling fails, after Ctrl-C in an import, and under joblib's backends."""

import subprocess
import sys
from functools import cache

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from sktabembed import TabEmbedEnsembleRegressor, TanhEmbedMLPRegressor
from sktabembed._training import trainer

FIRST_FITS = """
import os, signal, sys, numpy as np
sys.modules["numba"] = None
import sktabembed
assert not {"skorch", "llvmlite"} & sys.modules.keys()

class CtrlC:
    names = {"llvmlite.binding.targets", "skorch.net", "torch._dynamo.eval_frame"}

    def find_spec(name, *_):
        if name in CtrlC.names:
            CtrlC.names.remove(name)
            os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, CtrlC)
X, outcomes = np.random.default_rng(0).normal(size=(500, 2)), []
for batch_size in (4, 4, 4, 500, 500):
    model = sktabembed.TanhEmbedMLPRegressor(max_epochs=1, n_members=9, cv=None)
    try:
        outcomes.append(model.set_params(batch_size=batch_size).fit(X, X[:, 0]).training_step_)
    except KeyboardInterrupt:
        outcomes.append("stopped")
assert outcomes == ["stopped", "stopped", "compiled", "stopped", "autograd"], outcomes
"""


@pytest.mark.skipif(sys.platform == "win32", reason="a process cannot send itself Ctrl-C there")
def test_the_first_fit_loads_skorch_and_llvmlite_and_ctrl_c_then_does_not_harm_the_next():
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", FIRST_FITS], check=True)


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("error", ["ImportError", "OSError", "RuntimeError"])
def test_where_compiling_fails_autograd_trains_with_one_warning(
    orders, error, tmp_path, monkeypatch
):
    (tmp_path / "broken_kernels.py").write_text(f"raise {error}('no code')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(trainer, "COMPILED", "broken_kernels")
    monkeypatch.setattr(trainer, "_compile", cache(trainer._compile.__wrapped__))
    X = orders[0].assign(day=np.datetime64("2020-01-01") + np.arange(400))  # So it is backtested.
    model = TanhEmbedMLPRegressor(max_epochs=1, n_members=2, time_feature="day")
    with pytest.warns(UserWarning, match=rf"not be compiled \({error}: no code\)") as warned:
        assert model.fit(X, orders[1]).training_step_ == "autograd"
    assert len(warned) == 1


@pytest.mark.parametrize("backend", ["threading", "multiprocessing"])
def test_workers_have_scikit_learns_configuration(orders, backend):
    X, y = orders[0][["weight", "items"]], orders[1]
    by_name = make_column_transformer(("passthrough", ["items"]))
    own = [(name, make_pipeline(StandardScaler(), by_name, LinearRegression())) for name in "ab"]
    with sklearn.config_context(transform_output="pandas"), joblib.parallel_config(backend=backend):
        model = TabEmbedEnsembleRegressor(estimators=own, cv=2, n_jobs=2).fit(X, y)
    assert np.all(model.leaderboard_["status"] == "fitted")
