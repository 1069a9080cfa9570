import io
import itertools
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_selection import RFE, SelectFromModel

import sktabembed
from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._features.background import Background
from sktabembed._features.columnwise import ColumnwiseEncoder
from sktabembed._model import explaining
from sktabembed.inspection import ImportanceDisplay

STORAGE = Path(__file__).parents[1] / "storage"
STORED = runpy.run_path(str(STORAGE / "stored_models.py"))


@pytest.fixture(scope="module")
def steps(small):
    """A sharp threshold, a product of two thresholds, and a column of noise."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (1000, 4)), columns=["a", "b", "c", "noise"])
    y = 100 + 20.0 * (X["a"] > 0.5) + 30.0 * (X["b"] > 0) * (X["c"] > -0.3)
    return TanhEmbedMLPRegressor(**small, derived_features=None).fit(X, y), X, y


def total(result):
    return result["values"].sum(axis=1) + result.base_values


def exact_shapley(model, row, others):
    """The mean change that each column makes, over every order of the columns."""
    values, orders = np.zeros(len(row)), list(itertools.permutations(range(len(row))))
    worth = {
        frozenset(known): model.predict(others.assign(**row.iloc[list(known)])).mean()
        for size in range(len(row) + 1)
        for known in itertools.combinations(range(len(row)), size)
    }
    for order in orders:
        for turn, j in enumerate(order):
            values[j] += worth[frozenset(order[: turn + 1])] - worth[frozenset(order[:turn])]
    return values / len(orders)


def test_values_are_close_to_exact_shapley_values_from_the_training_rows(steps):
    model, X, y = steps
    result = model.explain(X[:6])
    exact = np.array([exact_shapley(model, row, X) for _, row in X[:6].iterrows()])
    assert np.linalg.norm(result["values"] - exact) < 0.1 * np.linalg.norm(exact)
    np.testing.assert_allclose(result.base_values, y.mean(), atol=0.1 * y.std())
    np.testing.assert_allclose(total(result), model.predict(X[:6]), rtol=1e-5)


def test_unequal_members_do_not_bias_the_values(steps, monkeypatch):
    model, X, _ = steps
    monkeypatch.setattr(model._model.packs[0], "member_weights", np.array([0.95, 0.05]))
    found = model.explain(X[:50])["values"][:, 0]
    assert np.median(np.abs(found - 20 * ((X["a"][:50] > 0.5) - 0.25))) < 1


def test_a_rows_values_do_not_depend_on_the_other_rows_or_on_the_pieces(steps, monkeypatch):
    model, X, _ = steps
    whole = model.explain(X[:9])["values"]
    monkeypatch.setattr(explaining, "MAX_MIXED", 250)
    monkeypatch.setattr(explaining, "MAX_HELD", 1000)
    np.testing.assert_allclose(model.explain(X[4:9])["values"], whole[4:], atol=1e-4)


def test_importances_rank_noise_last_and_survive_saving(steps):
    model, X, _ = steps
    found = model.feature_importances_
    assert (found.argmin(), found.sum()) == (3, pytest.approx(1))
    assert found[3] < 0.2 * np.sort(found)[1]
    model.save(file := io.BytesIO())
    loaded = sktabembed.load(io.BytesIO(file.getvalue()))
    np.testing.assert_array_equal(loaded.feature_importances_, found)
    np.testing.assert_array_equal(loaded.explain(X[:3])["values"], model.explain(X[:3])["values"])


def test_selectors_drop_the_noise(steps):
    model, X, y = steps
    selector = SelectFromModel(model, threshold=0.1, prefit=True)
    assert selector.get_support().tolist() == [True, True, True, False]
    assert RFE(model, n_features_to_select=3).fit(X, y).ranking_.tolist() == [1, 1, 1, 2]


def test_the_display_draws_the_greatest_first(steps):
    plt.switch_backend("agg")
    display = ImportanceDisplay.from_estimator(steps[0], max_features=3)
    widths = [bar.get_width() for bar in display.ax_.patches]
    assert widths == sorted(steps[0].feature_importances_, reverse=True)[:3]
    assert "noise" not in display.importances


@pytest.mark.filterwarnings("ignore:Column 'use' has the units")
def test_every_kind_of_feature_counts_towards_its_columns_and_shap_draws_them(quick):
    import shap

    X, y = STORED["make_messy_rows"]()
    X = X.assign(same=1, sent=pd.date_range("2020", periods=len(X)), gap=X["rent"].where(y > 2))
    model = TanhEmbedMLPRegressor(d_embedding=2, hidden_layer_sizes=[8], **quick)
    model.fit(X.assign(gap=X["gap"].sample(frac=1, random_state=0).to_numpy()), y)
    assert "debt / assets" in model.derived_features_ or "debt - assets" in model.derived_features_
    cells, table = ColumnwiseEncoder(model._model.encoder), model._read(X[:50])
    for found, own in zip(
        cells.encode(cells.of(table)), cells.encoder.transform(table), strict=True
    ):
        np.testing.assert_allclose(found, own, atol=1e-6)
    result = model.explain(X[:8])
    np.testing.assert_allclose(total(result), model.predict(X[:8]), atol=1e-4)
    assert [n for n, v in zip(X, result["values"].T, strict=True) if not v.any()] == ["same"]
    plt.switch_backend("agg")
    explanation = shap.Explanation(**result)
    shap.plots.waterfall(explanation[0], max_display=20, show=False)
    assert any("review" in label.get_text() for label in plt.gcf().axes[0].get_yticklabels())
    plt.close("all")
    shap.plots.beeswarm(explanation, show=False)
    plt.close("all")


@pytest.mark.parametrize(
    "parameters",
    [
        {"loss": "poisson"},
        {"loss": "quantile", "quantile": [0.2, 0.8]},
        {"n_neighbors": 3},
        {"backbone": "tabm", "embedding": "ple", "scaling": "minmax"},
        {"backbone": "tabr", "embedding": "none"},
        {"monotonic_cst": {"weight": 1}},
    ],
    ids=str,
)
def test_values_add_up_to_the_prediction(orders, quick, parameters):
    X, y = orders[0], orders[1].abs()
    y[0] = 1e6 if "quantile" in parameters else y[0]  # So that the target's coding is curved.
    model = TabEmbedRegressor(**parameters, **quick).fit(X[:150], y[:150])
    np.testing.assert_allclose(total(model.explain(X[:3])), model.predict(X[:3]), rtol=1e-3)


@pytest.mark.parametrize(("n_classes", "shape"), [(2, (4, 5)), (3, (4, 5, 3))])
def test_a_classifiers_values_add_up_to_probabilities(orders, quick, n_classes, shape):
    X, y = orders
    model = TanhEmbedMLPClassifier(**quick).fit(X, pd.qcut(y, n_classes, labels=False))
    result, expected = model.explain(X[:4]), model.predict_proba(X[:4])
    assert (result["values"].shape, result.feature_names) == (shape, list(X))
    np.testing.assert_allclose(
        total(result), expected[:, 1] if n_classes == 2 else expected, atol=1e-5
    )


def test_a_table_of_constants_has_nothing_to_share_out(quick):
    model = TanhEmbedMLPRegressor(**quick).fit(np.ones((30, 2)), np.arange(30))
    assert not model.explain(np.ones((2, 2)))["values"].any()
    assert model.feature_importances_.tolist() == [0, 0]


def test_a_model_of_format_1_says_that_it_must_be_refitted():
    model, X = (
        sktabembed.load(STORAGE / "format1/MLPRegressor.safetensors"),
        STORED["make_rows"]()[0],
    )
    assert not hasattr(model, "feature_importances_")
    for use in (model.explain, model.predict_interval, lambda _: model.feature_importances_):
        with pytest.raises(ValueError, match="Refit it"):
            use(X)


def test_background_rows_keep_correlations_but_are_no_training_rows():
    rng, owners = np.random.default_rng(0), np.arange(5)
    rows = rng.normal(size=(300, 5))
    rows[:, 1] += 2 * rows[:, 0]
    background = Background.fit(rows, owners, owners < 0, np.ones(len(rows)), rng).draw(
        np.ones(500), owners
    )
    np.testing.assert_allclose(np.corrcoef(background.T), np.corrcoef(rows.T), atol=0.15)
    assert not (background[:, None] == rows).all(axis=2).any()


@given(st.lists(st.floats(0.1, 1), min_size=60, max_size=200))
def test_under_any_weights_a_background_column_has_the_training_mean(weights):
    rng, owners = np.random.default_rng(0), np.arange(2)
    rows = rng.random((400, 2))
    background = Background.fit(rows, owners, owners < 0, np.ones(len(rows)), rng).draw(
        np.array(weights), owners
    )
    np.testing.assert_allclose(np.average(background, 0, weights), rows.mean(axis=0), atol=0.01)


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (600, 30))
    return X, 3.0 * (X[:, 0] > 0.3) + 4 * X[:, 1] * X[:, 2] + X[:, 3:].sum(1) / 3


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize(("n_classes", "tolerance"), [(0, 0.08), (3, 0.2)])
def test_a_few_steps_come_close_to_a_step_for_each_column(wide, n_classes, tolerance, monkeypatch):
    X, y = pd.DataFrame(wide[0]).add_prefix("x"), wide[1]
    X["side"] = np.where(wide[0][:, 3] > 0, "right", "left")
    kind = TanhEmbedMLPClassifier if n_classes else TanhEmbedMLPRegressor
    model = kind(max_epochs=15, random_state=0).fit(X, np.digitize(y, [0, 2]) if n_classes else y)
    walked = model.explain(X[:3])
    monkeypatch.setattr(explaining, "MAX_WALKED", 10)
    monkeypatch.setattr(explaining, "_column_by_column", lambda *_: pytest.fail("It walked."))
    result = model.explain(X[:3])
    error = np.linalg.norm(result["values"] - walked["values"])
    assert error < tolerance * np.linalg.norm(walked["values"])
    predicted = model.predict_proba(X[:3]) if n_classes else model.predict(X[:3])
    np.testing.assert_allclose(result.base_values + result["values"].sum(1), predicted, atol=1e-5)
    with torch.inference_mode():
        np.testing.assert_allclose(model.explain(X[2:3])["values"], result["values"][2:], atol=1e-9)


@pytest.mark.parametrize(
    "options",
    [
        {"backbone": "ft_transformer"},
        {"backbone": "tabm"},
        {"backbone": "tabr"},
        {"n_neighbors": 4},
    ],
)
def test_the_values_of_a_wide_table_add_up_with_any_backbone(wide, options, monkeypatch):
    monkeypatch.setattr(explaining, "MAX_WALKED", 3)
    X, y = wide[0][:80, :8], wide[1][:80]
    model = TabEmbedRegressor(max_epochs=1, n_members=2, random_state=0, **options).fit(X, y)
    result = model.explain(X[:1])
    totals = result.base_values + result["values"].sum(1)
    np.testing.assert_allclose(totals, model.predict(X[:1]), atol=1e-4)


def test_a_random_category_does_not_outrank_a_weak_column():
    shares = []
    for seed in range(6):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.normal(size=(300, 2)), columns=["strong", "weak"])
        X["random"] = rng.choice(list("abcdefghijklmnopqrst"), 300)
        y = X["strong"] + 0.3 * X["weak"] + rng.normal(size=300)
        model = TanhEmbedMLPRegressor(n_members=4, random_state=0).fit(X, y)
        shares.append(model.feature_importances_)
    _, weak, random = np.transpose(shares)
    assert (random <= weak).all()
    assert random.mean() < 0.01
