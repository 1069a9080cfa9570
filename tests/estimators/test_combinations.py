"""Every embedding with every backbone, and the user's own."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import BaseEstimator, clone
from torch import nn

import sktabembed
from sktabembed import TabEmbedClassifier, TabEmbedRegressor
from sktabembed.backbones import MLP, FTTransformer, ResNet, TabM
from sktabembed.embeddings import LinearEmbedding, PiecewiseLinearEmbedding, TanhEmbedding

BACKBONES = {
    "mlp": MLP(hidden_layer_sizes=(32, 32), dropout=0),
    "resnet": ResNet(n_blocks=1, d_block=32),
    "ft_transformer": FTTransformer(ffn_dropout=0, residual_dropout=0),
    "tabm": TabM(k=2, n_blocks=2, d_block=32),
}
EMBEDDINGS = ["tanh", "linear", "ple", "periodic", "token", "dense", "none"]
PAIRS = [
    (embedding, backbone)
    for embedding in EMBEDDINGS
    for backbone in BACKBONES
    if backbone != "ft_transformer" or embedding not in ("dense", "none")
]
# The others are not trained to the end. Each embedding comes once, and each backbone at least once.
COVERING = [
    ("tanh", "ft_transformer"),
    ("linear", "tabm"),
    ("ple", "resnet"),
    ("periodic", "mlp"),
    ("token", "mlp"),
    ("dense", "tabm"),
    ("none", "resnet"),
]


def small(kind, embedding, backbone, **parameters):
    model = kind(embedding=embedding, backbone=BACKBONES[backbone], learning_rate=0.01)
    model.set_params(**{"n_members": 1, "max_epochs": 20, "random_state": 0} | parameters)
    if embedding in ("ple", "token"):
        model.set_params(embedding__n_bins=8)
    return model if embedding == "none" else model.set_params(embedding__d_embedding=16)


@pytest.fixture
def product():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (800, 3)), columns=["a", "b", "gappy"]).assign(same=1.0)
    X["gappy"] = X["gappy"].where(X["gappy"] > 0)
    return X, 3 * X["a"] * X["b"] + X["gappy"].isna()  # A linear model explains a fifth of it.


@pytest.mark.parametrize(("embedding", "backbone"), COVERING)
def test_a_pair_learns_a_product_despite_gaps_and_a_constant(product, embedding, backbone):
    X, y = product
    model = small(TabEmbedRegressor, embedding, backbone, batch_size=32).fit(X[:600], y[:600])
    assert model.score(X[600:], y[600:]) > 0.75


@pytest.mark.parametrize(("embedding", "backbone"), PAIRS)
def test_every_pair_learns_from_numbers_and_categories_and_pickles(orders, embedding, backbone):
    X, y = orders
    model = small(TabEmbedRegressor, embedding, backbone, max_epochs=5, batch_size=32).fit(X, y)
    assert model.score(X, y) > 0.7  # Neither the numbers nor the categories explain so much.
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize(("embedding", "backbone"), COVERING)
def test_a_pair_classifies_a_table_of_categories_only(embedding, backbone):
    X = pd.DataFrame(np.random.default_rng(0).choice(list("abc"), (300, 2)), columns=["u", "v"])
    y = np.where(X["u"] == X["v"], "same", np.where(X["u"] == "a", "first", "other"))
    model = small(TabEmbedClassifier, embedding, backbone, n_members=2).fit(X, y)
    assert model.score(X, y) > 0.95


@pytest.mark.parametrize("backbone", ["realmlp", "tabr"])
@pytest.mark.parametrize("embedding", EMBEDDINGS)
def test_every_embedding_learns_in_front_of_a_backbone_that_reads_rows(embedding, backbone):
    X = np.random.default_rng(0).uniform(-1, 1, (150, 2))
    model = TabEmbedRegressor(embedding=embedding, backbone=backbone, max_epochs=20, random_state=0)
    if embedding in ("ple", "token"):
        model.set_params(embedding__n_bins=8)
    assert model.fit(X[:100], X[:100, 0]).score(X[100:], X[100:, 0]) > 0.4
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), model.predict(X))


@pytest.mark.parametrize(
    "parameters",
    [{"category_encoding": name} for name in ("onehot", "lookup", "codes")]
    + [{"scaling": name} for name in ("minmax", "normal", "robust")]
    + [{"type_embedding": name} for name in ("additive", "gating", "gating_sum")]
    + [{"positional_embedding": name} for name in ("pre_add", "pre_concat")]
    + [
        {"backbone": "ft_transformer", "positional_embedding": name, "type_embedding": "gating"}
        for name in ("pre_add", "pre_concat", "post_add", "post_concat")
    ],
    ids=str,
)
def test_an_option_learns_and_changes_the_model(orders, parameters):
    X, y = orders
    options = dict(parameters)
    plain = small(TabEmbedRegressor, "linear", options.pop("backbone", "mlp"), n_members=2)
    plain.set_params(max_epochs=5, cv=None)
    if "onehot" in options.values():
        plain.set_params(category_encoding="codes")
    model = clone(plain).set_params(**options).fit(X, y)
    assert model.score(X, y) > 0.5
    assert model.history_[0] != plain.fit(X, y).history_[0]


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        ({"embedding": "none", "backbone": "ft_transformer"}, "one token for each feature"),
        ({"embedding": "dense", "backbone": "ft_transformer"}, "one token for each feature"),
        ({"embedding": "none", "type_embedding": "gating"}, "one token for each feature"),
        ({"backbone": "ft_transformer", "category_encoding": "onehot"}, "reads only tokens"),
        ({"positional_embedding": "post_add"}, "Transformer's output tokens"),
        ({"embedding": LinearEmbedding(d_embedding=6), "backbone": "ft_transformer"}, "n_heads"),
        ({"embedding": TanhEmbedding(n_knots=9), "scaling": "minmax"}, "scaling='quantile'"),
        ({"embedding": "tahn"}, "Did you mean 'tanh'"),
        ({"backbone": MLP}, "backbone must be an instance"),
    ],
)
def test_an_invalid_combination_is_refused_with_the_reason(orders, parameters, reason):
    with pytest.raises(ValueError, match=reason):
        TabEmbedRegressor(**parameters).fit(*orders)


def test_the_dense_control_mixes_every_column(orders, quick):
    # Three numbers of 16 outputs each; a gap flag and two category codes add one each.
    model = TabEmbedRegressor(embedding="dense", category_encoding="codes", **quick)
    model.set_params(representation="embeddings").fit(*orders)
    assert model.transform(orders[0]).shape == (400, 2 * (3 * 16 + 3))


def test_target_aware_bins_never_see_a_members_held_out_targets(quick):
    X, even = np.c_[0:200.0], np.arange(200) % 2 == 0
    y = np.where(even, X[:, 0] > 50, X[:, 0] > 150)
    halves = np.flatnonzero(even), np.flatnonzero(~even)
    embedding = PiecewiseLinearEmbedding(n_bins=2, strategy="target")
    model = TabEmbedRegressor(embedding=embedding, scaling=None, cv=[halves, halves[::-1]], **quick)
    assert model.fit(X, y)._model.packs[0].network.embedding.inner_edges.ravel().tolist() == [
        51,
        150,
    ]


@pytest.mark.parametrize("family", ["MLP", "ResNet", "FTTransformer", "TabM"])
def test_a_preset_is_the_general_estimator_with_flat_parameters(orders, quick, family):
    X, y = orders
    backbone = getattr(sktabembed.backbones, family)()
    preset = getattr(sktabembed, f"TanhEmbed{family}Regressor")(d_embedding=8, slope=3, **quick)
    embedding = TanhEmbedding(d_embedding=8, slope=3)
    general = TabEmbedRegressor(
        embedding=embedding, backbone=backbone, derived_features="auto", **quick
    )
    np.testing.assert_array_equal(preset.fit(X, y).predict(X), general.fit(X, y).predict(X))


class Bumps(nn.Module):
    def __init__(self, n_features, n_bumps):
        super().__init__()
        self.centres = nn.Parameter(2 * torch.rand(n_features, n_bumps) - 1)

    def forward(self, x):
        return torch.exp(-10 * (x[..., None] - self.centres) ** 2)


class BumpEmbedding(BaseEstimator):
    def __init__(self, n_bumps=16):
        self.n_bumps = n_bumps

    def build(self, info):
        return Bumps(info.n_features, self.n_bumps)


class Shallow:
    def build(self, info):
        layers = [nn.Linear(info.d_in, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Dropout(0.1)]
        return nn.Sequential(*layers, nn.Linear(32, info.d_out))


@pytest.mark.parametrize("backbone", [BACKBONES["mlp"], BACKBONES["ft_transformer"], Shallow()])
def test_a_users_own_parts_train_repeat_and_pickle(orders, backbone):
    X, y = orders
    model = TabEmbedRegressor(embedding=BumpEmbedding(), backbone=backbone, learning_rate=0.01)
    model.set_params(n_members=2, max_epochs=15, random_state=0, embedding__n_bumps=12)
    state = torch.get_rng_state()
    predictions = model.fit(X, y).predict(X)
    assert torch.equal(torch.get_rng_state(), state)
    assert model.score(X, y) > 0.85
    np.testing.assert_array_equal(clone(model).fit(X, y).predict(X), predictions)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), predictions)


def test_an_overridden_build_is_honoured_and_its_shape_checked(orders):
    class Flat(LinearEmbedding):
        def build(self, info):
            return nn.Identity()

    with pytest.raises(ValueError, match=r"must map \(n, k\) to \(n, k, d\)"):
        TabEmbedRegressor(embedding=Flat()).fit(*orders)
