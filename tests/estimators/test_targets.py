"""Labels, weights, losses and several targets."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from sklearn.metrics import get_scorer, log_loss, roc_auc_score
from sklearn.model_selection import cross_val_predict

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed.model_selection import FoldEnsemble

pytestmark = pytest.mark.usefixtures("compiled")
BRIEF = {"max_epochs": 15, "n_members": 2, "hidden_layer_sizes": (32, 32), "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "labels",
    [
        np.array([7, 5]),
        np.array([True, False]),
        np.array([3.0, -1.0, 8.0]),
        np.array(["yes", "no", "maybe"]),
        pd.Series(["yes", "no"], dtype="category"),
        pd.Series([20, 10], dtype="Int8"),
        pd.Series([True, False], dtype="boolean"),
        pl.Series(["b", "a"], dtype=pl.Categorical),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_as_given(labels):
    position = np.arange(60) % len(labels)
    y = labels[position]
    model = TanhEmbedMLPClassifier(**BRIEF).set_params(max_epochs=40).fit(np.c_[position], y)
    assert model.predict(np.c_[position]).tolist() == np.asarray(y).tolist()
    assert model.classes_.tolist() == sorted(np.asarray(labels).tolist())
    assert model.classes_[model.predict_proba([[0]]).argmax()] == labels[0]


@pytest.mark.parametrize(
    ("class_weight", "expected"), [(None, 0.2), ("balanced", 0.5), ({"yes": 12}, 0.75)]
)
def test_class_weights_move_the_probabilities(class_weight, expected):
    X, y = np.zeros((500, 1)), np.tile(["no"] * 4 + ["yes"], 100)
    model = TanhEmbedMLPClassifier(class_weight=class_weight, **BRIEF).fit(X, y)
    assert model.predict_proba(X[:1])[0, 1] == pytest.approx(expected, abs=0.04)


def test_class_weights_that_leave_no_row_are_refused(orders):
    X, y = orders[0], orders[0]["gift"]
    model = TanhEmbedMLPClassifier(class_weight={True: 0})
    with pytest.raises(ValueError, match="every row of y a weight of zero"):
        model.fit(X, y, sample_weight=y)
    with (
        pytest.warns(match="only one class"),
        pytest.raises(ValueError, match="y_val a weight of zero"),
    ):
        model.fit(X, y, X_val=X[y], y_val=y[y])
    with pytest.raises(ValueError, match="every row of y a weight of zero"):
        model.partial_fit(X[y], y[y], classes=[False, True])


def test_a_misspelt_class_weight_is_refused(orders):
    with pytest.raises(ValueError, match=r"class_weight has the labels \['Oslo '\]"):
        TanhEmbedMLPClassifier(class_weight={"Oslo ": 2}).fit(orders[0], orders[0]["city"])


def test_rows_of_zero_weight_are_as_good_as_absent(orders, quick):
    X, y = orders
    spoilt = X.assign(weight=X["weight"].where(X.index < 300, 1e6)), y.where(X.index < 300, 1e6)
    weighted = TanhEmbedMLPRegressor(**quick).fit(*spoilt, sample_weight=X.index < 300)
    without = TanhEmbedMLPRegressor(**quick).fit(X[:300], y[:300])
    np.testing.assert_array_equal(weighted.predict(X), without.predict(X))


def test_a_class_with_one_row_is_trained_on(rng):
    X = np.r_[rng.normal(size=(99, 2)), [[9, 9]]]
    y = np.r_[X[:99, 0] > 0, 2]
    model = TanhEmbedMLPClassifier(**BRIEF).fit(X, y)
    assert model.predict_proba(X)[:, 2].argmax() == 99


@pytest.mark.parametrize(
    ("loss", "low", "high"),
    [
        ("squared_error", 7, 13),
        ("absolute_error", -0.7, 0.7),
        ("huber", -0.7, 1),
        (lambda prediction, target: (prediction - target).abs(), -0.7, 0.7),
    ],
)
def test_robust_losses_ignore_outliers(rng, loss, low, high):
    y = rng.normal(size=1000) + 100 * (np.arange(1000) % 10 == 0)  # Mean 10, median near 0.
    X = np.zeros((1000, 1))
    assert low < TanhEmbedMLPRegressor(loss=loss, **BRIEF).fit(X, y).predict(X[:1])[0] < high


def test_a_callable_loss_must_not_reduce(orders):
    with pytest.raises(ValueError, match="one value for each row"):
        TanhEmbedMLPRegressor(loss=torch.nn.MSELoss()).fit(*orders)


def test_a_callable_loss_of_a_classifier_gets_logits_and_indices(orders):
    X, y = orders[0], orders[0]["city"]
    loss = torch.nn.CrossEntropyLoss(reduction="none")
    assert TanhEmbedMLPClassifier(loss=loss, **BRIEF).fit(X, y).score(X, y) == 1


@pytest.mark.usefixtures("each_step")
def test_poisson_predictions_are_positive_and_recover_the_rate(rng):
    X = rng.uniform(-2, 2, (2000, 1))
    model = TanhEmbedMLPRegressor(loss="poisson", **BRIEF).fit(X, rng.poisson(np.exp(X[:, 0])))
    np.testing.assert_allclose(model.predict([[0], [1.5]]), np.exp([0, 1.5]), rtol=0.2)
    assert model.predict([[-1e9]]) > 0


@pytest.mark.usefixtures("each_step")
def test_quantiles_cover_new_rows_and_never_cross(rng):
    X = rng.uniform(size=(8000, 1))
    y = 1000 + 10 * X[:, 0] * (1 + rng.normal(size=8000))
    model = TanhEmbedMLPRegressor(loss="quantile", quantile=[0.1, 0.5, 0.9], **BRIEF)
    quantiles = model.fit(X[:4000], y[:4000]).predict(X[4000:])
    np.testing.assert_allclose((y[4000:, None] < quantiles).mean(0), [0.1, 0.5, 0.9], atol=0.03)
    assert 0.05 < model.score(X, y) < 0.5
    with pytest.warns(match="runs from -5"):
        assert (np.diff(model.predict(np.c_[-5:5:0.01])) >= 0).all()


def test_a_large_target_does_not_drown_a_small_one(rng):
    X = rng.normal(size=(500, 2))
    y = np.c_[1e9 + 1e6 * X[:, 0], 1e-9 * X[:, 1], np.full(500, 4.0)]
    predictions = TanhEmbedMLPRegressor(**BRIEF).fit(X, y).predict(X)
    assert ((predictions - y).std(0)[:2] < 0.2 * y.std(0)[:2]).all()
    np.testing.assert_allclose(predictions[:, 2], 4, atol=1e-9)


def test_several_targets_of_several_quantiles_get_an_axis_each(rng, quick):
    model = TanhEmbedMLPRegressor(loss="quantile", quantile=[0.1, 0.5, 0.9], **quick)
    X = rng.normal(size=(50, 2))
    predictions = model.fit(X, X + np.array([0, 100])).predict(X)
    assert predictions.shape == (50, 2, 3)
    assert predictions[:, 0].max() < 50 < predictions[:, 1].min()


@pytest.mark.parametrize(
    "loss",
    [{"loss": "absolute_error"}, {"loss": "huber"}, {"loss": "quantile", "quantile": 0.5}],
    ids=str,
)
@pytest.mark.parametrize("sentinel", [999_999, -1e100])
def test_a_robust_loss_is_not_swamped_by_sentinel_targets(rng, loss, sentinel):
    X = rng.normal(size=(400, 2))
    y = np.where(np.arange(400) % 25, X[:, 0], sentinel)
    predictions = TanhEmbedMLPRegressor(**BRIEF, **loss).fit(X, y).predict(X)
    assert np.median(np.abs(predictions - X[:, 0])) < 0.15  # A constant has 0.67.


def test_a_robust_loss_reaches_rare_large_targets_that_can_be_predicted(rng):
    X = np.c_[rng.normal(size=500), np.arange(500) % 14 == 0]
    y = np.where(X[:, 1], 1e6, 100) * np.exp(0.2 * X[:, 0])
    model = TanhEmbedMLPRegressor(loss="absolute_error", n_members=2, random_state=0).fit(X, y)
    errors = np.abs(model.predict(X) / y - 1)
    assert max(np.median(errors[X[:, 1] == size]) for size in (0, 1)) < 0.1


def test_multilabel(rng):
    X = rng.normal(size=(500, 2))
    y = np.c_[X > 0, X.sum(1) > 0].astype(int)
    model = TanhEmbedMLPClassifier(**BRIEF).fit(X, y)
    assert model.predict_proba(X).shape == (500, 3)
    assert (model.predict(X) == y).mean() > 0.95


def test_two_labels_are_not_scored_as_two_classes(rng):
    X = rng.normal(size=(300, 2))
    y = (X > 0).astype(int)
    model = TanhEmbedMLPClassifier(**BRIEF, scoring="roc_auc").fit(X, y)
    assert model.history_[-1]["valid_score"] > 0.95
    expected = roc_auc_score(y, model.predict_proba(X))
    assert get_scorer("roc_auc")(model, X, y) == expected
    assert FoldEnsemble(model, cv=2, scoring="roc_auc").fit(X, y).fold_scores_.min() > 0.95
    assert cross_val_predict(model, X, y, cv=2, method="predict_proba").shape == (300, 2)


def test_log_loss_scores_holdouts_that_lack_a_class(orders, quick):
    X, y = orders[0], ["Rome", *orders[0]["city"][1:]]
    last = TanhEmbedMLPClassifier(**quick, scoring="neg_log_loss").fit(X, y).history_[-1]
    assert last["valid_score"] == pytest.approx(-last["valid_loss"], rel=1e-3)


def test_intervals_are_labels_too(orders, quick):
    X, y = orders[0], pd.cut(orders[0]["weight"], 3)
    model = TanhEmbedMLPClassifier(**quick).fit(X, y)
    assert model.score(X, y) == np.mean(model.predict(X) == y.to_numpy()) > 0.5


def test_the_default_is_not_overconfident_on_a_hundred_noisy_rows(rng):
    X = rng.normal(size=(2100, 8))
    y = X[:, 0] + rng.logistic(size=2100) > 0  # The best possible log loss is 0.60.
    model = TanhEmbedMLPClassifier(random_state=0).fit(X[:100], y[:100])
    assert log_loss(y[100:], model.predict_proba(X[100:])) < 0.72


def test_calibration_softens_a_network_that_has_learnt_noise(rng):
    X, y = rng.normal(size=(900, 5)), rng.integers(2, size=900)

    def confidence(calibrate):
        # Rising scores keep the last epoch, by which the network knows its rows by heart.
        clock = iter(range(10_000))
        model = TanhEmbedMLPClassifier(calibrate=calibrate, scoring=lambda *_: next(clock), **BRIEF)
        model.set_params(max_epochs=40, dropout=0).fit(X[:400], y[:400])
        return model.predict_proba(X[400:]).max(1).mean()

    assert confidence(True) < confidence(False) - 0.05
