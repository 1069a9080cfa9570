"""A result depends on the fit, not on earlier fits, later parameters or the caller's modes."""

import dataclasses
import pickle
from contextlib import contextmanager

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.metrics import d2_pinball_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed.model_selection import FoldEnsemble

X = np.random.default_rng(0).normal(size=(80, 2))
Y = X[:, 0] + X[:, 1] ** 2


def explained(predictions, levels):
    pairs = zip(predictions.T, levels, strict=True)
    return pytest.approx(np.mean([d2_pinball_score(Y, p, alpha=level) for p, level in pairs]))


def test_a_score_uses_the_quantiles_that_were_trained(quick):
    model = TanhEmbedMLPRegressor(loss="quantile", quantile=[0.2, 0.9], **quick).fit(X, Y)
    model = pickle.loads(pickle.dumps(model.set_params(quantile=[0.4, 0.5])))
    assert model.score(X, Y) == explained(model.predict(X), [0.2, 0.9])
    assert model.partial_fit(X, Y).score(X, Y) == explained(model.predict(X), [0.4, 0.5])


def test_folds_score_their_quantiles(quick):
    model = TanhEmbedMLPRegressor(loss="quantile", quantile=[0.2, 0.9], **quick)
    folds = FoldEnsemble(make_pipeline(MinMaxScaler(), model), cv=2).fit(X, Y)
    assert folds.score(X, Y) == explained(folds.predict(X), [0.2, 0.9])


def test_partial_fit_drops_what_the_holdout_chose(quick):
    model = TanhEmbedMLPClassifier(**quick).fit(X, Y > 1)
    softened = pickle.loads(pickle.dumps(model))
    softened._model.packs[0].temperature, softened._model.packs[0].member_weights = (
        5.0,
        np.array([0.9, 0.1]),
    )
    np.testing.assert_array_equal(
        softened.partial_fit(X, Y > 1).predict_proba(X),
        model.partial_fit(X, Y > 1).predict_proba(X),
    )
    assert softened.member_weights_.tolist() == [0.5, 0.5]


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    try:
        yield
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


MODES = {
    "autocast": lambda: torch.autocast("cpu", torch.bfloat16),
    "dtype": doubles,
    "device": lambda: torch.device("meta"),
    "inference": torch.inference_mode,
    "frames": lambda: sklearn.config_context(transform_output="pandas"),
}


@pytest.mark.parametrize("mode", MODES)
def test_a_callers_mode_changes_no_fit_load_or_prediction(quick, mode, each_step):
    def predictions():
        model = TanhEmbedMLPRegressor(**quick).fit(X, Y).partial_fit(X, Y)
        return pickle.loads(pickle.dumps(model)).predict(X)

    with MODES[mode]():
        inside = predictions()
    np.testing.assert_array_equal(inside, predictions())


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Tagged(TanhEmbedMLPRegressor):
    tag: str = ""


def test_dask_tells_apart_two_fits_of_a_users_dataclass(quick):
    frame = pd.DataFrame(X, columns=["a", "b"])
    models = [Tagged(**quick).fit(frame, sign * Y) for sign in (1, -1)]
    results = dask.compute(*(model.predict(dd.from_pandas(frame, 1)) for model in models))
    np.testing.assert_array_equal(results, [model.predict(frame) for model in models])
