"""How many members there are, how they differ, and how their inputs start."""

import numpy as np
import pytest
import torch

from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._fitting.plan.plan import usual_epochs
from sktabembed._fitting.scores import mean_weights
from sktabembed._nn.layers import Dropout
from sktabembed._training.schedule import worthwhile_gain
from sktabembed.backbones import MLP
from sktabembed.inspection import learned_thresholds

FROZEN = {"max_epochs": 1, "learning_rate": 1e-9, "random_state": 0, "derived_features": None}


@pytest.mark.parametrize(
    ("n_rows", "expected"), [(4500, (50, 400)), (36_000, (25, 200)), (4_500_000, (5, 5))]
)
def test_the_growth_of_a_schedule_is_bounded(n_rows, expected):
    assert usual_epochs(MLP._defaults, n_rows, n_rows // 256, can_grow=True) == expected


@pytest.mark.parametrize(("n_rows", "expected"), [(3000, 50), (36_000, 38), (288_000, 12)])
def test_a_regression_of_medium_size_trains_longer(n_rows, expected):
    assert usual_epochs(MLP._defaults, n_rows, 100, True, fits_detail=True)[0] == expected


def test_a_longer_table_has_to_gain_more_to_grow_its_schedule():
    gains = [worthwhile_gain(n_rows) for n_rows in (100, 4500, 4500 * 1.5**3, 10**7)]
    assert gains == pytest.approx([0.08, 0.08, 0.12, 0.16])


def test_members_differ_unless_an_argument_says_otherwise(orders):
    def settings(**parameters):
        model = TanhEmbedMLPRegressor(n_members=3, **FROZEN, **parameters).fit(*orders)
        units = [learned_thresholds(model, "weight", member=i) for i in range(3)]
        rates = np.resize(model._model.packs[0].network.backbone.dropout.rate, 3)
        return [len(own) for own in units], [round(own["slope"].median()) for own in units], rates

    n_thresholds, slopes, rates = settings()
    assert n_thresholds == [64, 48, 43]
    assert len(set(slopes)) == len(set(rates)) == 3
    n_thresholds, slopes, rates = settings(n_periodic=4, slope=7, dropout=0.3)
    assert (n_thresholds, slopes, rates.tolist()) == ([60] * 3, [7] * 3, [0.3] * 3)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"n_periodic": 65, "n_thresholds": 64}, "n_periodic=65 is more than the 64 units"),
        ({"n_periodic": 2, "layers": "LT"}, "n_periodic needs layers='LTLR'"),
        ({"n_periodic": -1}, "n_periodic must be an integer"),
        ({"dropout": "high"}, "dropout must be a number"),
    ],
)
def test_impossible_settings_are_refused(orders, parameters, message):
    with pytest.raises(ValueError, match=message):
        TanhEmbedMLPRegressor(**parameters).fit(*orders)


def test_each_member_drops_its_own_share_and_keeps_its_mean():
    dropped = Dropout(torch.Generator(), [0.0, 0.2, 0.5])(torch.ones(3, 200, 100)).flatten(1)
    assert (dropped == 0).float().mean(1).tolist() == pytest.approx([0, 0.2, 0.5], abs=0.015)
    assert dropped.amax(1).tolist() == [1, 1.25, 2]


def starting_scales(X, y, **parameters):
    model = TabEmbedRegressor(embedding="none", **FROZEN, **parameters).fit(X, y)
    return model._model.packs[0].network.backbone.input_scale[..., 0].numpy()


def test_a_useful_column_starts_on_a_larger_scale_than_noise_in_every_member():
    X = np.random.default_rng(0).normal(size=(400, 30))
    scales = starting_scales(X, X[:, 7] ** 2)
    assert scales.argmax(1).tolist() == [7] * 5
    assert (scales[:, 7] > 2 * np.median(scales, axis=1)).all()


def test_a_holdout_has_no_say_in_its_own_members_start():
    X = np.random.default_rng(0).normal(size=(400, 6))
    first, second = np.arange(200), np.arange(200, 400)
    y = np.r_[X[first, 0], X[second, 1]]
    scales = starting_scales(X, y, cv=[(first, second), (second, first)])
    assert scales.argmax(1).tolist() == [0, 1]
    assert max(scales[0, 1], scales[1, 0]) < 1


def test_a_blend_weighs_independent_errors_by_their_precision_less_a_ridge():
    # The mean squares are 1 and 4. The ridge is 2 * (0.0005 + 8 / 1000) * 1 = 0.017, and the
    # weights go as 1 / 1.017 and 1 / 4.017.
    errors = np.array([np.tile([1, -1, 1, -1], 250), np.tile([2, 2, -2, -2], 250)])[..., None]
    assert mean_weights(errors, np.ones(1000)) == pytest.approx([4.017 / 5.034, 1.017 / 5.034])
    assert mean_weights(errors[[0, 0]], np.ones(1000)) == pytest.approx([0.5, 0.5])
    assert mean_weights(0 * errors, np.ones(1000)) == pytest.approx([0.5, 0.5])


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_of_members_that_share_a_holdout_the_useless_ones_count_for_little(n_classes):
    x = np.random.default_rng(0).uniform(size=(2000, 1))
    y = (x[:, 0] * 18).astype(int) % (n_classes or 2)
    kind = TanhEmbedMLPClassifier if n_classes else TanhEmbedMLPRegressor
    # Members 0 and 2 share one fold, and 1 and 3 the other. A flat slope cannot learn the steps.
    slopes = {"slope": [1e-6, 1e-6, 60, 60], "n_periodic": 0, "learning_rate_factor": 0}
    model = kind(cv=2, n_members=4, max_epochs=12, derived_features=None, random_state=0, **slopes)
    weights = model.fit(x, y).member_weights_
    assert weights[:2] + weights[2:] == pytest.approx([0.5, 0.5])
    assert weights[:2].max() < 0.1


@pytest.mark.usefixtures("compiled")
@pytest.mark.parametrize("seed", range(3))
def test_a_target_that_is_nearly_always_zero_is_not_taken_for_noise(seed):
    X = np.random.default_rng(seed).normal(size=(200, 2))
    X[:, 0] = np.arange(200) % 25 == 0
    model = TanhEmbedMLPRegressor(n_members=2, random_state=seed).fit(X, X[:, 0])
    assert model.score(X, X[:, 0]) > 0.9


@pytest.mark.usefixtures("compiled")
def test_on_noise_a_regressor_predicts_about_the_mean():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2600, 10)), rng.normal(size=2600)
    model = TanhEmbedMLPRegressor(n_members=5, random_state=0).fit(X[:600], y[:600])
    errors = (np.mean((guess - y[600:]) ** 2) for guess in (model.predict(X[600:]), y[:600].mean()))
    assert next(errors) / next(errors) < 1.005
    assert model.derived_features_ == []


@pytest.mark.usefixtures("compiled")
def test_an_outlier_does_not_draw_the_other_predictions_to_the_mean():
    x = np.linspace(0, 1, 300)[:, None]
    y = np.where(np.arange(300) == 5, 400, 10 * x[:, 0])
    model = TanhEmbedMLPRegressor(max_epochs=20, n_members=5, random_state=0).fit(x, y)
    assert model.predict([[0.9]]) - model.predict([[0.4]]) > 2.5
