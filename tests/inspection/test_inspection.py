import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from sklearn.inspection import PartialDependenceDisplay
from sklearn.linear_model import LinearRegression

from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor, inspection
from sktabembed.embeddings import LinearEmbedding, PeriodicEmbedding, PiecewiseLinearEmbedding

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture
def model(orders):
    return TanhEmbedMLPRegressor(max_epochs=10, n_members=2, random_state=0).fit(*orders)


def test_training_curves_mark_the_best_epochs(orders, quick):
    model = TanhEmbedMLPRegressor(scoring="r2", **quick).fit(*orders)
    _, ax = plt.subplots()
    display = inspection.TrainingCurveDisplay.from_estimator(model, ax=ax)
    _, held_out, *marks = ax.lines
    assert display.ax_ is ax
    assert list(held_out.get_ydata()) == [row["valid_loss"] for row in model.history_]
    assert {mark.get_xdata()[0] for mark in marks} == set(model.best_epochs_)
    assert display.figure_.axes[1].get_ylabel() == "Score"


def test_thresholds_match_the_worked_example_in_the_columns_units(quick):
    X = pd.DataFrame({"kg": [0, 5, 200]})  # Scaled by min-max, 0.25 is 125 kg.
    model = TanhEmbedMLPRegressor(layers="LT", d_embedding=2, scaling="minmax", **quick).fit(
        X, [0, 1, 2]
    )
    steps = model._model.packs[0].network.embedding
    steps.weight[1, 0, 0, 0], steps.weight[1, 0, 0, 1], steps.bias[1] = 4, 0, -1
    (unit,) = inspection.learned_thresholds(model, "kg", member=1).to_numpy()
    assert unit.tolist() == [100, 112.5, 125, 137.5, 150, 4]
    embedding = inspection.feature_embedding(model, 0, [125, 150], member=1)
    np.testing.assert_allclose(embedding[0], [0, np.tanh(1)], atol=1e-6)


def test_thresholds_are_drawn_over_the_binned_target(orders, quick):
    X = orders[0]
    labels = np.where(X["weight"] > 20, "heavy", "feather")
    model = TanhEmbedMLPClassifier(**quick).fit(X, labels)
    display = inspection.ThresholdDisplay.from_estimator(model, X, labels, "weight", n_bins=4)
    np.testing.assert_allclose(display.target.index, [5, 15, 25, 35], atol=4)
    assert display.target.iloc[[0, -1]].tolist() == [0, 1]
    assert (display.ax_.get_xlabel(), display.ax_.get_ylabel()) == (
        "weight",
        "Share of class heavy",
    )
    assert display.thresholds["threshold"].between(0, 40).all()


def test_a_features_embedding_is_what_the_backbone_reads(orders, model):
    X = orders[0][:5]
    inputs = model.set_params(representation="embeddings").transform(X).reshape(5, 2, -1)
    embedding = inspection.feature_embedding(model, "items", X["items"], member=1)
    d = embedding.shape[1]
    np.testing.assert_allclose(embedding, inputs[:, 1, 2 * d : 3 * d], atol=1e-6)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_a_dates_embedding_takes_dates_or_seconds(quick, zone):
    days = pd.Series(pd.date_range("1970-01-01", periods=5, tz="UTC")).dt.tz_convert(zone)
    model = TabEmbedRegressor(**quick).fit(days.to_frame("day"), range(5))
    expected = inspection.feature_embedding(model, "day", 86_400 * np.arange(5))
    pd.testing.assert_frame_equal(inspection.feature_embedding(model, "day", days), expected)


@pytest.mark.parametrize("kind", ["pca", "tsne"])
def test_a_projection_has_a_point_in_the_middle_of_each_bin(quick, kind):
    X = np.c_[0:9.0]
    model = TabEmbedRegressor(embedding=PiecewiseLinearEmbedding(n_bins=4), **quick).fit(X, X[:, 0])
    display = inspection.EmbeddingDisplay.from_estimator(model, X, 0, kind=kind)
    np.testing.assert_allclose(display.points.index, [1, 3, 5, 7], atol=1e-5)
    assert display.ax_.collections[0].get_offsets().shape == (4, 2)


def test_curves_span_the_range_of_the_column(orders, model):
    price = orders[0]["price"]
    line = inspection.EmbeddingDisplay.from_estimator(model, orders[0], "price").ax_.lines[0]
    assert line.get_xdata()[[0, -1]].tolist() == [price.min(), price.max()]


@pytest.mark.parametrize("library", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_noise_costs_what_it_should_on_a_model_that_copies_its_input(library):
    x = np.random.default_rng(0).normal(3, 2, 20_000)
    X = library(np.c_[x])
    scores = inspection.noise_scores(
        LinearRegression().fit(X, x), X, x, rates=[0, 0.5], scoring="neg_mean_squared_error"
    )
    errors = -scores.groupby(["rate", "noise"])["score"].mean()
    np.testing.assert_allclose(errors[0], 0, atol=1e-12)
    # Half the cells: (x - draw)² has the mean 9 + 4 + 4, (x - x')² has 8, and x² has 13.
    np.testing.assert_allclose(errors[0.5][["gaussian", "swap", "zero"]], [8.5, 4, 6.5], rtol=0.05)


def test_noise_draws_several_models_on_a_mixed_frame(orders, model):
    display = inspection.NoiseDisplay.from_estimator(
        {"a": model, "b": model}, *orders, noise="swap"
    )
    first, second = display.ax_.lines
    assert first.get_label() == "a, swap"
    assert first.get_ydata()[0] == pytest.approx(model.score(*orders))
    np.testing.assert_array_equal(first.get_ydata(), second.get_ydata())


def test_a_line_is_always_ordered_and_fast_waves_only_by_chance(orders, quick):
    line, waves = (
        inspection.OrderingDisplay.from_estimator(
            TabEmbedRegressor(embedding=embedding, **quick).fit(*orders), orders[0]
        ).shares
        for embedding in (LinearEmbedding(layers="L"), PeriodicEmbedding(sigma=100))
    )
    assert line.to_dict() == {"weight": 1, "price": 1, "items": 1}
    assert waves["weight"] == pytest.approx(0.5, abs=0.08)


def test_the_probe_recovers_a_line_but_not_what_a_relu_cut_off(quick):
    X = np.random.default_rng(0).uniform(-1, 1, (3000, 2))
    embedding = LinearEmbedding(d_embedding=2, layers="L0R")
    model = TabEmbedRegressor(embedding=embedding, scaling=None, **quick).fit(X[:50], X[:50, 0])
    weight = model._model.packs[0].network.embedding.weight
    weight[:], weight[0, 0, 1] = 1, -1  # The second feature loses its negative half.
    errors = inspection.ReconstructionDisplay.from_estimator(model, X[:2000], X[2000:]).errors
    assert errors["x0"] < 0.01
    assert errors["x1"] == pytest.approx(1 / 24, abs=0.02)  # Half the variance of U(-1, 0).


def test_numbers_need_no_matplotlib_and_a_display_names_the_extra(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    assert inspection.learned_thresholds(model, "weight")["threshold"].is_monotonic_increasing
    with pytest.raises(ImportError, match=r"sktabembed\[plot\]"):
        inspection.TrainingCurveDisplay.from_estimator(model)


def test_a_wrong_feature_or_member_is_named(model):
    with pytest.raises(ValueError, match="'city' is not among the embedded features"):
        inspection.learned_thresholds(model, "city")
    with pytest.raises(ValueError, match="member must be from 0 to 1"):
        inspection.learned_thresholds(model, "weight", member=2)


def test_partial_dependence_shows_the_step(orders, model):
    display = PartialDependenceDisplay.from_estimator(
        model, orders[0], ["weight", "city"], categorical_features=["city"], grid_resolution=5
    )
    curve = display.pd_results[0]["average"][0]
    assert curve[-1] - curve[0] == pytest.approx(4, abs=0.7)


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_shap_gives_one_value_for_each_original_column(orders, model):
    X = orders[0]
    explainer = shap.KernelExplainer(model.predict, X[:20])
    values = explainer.shap_values(X[20:30], silent=True)
    assert set(X.columns[np.abs(values).mean(0).argsort()[-2:]]) == {"weight", "city"}
    np.testing.assert_allclose(
        values.sum(1) + explainer.expected_value, model.predict(X[20:30]), atol=1e-4
    )
