import copy
import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sktabembed
from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor

COLUMNS = ["up", "down", "free", "flag"]
SIGNS = {"up": 1, "down": -1, "flag": 1}
NUMBERS = st.floats(-2, 2) | st.floats(-1e30, 1e30)


def make_table(n=600):
    """The target goes against every constraint somewhere, and a ratio would help to predict it."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(0.1, 1, (n, 3)), columns=["up", "down", "free"])
    X["flag"] = rng.random(n) < 0.5
    y = np.sin(9 * X["up"]) + np.cos(9 * X["down"]) + 3 * (X["up"] > X["free"]) - X["flag"] / 4
    X.loc[::20, "up"] = np.nan
    return X, y


@pytest.fixture(scope="module")
def models(small):
    X, y = make_table()
    options = small | {"monotonic_cst": SIGNS, "max_epochs": 3}
    regressor = TanhEmbedMLPRegressor(**options).fit(X, y)
    scrambled, rng = copy.deepcopy(regressor), torch.Generator().manual_seed(0)
    for parameter in scrambled._model.packs[0].network.parameters():
        parameter.copy_(torch.randn(parameter.shape, generator=rng))
    quantiles = options | {"loss": "quantile", "quantile": [0.2, 0.8], "scaling": None}
    classifier = TanhEmbedMLPClassifier(**options).fit(X, y > 1)
    return [
        regressor.predict,
        scrambled.predict,
        TanhEmbedMLPRegressor(**quantiles).fit(X, y).predict,
        lambda rows: classifier.predict_proba(rows)[:, 1],
    ]


def sweep(row, name, values):
    return pd.DataFrame([row] * len(values), columns=COLUMNS).assign(**{name: sorted(values)})


@pytest.mark.filterwarnings("ignore:Column")
@given(
    st.fixed_dictionaries(dict.fromkeys(COLUMNS, NUMBERS | st.just(np.nan))),
    st.sampled_from(list(SIGNS)),
    st.lists(NUMBERS, min_size=2, max_size=30),
)
def test_no_input_and_no_weights_can_break_a_constraint(models, row, name, values):
    for predict in models:
        found = predict(sweep(row, name, values))
        assert (SIGNS[name] * np.diff(found, axis=0) >= -1e-6 * np.abs(found[1:])).all()


def test_without_the_constraints_the_same_sweep_goes_both_ways(small):
    X, y = make_table()
    model = TanhEmbedMLPRegressor(**small).fit(X, y)
    steps = np.diff(model.predict(sweep(X.iloc[1].to_dict(), "down", np.linspace(0.1, 1, 20))))
    assert steps.min() < 0 < steps.max()
    assert any("up" in name for name in model.derived_features_)


def test_a_constrained_model_learns_interactions(small):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((1200, 3)), columns=["up", "down", "free"])
    y = 4 * X["up"] * (1 - X["down"]) * (X["free"] > 0.5)  # A sum of curves explains only 68%.
    model = TanhEmbedMLPRegressor(**small | {"max_epochs": 20}, monotonic_cst=[1, -1, 0])
    assert model.fit(X[:1000], y[:1000]).score(X[1000:], y[1000:]) > 0.9


def test_constraints_go_through_storage_onnx_and_partial_fit(models, served):
    model, (X, y) = models[0].__self__, make_table()
    rows = sweep(X.iloc[1].to_dict(), "down", np.linspace(0.1, 1, 50))
    model.save(file := io.BytesIO())
    for twin in (sktabembed.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(rows), model.predict(rows))
    assert np.diff(twin.partial_fit(X, y).predict(rows)).max() <= 0
    with pytest.raises(ValueError, match="monotonic_cst has been changed"):
        twin.set_params(monotonic_cst=None).partial_fit(X, y)
    exported = served(model, rows)
    np.testing.assert_allclose(exported, model.predict(rows), atol=1e-4)
    assert np.diff(exported).max() <= 1e-6


@pytest.mark.parametrize("representation", ["hidden", "embeddings"])
def test_transform_includes_the_constrained_columns(models, representation):
    model = copy.deepcopy(models[0].__self__).set_params(representation=representation)
    found = model.transform(sweep(make_table()[0].iloc[1].to_dict(), "down", [0.2, 0.9]))
    assert found.shape[1] == len(model.get_feature_names_out())
    assert (found[0] != found[1]).any()


@pytest.mark.parametrize("backbone", ["resnet", "tabm", "ft_transformer"])
def test_other_backbones_honour_a_constraint_on_every_column_and_on_a_date(backbone, quick):
    X = pd.DataFrame({"day": pd.date_range("2020", periods=200), "size": np.arange(200) % 13})
    model = TabEmbedRegressor(backbone=backbone, monotonic_cst=[-1, 1], **quick)
    found = model.fit(X, X["day"].dt.day_of_week + X["size"]).predict(X.assign(size=4))
    assert np.diff(found).max() <= 1e-6 < np.ptp(found)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": {"wieght": 1}}, "monotonic_cst lists 'wieght'.*Did you mean 'weight'"),
        ({"monotonic_cst": {"weight": 2}}, "Each sign in monotonic_cst must be -1, 0 or 1"),
        ({"monotonic_cst": "up"}, "monotonic_cst must be a dict"),
        ({"monotonic_cst": [1, 0]}, "2 signs, but X has 5 columns"),
        ({"monotonic_cst": {"city": 1}}, "'city', which is read as category"),
        ({"backbone": "tabr"}, "monotonic_cst is not offered with backbone=TabR"),
        ({"backbone": "realmlp"}, "monotonic_cst is not offered with backbone=RealMLP"),
        ({"n_neighbors": 3}, "n_neighbors do not follow monotonic_cst"),
    ],
)
def test_what_cannot_be_honoured_is_refused(orders, parameters, message):
    with pytest.raises(ValueError, match=message):
        TabEmbedRegressor(**{"monotonic_cst": {"weight": 1}} | parameters).fit(*orders)


def test_three_classes_are_refused(orders):
    with pytest.raises(ValueError, match="monotonic_cst needs regression or two classes"):
        TanhEmbedMLPClassifier(monotonic_cst={"weight": 1}).fit(orders[0], orders[0]["city"])


def test_signs_of_zero_change_nothing(orders, quick):
    X, y = orders
    free, zeros = (TanhEmbedMLPRegressor(monotonic_cst=c, **quick) for c in (None, np.zeros(5)))
    np.testing.assert_array_equal(free.fit(X, y).predict(X), zeros.fit(X, y).predict(X))
