"""A fitted model with derived features of every step."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import torch
from sklearn.base import clone

import sktabembed
from sktabembed import TanhEmbedFTTransformerRegressor, TanhEmbedMLPRegressor
from sktabembed._data import streaming
from sktabembed.inspection import feature_embedding, learned_thresholds, ordered_share
from tests.interrupt import Interrupt

N = 2000
QUICK = {"max_epochs": 3, "n_members": 1, "random_state": 0, "precision": "float32", "dropout": 0}


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    assets, extra = rng.lognormal(0, 3, N), rng.normal(size=N)
    job, branch = rng.integers(30, size=N), rng.integers(100, size=N)
    X = pd.DataFrame(
        {
            "debt": assets * rng.uniform(0.5, 1, N),
            "assets": np.where(rng.random(N) < 0.02, np.nan, assets),
            "pay": rng.normal(0, 30, 30)[job] + extra,
            "job": [f"j{i}" for i in job],
            "branch": branch,
        }
    )
    y = 2 * (X["debt"] / assets > 0.75) + extra + rng.normal(size=100)[branch]
    return X, y + rng.normal(0, 0.1, N)


@pytest.fixture(scope="module")
def model(loans):
    return TanhEmbedMLPRegressor(**QUICK).fit(*loans)


@pytest.fixture(scope="module")
def plain(loans):
    return TanhEmbedMLPRegressor(**QUICK, derived_features=None).fit(*loans)


@pytest.fixture
def awkward(loans):
    X = loans[0][:12].astype({"branch": float})
    X.loc[0, "assets"], X.loc[1, ["debt", "assets"]] = 0, 0
    X.loc[2, ["debt", "assets"]] = 1e300, 1e-300
    X.loc[3, ["job", "branch"]] = "new", 1000
    X.loc[4, ["debt", "pay", "job", "branch"]] = None
    return X


def test_derived_features_are_named_and_lower_the_error(model, plain, loans):
    expected = {"debt / assets", "pay - mean pay by job", "mean target by branch"}
    assert expected <= set(model.derived_features_)
    assert plain.derived_features_ == []
    assert model.history_[-1]["valid_loss"] < 0.5 * plain.history_[-1]["valid_loss"]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_row_gives_the_same_alone_as_in_a_batch(model, awkward):
    alone = [model.predict(awkward[i : i + 1])[0] for i in range(len(awkward))]
    assert np.isfinite(alone).all()
    np.testing.assert_allclose(alone, model.predict(awkward), atol=1e-5)


def test_they_survive_pickle_and_save(model, loans, tmp_path):
    model.save(tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(model)), sktabembed.load(tmp_path / "model")):
        assert copy.derived_features_ == model.derived_features_
        np.testing.assert_array_equal(copy.predict(loans[0]), model.predict(loans[0]))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
def test_a_graph_predicts_the_same(model, awkward, tmp_path):
    model.to_onnx(tmp_path / "model.onnx")
    feed = {name: awkward[name].to_numpy() for name in awkward.columns.drop("job")}
    feed["job"] = awkward["job"].fillna("").to_numpy(object)
    (served,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(served, model.predict(awkward), atol=1e-4)


def test_embeddings_and_analyses_show_only_the_given_columns(model, plain, loans):
    X = loans[0][:50]
    ours, theirs = (pickle.loads(pickle.dumps(m)) for m in (model, plain))
    ours.representation = theirs.representation = "embeddings"
    assert ours.get_feature_names_out().tolist() == theirs.get_feature_names_out().tolist()
    # After the four embeddings come the skip, the flag of gaps and the one-hot job.
    n_embedded = 4 * model.d_embedding_
    np.testing.assert_allclose(
        ours.transform(X)[:, n_embedded:], theirs.transform(X)[:, n_embedded:]
    )
    np.testing.assert_allclose(
        ours.transform(X)[:, : model.d_embedding_],
        feature_embedding(model, "debt", X["debt"]),
        atol=1e-5,
    )
    assert ordered_share(model, X).index.tolist() == ["debt", "assets", "pay", "branch"]
    assert learned_thresholds(model, "branch")["threshold"].between(0, 99).all()


def test_a_transformer_shows_a_token_for_each_given_feature(loans):
    X, y = (part[:600] for part in loans)
    parameters = {"max_epochs": 1, "n_members": 1, "n_blocks": 1, "representation": "embeddings"}
    model = TanhEmbedFTTransformerRegressor(**parameters, random_state=0).fit(X, y)
    assert model.derived_features_
    assert model.transform(X).shape[1] == 6 * model.d_embedding_  # Five columns and a flag.


@pytest.mark.parametrize("labels", [["a", "a", "b", "unused", "b"], ["a", "a", "b", "b"]])
def test_sharing_takes_labels_for_the_given_columns_alone(loans, labels):
    model = TanhEmbedMLPRegressor(**QUICK | {"max_epochs": 1}, sharing=labels).fit(*loans)
    own = list(range(2, 2 + len(model.derived_features_)))
    assert own
    assert model._fitted.packs[0].architecture.plan["groups"] == [0, 0, 1, 1, *own]


def test_partial_fit_derives_nothing_but_keeps_what_fit_derived(model, loans):
    assert clone(model).partial_fit(*loans).derived_features_ == []
    continued = pickle.loads(pickle.dumps(model)).partial_fit(*loans)
    assert continued.derived_features_ == model.derived_features_
    assert continued.score(*loans) > 0.7


def test_a_stream_is_screened_on_its_sample(model, loans, monkeypatch):
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 1200)
    X, y = loans
    streamed = clone(model).fit(ds.dataset(pa.table(X.assign(y=y))), "y")
    assert {"debt / assets", "mean target by branch"} <= set(streamed.derived_features_)
    assert streamed.score(X, y) > 0.6


def test_a_resumed_fit_derives_the_same_features(model, loans, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        clone(model).set_params(checkpoint_dir=tmp_path, callbacks=[Interrupt(3)]).fit(*loans)
    assert any(tmp_path.iterdir())
    resumed = clone(model).set_params(checkpoint_dir=tmp_path).fit(*loans)
    np.testing.assert_allclose(resumed.predict(loans[0]), model.predict(loans[0]), atol=1e-5)


@pytest.fixture(scope="module")
def sales():
    """Enough rows for days, codes and fractions to be levels, and a model of them."""
    rng = np.random.default_rng(0)
    day, shop, price = rng.integers([[60], [50], [400]], size=(3, 9000))
    X = pd.DataFrame({"day": pd.to_datetime(19_000 + day, unit="D"), "shop": shop})
    X = X.assign(price=price / 100)
    y = sum(rng.normal(size=400)[codes] for codes in (day, shop, price))
    return X, y, TanhEmbedMLPRegressor(**QUICK | {"max_epochs": 6}, time_feature=None).fit(X, y)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_value_that_is_no_level_leaves_the_other_columns_effects(sales):
    X, y, model = sales
    assert {"day_level", "shop_level"} <= {f.name for f in model._fitted.encoder.categories}
    assert model.score(X, y) > 0.9
    for change in ({"day": pd.Timestamp("2030")}, {"shop": 99}, {"price": 0.125}):
        assert 0.35 < model.score(X.assign(**change), y) < 0.8


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_levels_of_numbers_are_served_explained_and_trained_on(sales, tmp_path):
    X, y, model = sales
    new = X[:20].assign(shop=np.r_[X["shop"][:18], 99, np.nan])
    model.to_onnx(tmp_path / "model.onnx")
    feed = {name: new[name].to_numpy(float) for name in ("shop", "price")}
    feed["day"] = new["day"].to_numpy("M8[s]").astype(float)
    (served,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(served, model.predict(new), atol=1e-4)
    explained = model.explain(new)
    np.testing.assert_allclose(
        explained["values"].sum(1) + explained.base_values, served, atol=1e-3
    )
    assert pickle.loads(pickle.dumps(model)).partial_fit(X, y).score(X, y) > 0.85
