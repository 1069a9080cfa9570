"""The default model is a mix of unlike packs, which acts as one model."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from sktabembed import TanhEmbedMLPRegressor, load
from sktabembed._fitting.plan.portfolio import Recipe
from sktabembed._members import MEMBERS
from sktabembed._training.holdout import Holdout
from sktabembed.inspection import learned_thresholds

RECIPES = [
    Recipe("narrow", MEMBERS, {"hidden_layer_sizes": [8], "d_embedding": 2}),
    Recipe("across", MEMBERS, {"hidden_layer_sizes": [32, 16], "d_embedding": 4}, n_components=2),
]


@pytest.fixture(autouse=True)
def two_packs(use_mix, compiled):
    use_mix(RECIPES, 3)


def fitted(X, y, **parameters):
    return TanhEmbedMLPRegressor(**{"max_epochs": 3, "random_state": 0} | parameters).fit(X, y)


@pytest.mark.parametrize(
    ("parameters", "widths"),
    [
        ({}, [8, 8, 8, 16, 16, 16]),
        ({"hidden_layer_sizes": [5]}, [5] * 6),
        ({"n_members": 5}, [8, 8, 8, 16, 16]),
        ({"cv": 4}, [8, 8, 16, 16]),
        ({"time_limit": 60}, [8, 8, 16, 16]),
    ],
)
def test_members_are_shared_out_and_a_given_value_holds_for_all(orders, parameters, widths):
    model = fitted(*orders, **parameters)
    members = pd.Series(model.get_feature_names_out()).str.extract(r"member(\d+)")[0]
    assert members.value_counts(sort=False).tolist() == widths
    assert model.transform(orders[0]).shape == (400, sum(widths))
    assert model.member_weights_.shape == model.best_epochs_.shape == (len(widths),)
    assert model.member_weights_.sum() == pytest.approx(1)
    assert model.training_step_ == "compiled"


def test_a_mix_is_stored_explained_and_inspected(orders, tmp_path):
    model, X = fitted(*orders), orders[0][:20]
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))
    result = model.explain(X)
    np.testing.assert_allclose(result.base_values + result["values"].sum(1), model.predict(X), 1e-3)
    assert learned_thresholds(model, "weight", member=5)["threshold"].between(-20, 60).any()


def test_components_follow_a_direction_across_correlated_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 1)) + 0.03 * rng.normal(size=(1500, 2))
    y = np.sign(X[:, 0] - X[:, 1])
    model = fitted(X[:1000], y[:1000], derived_features=None, max_epochs=10)
    assert model.member_weights_[3:].sum() > 0.8
    assert model.score(X[1000:], y[1000:]) > 0.8


def test_a_pack_that_earns_no_weight_is_not_run_but_stays_in_transform(use_mix, monkeypatch):
    use_mix([RECIPES[1], replace(RECIPES[0], rate_factor=1e-6)])
    X = np.random.default_rng(0).normal(size=(1500, 2))
    model = fitted(X, X[:, 0], max_epochs=10)
    assert model.plan_["weight"].tolist() == [1, 0]
    assert model.transform(X).shape == (1500, 2 * 16 + 2 * 8)
    monkeypatch.setattr(model._fitted.packs[1], "predict", None)
    assert model.score(X, X[:, 0]) > 0.95


def test_partial_fit_grows_every_pack_and_keeps_what_they_learnt(orders):
    X, y = orders
    model = fitted(X.assign(fee=0.0), y, max_epochs=20).set_params(learning_rate=1e-9)
    before = model.predict(X.assign(fee=0.0))
    model.partial_fit(X.assign(fee=np.linspace(-1, 1, len(X))), y)
    assert model.column_roles_["fee"] == "number"
    np.testing.assert_allclose(model.predict(X.assign(fee=0.0)), before, atol=0.1 * y.std())


@pytest.mark.usefixtures("each_step")
def test_on_the_logarithm_effects_multiply_and_the_mean_stays_unbiased(use_mix):
    recipes = [Recipe("log", MEMBERS, {"hidden_layer_sizes": [8]}, takes_logarithm=True)]
    use_mix(recipes)
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(1000, 3))
    mean = np.exp(2 * X.sum(axis=1))
    y = mean * rng.exponential(size=1000)
    model = fitted(X, y, max_epochs=20)
    assert np.median(np.abs(model.predict(X) / mean - 1)) < 0.25
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)
    with pytest.warns(UserWarning, match="runs from"):
        assert model.predict(100 * X).max() < 1.5 * y.max()
    for _ in range(30):
        model.set_params(learning_rate=0.1).partial_fit(X, -mean - 100)
    assert model.predict(X).mean() < -50


def test_a_lasso_starts_the_few_columns_that_add_up_on_larger_scales(use_mix):
    recipes = [Recipe("lasso", MEMBERS, {"hidden_layer_sizes": [4]}, starts_from_lasso=True)]
    use_mix(recipes)
    X = np.random.default_rng(0).integers(2, size=(200, 300))
    model = fitted(X, X[:, :10].sum(axis=1), learning_rate=1e-9, derived_features=None)
    for scales in model._model.packs[0].network.backbone.input_scale[..., 0]:
        assert sorted(scales.argsort()[-10:].tolist()) == list(range(10))


def test_members_that_share_a_large_holdout_are_judged_halfway_to_their_mean():
    rows = SimpleNamespace(stored_on="cpu", labels=lambda index: (index, torch.ones(index.shape)))
    held = [np.arange(200), np.arange(200, 400)] * 2
    holdout = Holdout(rows, held, None, None, None, False, packs=[slice(2), slice(2, 4)])
    outputs = torch.tensor([0.0, 10, 4, 30]).view(4, 1, 1, 1)
    assert holdout.toward_fold_means(outputs).ravel().tolist() == [1, 15, 3, 25]
