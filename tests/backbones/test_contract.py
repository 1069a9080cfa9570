"""RealMLP and TabR read the training rows, and must still do all that other backbones do."""

import io
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import torch
from sklearn.base import clone

from sktabembed import TabEmbedClassifier, TabEmbedRegressor, load
from sktabembed.backbones import RealMLP, TabR
from tests.interrupt import Interrupt

BACKBONES = {
    "realmlp": RealMLP(hidden_layer_sizes=(32, 32), dropout=0.05),
    "tabr": TabR(d_block=16, context_size=4, dropout=0.1, context_dropout=0.1),
}


@pytest.fixture(params=BACKBONES)
def options(request):
    rate = {"realmlp": 0.1, "tabr": 0.02}[request.param]
    backbone = clone(BACKBONES[request.param])
    sizes = {"n_members": 2, "max_epochs": 6, "batch_size": 48}
    parts = {"embedding": "none", "backbone": backbone}  # The quickest to learn.
    return parts | sizes | {"learning_rate": rate, "random_state": 0}


@pytest.mark.parametrize(
    ("kind", "make_target", "parameters"),
    [
        (TabEmbedRegressor, lambda y: np.c_[y, -y], {"n_neighbors": 3}),
        (TabEmbedRegressor, lambda y: y + 3, {"loss": "poisson", "precision": "bfloat16"}),
        (TabEmbedClassifier, lambda y: y > 4, {"class_weight": "balanced"}),
        (TabEmbedClassifier, lambda y: np.digitize(y, [2, 6]), {}),
        (TabEmbedClassifier, lambda y: np.c_[y > 2, y > 6], {}),
    ],
    ids=["two targets", "counts", "two classes", "three classes", "two labels"],
)
def test_a_task_is_learnt_and_stored(orders, options, kind, make_target, parameters):
    X, y = orders[0], make_target(orders[1])
    model = kind(**options, **parameters).fit(X[:300], y[:300], 1 + np.arange(300) % 2)
    assert model.score(X[300:], y[300:]) > 0.7
    model.save(file := io.BytesIO())
    method = "predict_proba" if kind is TabEmbedClassifier else "predict"
    for twin in (pickle.loads(pickle.dumps(model)), load(io.BytesIO(file.getvalue()))):
        np.testing.assert_array_equal(getattr(twin, method)(X), getattr(model, method)(X))


def test_quantiles_of_two_targets_are_learnt(orders, options):
    X, y = orders[0], np.c_[orders[1], -orders[1]]
    model = TabEmbedRegressor(loss="quantile", quantile=[0.1, 0.5, 0.9], **options).fit(X, y)
    shares = (y[..., None] < model.predict(X)).mean((0, 1))
    np.testing.assert_allclose(shares, [0.1, 0.5, 0.9], atol=0.15)


def test_a_seed_repeats_and_a_row_predicts_the_same_alone(orders, options):
    (X, y), state = orders, torch.get_rng_state()
    model = TabEmbedRegressor(**options | {"max_epochs": 1, "embedding": "tanh"})
    predictions = model.fit(X, y).predict(X)
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(clone(model).fit(X, y).predict(X), predictions)
    alone = [model.predict(X[i : i + 1])[0] for i in range(10)]
    np.testing.assert_allclose(alone, predictions[:10], atol=1e-5)
    assert model.transform(X).shape[1] == len(model.get_feature_names_out())


@pytest.mark.parametrize("n_rows", [1, 2])
def test_the_smallest_tables_are_fitted(options, n_rows):
    X = np.arange(2.0 * n_rows).reshape(-1, 2)
    assert np.isfinite(TabEmbedRegressor(**options).fit(X, X[:, 0]).predict(X)).all()


@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
def test_onnx_agrees_although_many_rows_are_alike(options):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(4, size=(300, 2)), columns=["a", "b"], dtype=float)
    model = TabEmbedClassifier(**options).fit(X, rng.integers(3, size=300))
    model.to_onnx(file := io.BytesIO())
    session = onnxruntime.InferenceSession(file.getvalue())
    for rows in (X, X[:1]):
        (served,) = session.run(["probabilities"], {name: rows[name].to_numpy() for name in X})
        np.testing.assert_allclose(served, model.predict_proba(rows), atol=1e-5)


def test_a_stream_is_learnt(orders, options, monkeypatch):
    monkeypatch.setattr("sktabembed._data.streaming.SAMPLE_ROWS", 150)
    X, y = orders
    model = TabEmbedRegressor(**options).fit(ds.dataset(pa.table(X.assign(y=y)[:300])), "y")
    assert model.score(X[300:], y[300:]) > 0.7


def test_a_resumed_fit_is_the_one_left_alone(orders, options, tmp_path, monkeypatch):
    monkeypatch.setattr("sktabembed._training.trainer.MAX_SHARE", np.inf)
    (X, y), model = orders, TabEmbedRegressor(**options | {"max_epochs": 3})
    model.set_params(backbone__dropout=0)
    if isinstance(model.backbone, TabR):
        model.set_params(backbone__context_dropout=0, backbone__max_stored_rows=100)
    expected = model.fit(X, y).predict(X)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt(3)]).fit(X, y)
    resumed = model.set_params(callbacks=None).fit(X, y)
    np.testing.assert_allclose(resumed.predict(X), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("backbone", "name", "value"),
    [
        ("realmlp", "activation", "relu"),
        ("realmlp", "hidden_layer_sizes", []),
        ("realmlp", "dropout", 1),
        ("tabr", "context_size", 0),
        ("tabr", "n_encoder_blocks", -1),
        ("tabr", "context_dropout", 1),
        ("tabr", "max_stored_rows", None),
    ],
)
def test_a_bad_parameter_is_refused_by_name(orders, backbone, name, value):
    model = TabEmbedRegressor(backbone=backbone).set_params(**{f"backbone__{name}": value})
    with pytest.raises(ValueError, match=f"{name} must be"):
        model.fit(*orders)
