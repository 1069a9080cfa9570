import io
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import torch
from onnx import TensorProto
from torch import nn

import sktabembed
from sktabembed import TabEmbedClassifier, TabEmbedRegressor, TanhEmbedMLPRegressor
from sktabembed._onnx.graph import Graph
from sktabembed.backbones import MLP
from sktabembed.embeddings import PiecewiseLinearEmbedding, TanhEmbedding

pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
TOLERANCE = 1e-4  # Of the target's standard deviation, or of a probability.


@pytest.fixture
def tables(orders):
    """Rows to fit on, their target, and new rows with unseen levels, new gaps and outliers."""
    X, y = orders
    rng = np.random.default_rng(1)
    X = X.assign(
        city=(" " + X["city"]).where(X.index % 11 > 0),
        shop=np.where(X.index % 3, [f"shop {i}" for i in rng.integers(150, size=400)], "main"),
        aisle=pd.Categorical(rng.choice([3, 10, 200], 400)),
        sent=pd.Timestamp("1969") + pd.to_timedelta(rng.integers(30_000, size=400), unit="h"),
        prediction=rng.integers(2, size=400),
        same=1,
    )
    new = X[:60].astype({"aisle": float, "gift": object})
    new.loc[0, ["weight", "city", "shop", "aisle"]] = [1e30, "Rome", "new", 4]
    new.loc[1, ["weight", "city", "aisle", "gift", "sent", "prediction"]] = None
    return X, y, new


def columns_of(X):
    columns = {
        name: X[name].to_numpy(float, na_value=np.nan)
        for name in X.columns.difference(["city", "shop", "sent"])
    }
    columns |= {name: X[name].fillna("").to_numpy(str) for name in ("city", "shop") if name in X}
    if "sent" in X:
        columns["sent"] = (X["sent"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    return columns


def serve(model, X):
    """Return the graph's outputs by name, after checking that the first row gives them alone."""
    model.to_onnx(file := io.BytesIO())
    session, columns = onnxruntime.InferenceSession(file.getvalue()), columns_of(X)
    outputs, first, none = (
        session.run(None, {c.name: columns[c.name][rows] for c in session.get_inputs()})
        for rows in (slice(None), slice(1), slice(0))
    )
    np.testing.assert_allclose(first[-1], outputs[-1][:1], rtol=1e-5)
    assert len(none[-1]) == 0
    return dict(zip((output.name for output in session.get_outputs()), outputs, strict=True))


# An export takes time by the layer, so each kind of layer comes only once or twice.
BARE = {"embedding": "none", "backbone": MLP(hidden_layer_sizes=[8])}
small = partial(TabEmbedRegressor, backbone=BARE["backbone"])
REGRESSORS = {
    "resnet": sktabembed.TanhEmbedResNetRegressor(n_blocks=1),
    "transformer": sktabembed.TanhEmbedFTTransformerRegressor(n_blocks=2),
    "tabm": sktabembed.TanhEmbedTabMRegressor(n_blocks=2, d_block=16, k=4),
    "exact tanh": small(embedding=TanhEmbedding(sharing="order"), scaling="robust"),
    "linear": small(embedding="linear", category_encoding="lookup", loss="poisson"),
    "ple": small(embedding=PiecewiseLinearEmbedding(strategy="target"), scaling="normal"),
    "token": small(embedding="token", loss="quantile", quantile=[0.1, 0.9]),
    "periodic": small(embedding="periodic", type_embedding="gating"),
    "dense": small(embedding="dense", category_encoding="codes"),
}


def test_the_default_is_served_without_torch(tables, quick, tmp_path, capfd):
    X, y, new = tables
    model = TanhEmbedMLPRegressor(**quick).fit(X, y)
    model.to_onnx(tmp_path / "model.onnx")
    np.savez(tmp_path / "columns.npz", **columns_of(new))
    script = Path(__file__).with_name("serve.py")
    subprocess.run(
        [sys.executable, script, "model.onnx", "columns.npz", "out.npy"], cwd=tmp_path, check=True
    )
    served = np.load(tmp_path / "out.npy")
    np.testing.assert_allclose(served, model.predict(new), atol=TOLERANCE * y.std())
    assert capfd.readouterr() == ("", "")


TANH_MLPS = {
    "every pack of the default": ({"n_members": "auto"}, None),
    "quantiles": ({"loss": "quantile", "quantile": [0.1, 0.5, 0.9], "activation": "silu"}, None),
    "counts": ({"loss": "poisson", "activation": "tanh", "skip": False}, None),
    "shared embeddings": ({"sharing": "shared", "hidden_layer_sizes": [8]}, None),
    "only numbers": ({}, ["weight"]),
    "only categories": ({}, ["city"]),
}


@pytest.mark.parametrize("name", TANH_MLPS)
def test_a_tanh_mlp_is_served_without_the_slow_exporter(tables, quick, name, monkeypatch):
    (X, y, new), (parameters, columns) = tables, TANH_MLPS[name]
    X, y, new = X[columns or list(X)], np.exp(y / y.std()), new[columns or list(X)]
    model = TanhEmbedMLPRegressor(**quick | parameters).fit(X, y)
    monkeypatch.delattr(torch.onnx, "export")
    served = serve(model, new)
    np.testing.assert_allclose(*served.values(), model.predict(new), atol=TOLERANCE * y.std())


@pytest.mark.parametrize("name", REGRESSORS)
def test_a_regressor_is_served(tables, quick, name, capfd):
    X, y, new = tables
    model = REGRESSORS[name].set_params(**quick).fit(X, 1000 + 100 * y)
    served, expected = serve(model, new), model.predict(new)
    # A column is called "prediction", so the output gives way.
    np.testing.assert_allclose(served["prediction_"], expected, atol=TOLERANCE * 100 * y.std())
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("columns", "labelling"),
    [
        (["weight", "price"], lambda y: y > 3),
        (["city"], lambda y: pd.cut(y, 3, labels=["low", "mid", "high"])),
        (["weight", "city"], lambda y: np.c_[y > 2, y > 4].astype(int)),
    ],
)
def test_a_classifier_is_served_with_its_labels(tables, quick, columns, labelling):
    X, y, new = tables
    model = TabEmbedClassifier(scaling="minmax", **BARE, **quick).fit(X[columns], labelling(y))
    served = serve(model, new[columns])
    np.testing.assert_allclose(
        served["probabilities"], model.predict_proba(new[columns]), atol=TOLERANCE
    )
    assert served["label"].tolist() == model.predict(new[columns]).tolist()


@pytest.mark.parametrize("dtypes", [("float32", "float64"), ("float64", "float32")], ids=str)
def test_a_level_that_is_a_fraction_survives_float32(quick, dtypes):
    y = np.arange(60) % 5
    X = pd.DataFrame({"size": 10.0 ** (-2 * y) / 7}).astype(dtypes[0])
    model = TabEmbedRegressor(categorical_features=["size"], **BARE, **quick).fit(X, y)
    expected, changed = model.predict(X), X.astype(dtypes[1])
    np.testing.assert_array_equal(model.predict(changed), expected)
    np.testing.assert_allclose(serve(model, changed)["prediction"], expected, atol=1e-4)


def test_numerical_levels_that_a_streamed_fit_met_late_are_served(quick, monkeypatch):
    monkeypatch.setattr("sktabembed._data.streaming.SAMPLE_ROWS", 200)
    X = pd.DataFrame({"code": np.arange(2000) % 300})
    files = ds.dataset(pa.table({"code": X["code"], "y": X["code"] % 7}))
    model = TabEmbedRegressor(categorical_features=["code"], **BARE, **quick).fit(files, "y")
    np.testing.assert_allclose(serve(model, X)["prediction"], model.predict(X), atol=2e-4)


def test_a_target_with_outliers_is_served_beside_one_without(orders, quick):
    X, y = orders[0][["weight"]], orders[1]
    model = TabEmbedRegressor(loss="quantile", quantile=[0.1, 0.9], **BARE, **quick)
    model.fit(X, np.c_[y, y.where(y.index % 30 > 0, 1e6)])
    np.testing.assert_allclose(serve(model, X)["prediction"], model.predict(X), atol=1e-3)


class Branching(nn.Linear):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)


class Unexportable:
    def build(self, info):
        return Branching(info.d_in, info.d_out)


def test_what_cannot_be_exported_is_named(orders, quick, tmp_path):
    with pytest.raises(ValueError, match="cannot export .*Unexportable"):
        TabEmbedRegressor(backbone=Unexportable(), **quick).fit(*orders).to_onnx(tmp_path / "m")
    assert not list(tmp_path.iterdir())


def test_orders_go_from_parquet_to_a_graph_that_scores_json(tmp_path):
    rng, n = np.random.default_rng(0), 1500
    price, product = rng.lognormal(2, 0.5, n), rng.integers(90, size=n)
    pl.DataFrame(
        {
            "price": pl.Series(np.where(rng.random(n) < 0.1, np.nan, price), nan_to_null=True),
            "product": [f"P{code}" for code in product],
            "time": np.datetime64("2023-01-01", "ms") + np.arange(n) * np.timedelta64(11, "h"),
            "units": rng.poisson(20 / price * (1 + product % 3)),
        }
    ).write_parquet(tmp_path / "orders.parquet")
    X = pl.read_parquet(tmp_path / "orders.parquet")
    y, recency = X.drop_in_place("units"), np.linspace(0.5, 1, n)
    model = TanhEmbedMLPRegressor(loss="poisson", max_epochs=6, n_members=2, random_state=0)
    model.fit(X[:-100], y[:-100], recency[:-100], X_val=X[-100:], y_val=y[-100:])
    assert model.score(X[-100:], y[-100:]) > 0.4
    model.set_params(cv=None).fit(X, y, recency).save(tmp_path / "model")
    sktabembed.load(tmp_path / "model").to_onnx(tmp_path / "model.onnx")

    request = json.loads('{"price": [null, 4.5], "product": ["P999", null], "time": [1.8e9, null]}')
    feed = {k: np.array(v, object if k == "product" else float) for k, v in request.items()}
    (served,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    rows = pd.DataFrame(request).assign(time=lambda rows: pd.to_datetime(rows["time"], unit="s"))
    np.testing.assert_allclose(served, model.predict(rows), atol=TOLERANCE * y.std())


def test_a_graph_goes_to_a_file_object_and_keeps_narrow_labels(quick):
    X = np.linspace(-1, 1, 40)[:, None]
    model = TabEmbedClassifier(**BARE, **quick).fit(X, np.int8(5 * (X[:, 0] > 0)))
    model.to_onnx(file := io.BytesIO())
    labels = onnxruntime.InferenceSession(file.getvalue()).run(["label"], {"x0": X[:, 0]})[0]
    np.testing.assert_array_equal(labels, model.predict(X), strict=True)


def test_integers_are_int64_whatever_numpy_makes_them():
    graph = Graph()
    graph.op("Reshape", "values", np.int32([-1, 2]))
    assert [constant.data_type for constant in graph.constants] == [TensorProto.INT64]


def test_an_old_torch_is_named(orders, quick, monkeypatch):
    model = TanhEmbedMLPRegressor(**quick).fit(*orders)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.6.0+cpu"))
    with pytest.raises(ImportError, match="needs torch 2.7 or later, and this is torch 2.6.0"):
        model.to_onnx(io.BytesIO())


def test_a_pack_is_served_with_its_temperature_and_the_weights_of_its_members(tables, quick):
    X, y, new = tables
    model = sktabembed.TanhEmbedMLPClassifier(**quick).fit(X, y > np.median(y))
    pack = model._model.packs[0]
    pack.temperature, pack.member_weights = 0.2, np.array([0.9, 0.1])
    served = serve(model, new)["probabilities"]
    np.testing.assert_allclose(served, model.predict_proba(new), atol=TOLERANCE)
