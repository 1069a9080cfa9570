import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import sklearn
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import mean_tweedie_deviance, r2_score
from sklearn.model_selection import cross_validate
from sklearn.pipeline import make_pipeline

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._data.data import read_data, with_offset
from sktabembed._targets.objective import Objective
from sktabembed._targets.task import Regression
from sktabembed._training.losses import row_loss_of
from sktabembed.model_selection import FoldEnsemble

LOSSES = [("poisson", 1.5), ("tweedie", 1.2), ("tweedie", 1.9), ("gamma", 1.5)]


@pytest.fixture
def policies():
    """Risk has the rate 1 or 3, and goes with short policies, which hides it from plain counts."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"risk": rng.random(800), "other": rng.random(800)})
    years = rng.uniform(1, 5, 800) / np.where(X["risk"] > 0.5, 3, 1)
    return X, rng.poisson(np.where(X["risk"] > 0.5, 3, 1) * years), np.log(years)


@given(st.sampled_from(LOSSES), st.floats(0.01, 50), st.floats(-3, 3), st.floats(-3, 3))
def test_the_loss_of_a_weighted_rate_is_half_the_deviance_with_the_offset(loss, y, output, offset):
    objective = Objective.for_regression(loss[0], None, loss[1])
    data = with_offset(read_data([[0]], [y], None, Regression(objective)), [offset], objective)
    row_loss = row_loss_of(objective, None, None, torch.device("cpu"))
    found = row_loss(torch.tensor([output], dtype=torch.float64), torch.tensor(data.y)).item()
    expected = mean_tweedie_deviance([y], [np.exp(output + offset)], power=objective.power) / 2
    assert found * data.weights[0] == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("loss", ["poisson", "tweedie", "gamma"])
def test_rates_are_learnt_and_totals_are_kept(policies, small, loss):
    X, y, offset = policies
    if loss == "gamma":
        y = np.random.default_rng(0).gamma(2, np.where(X["risk"] > 0.5, 3, 1) * np.exp(offset) / 2)
    weights = 1 + X["other"]
    model = TanhEmbedMLPRegressor(loss=loss, **small).fit(X, y, weights, offset=offset)
    rates = pd.Series(model.predict(X, offset=0)).groupby(X["risk"] > 0.5).median()
    np.testing.assert_allclose(rates, [1, 3], rtol=0.2)
    assert weights @ model.predict(X, offset=offset) == pytest.approx(weights @ y, rel=1e-4)
    np.testing.assert_allclose(model.predict(X, offset=np.log(2)), 2 * model.predict(X, offset=0))


def test_under_the_squared_error_an_offset_is_subtracted_and_added_back(policies, quick, served):
    X, y, offset = policies
    model, plain = (TanhEmbedMLPRegressor(**quick) for _ in range(2))
    found = model.fit(X, y, offset=100 * offset).predict(X, offset=100 * offset)
    expected = plain.fit(X, y - 100 * offset).predict(X) + 100 * offset
    np.testing.assert_allclose(found, expected.clip(min=0))
    np.testing.assert_allclose(served(model, X.assign(offset=100 * offset)), found, atol=0.01)


def test_onnx_takes_the_offset_and_no_exposure_gives_no_claims(policies, quick, served):
    X, y, offset = policies
    offset[y == 0] = np.where(np.arange((y == 0).sum()) < 5, -np.inf, offset[y == 0])
    X = X.rename(columns={"other": "offset"})
    model = TanhEmbedMLPRegressor(loss="tweedie", **quick).fit(X, y, offset=offset)
    found = model.predict(X, offset=offset)
    assert (found == 0).sum() == 5
    np.testing.assert_allclose(served(model, X.assign(offset_=offset)), found, rtol=1e-4)
    with pytest.raises(ValueError, match="fitted with an offset.*offset=0"):
        model.predict(X)


def test_a_scorer_sees_the_holdouts_own_targets_and_offsets(policies, quick):
    (X, y, offset), seen = policies, []

    def scorer(model, X, y):
        seen.append((y, model.predict(X)))
        return 0.0

    model = TanhEmbedMLPRegressor(loss="poisson", scoring=scorer, **quick)
    model.fit(X, y, offset=offset, X_val=X[:9], y_val=y[:9] + 1, offset_val=[0] * 8 + [5])
    np.testing.assert_allclose(seen[-1][0], y[:9] + 1)
    assert seen[-1][1][8] > 20 * seen[-1][1][:8].max()


@pytest.mark.skipif(sklearn.__version__.startswith("1.6."), reason="its Pipeline drops the offset")
def test_routing_takes_the_offset_to_fit_predict_and_score(policies, quick):
    X, y, offset = policies
    with sklearn.config_context(enable_metadata_routing=True):
        model = TanhEmbedMLPRegressor(loss="poisson", **quick).set_fit_request(offset=True)
        model.set_predict_request(offset=True).set_score_request(offset=True)
        split = [(np.arange(500), np.arange(500, 800))]
        options = {"cv": split, "params": {"offset": offset}, "return_estimator": True}
        result = cross_validate(make_pipeline(model), X, y, error_score="raise", **options)
        predicted = result["estimator"][0].predict(X[500:], offset=offset[500:])
    assert result["test_score"][0] == pytest.approx(r2_score(y[500:], predicted))


def test_partial_fit_takes_an_offset_in_every_call_or_in_none(policies):
    X, y, offset = policies
    model = TanhEmbedMLPRegressor(loss="poisson", n_members=1, random_state=0)
    found = model.partial_fit(X, y, offset=offset + 9).predict(X, offset=offset + 9)
    assert found.sum() == pytest.approx(y.sum(), rel=0.3)
    with pytest.raises(ValueError, match="Pass offset to every call"):
        model.partial_fit(X, y)


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({}, {"offset": -np.inf}, "offset is -inf, which is no exposure, in .* rows whose y is"),
        ({}, {"offset": 365}, r"offset has the value 365.*np.log\(exposure\)"),
        ({}, {"offset": np.nan}, "offset is missing or infinite"),
        ({}, {"offset": [0, 1]}, r"offset must have shape \(800,\)"),
        ({}, {"offset": 0, "X_val": [[0, 0]], "y_val": [1]}, "both offset and offset_val"),
        ({"loss": torch.sub}, {"offset": 0}, "offset needs a built-in loss"),
        ({"loss": "gamma"}, {}, "loss='gamma' needs positive amounts"),
        ({"loss": "tweedie", "tweedie_power": 2}, {}, "tweedie_power must be above 1 and below 2"),
        ({"tweedie_power": 1.2}, {}, "tweedie_power=1.2 needs loss='tweedie'"),
        ({"loss_units": "raw"}, {}, "loss_units must be"),
    ],
)
def test_bad_exposure_is_refused(policies, parameters, arguments, message):
    with pytest.raises(ValueError, match=message):
        TanhEmbedMLPRegressor(**{"loss": "poisson"} | parameters).fit(*policies[:2], **arguments)


def test_what_takes_no_offset_says_so(policies):
    X, y, offset = policies
    with pytest.raises(TypeError, match="TanhEmbedMLPClassifier takes no offset"):
        TanhEmbedMLPClassifier().fit(X, y > 0, offset=offset)
    with pytest.raises(ValueError, match="FoldEnsemble predicts without an offset"):
        FoldEnsemble(TanhEmbedMLPRegressor()).fit(X, y, offset=offset)
    with pytest.raises(ValueError, match="offset needs X in memory"):
        TanhEmbedMLPRegressor().fit(ds.dataset(pa.table(X.assign(y=y))), "y", offset=offset)


def test_your_own_loss_can_have_the_targets_units(policies, small):
    (X, y, _), seen = policies, {"standardized": [], "target": []}
    for units, targets in seen.items():

        def loss(prediction, target, targets=targets):
            targets.append(target)
            return (prediction - target) ** 2

        model = TanhEmbedMLPRegressor(loss=loss, loss_units=units, **small | {"max_epochs": 3})
        assert model.fit(X, 1000 * y).predict(X).mean() == pytest.approx(1000 * y.mean(), rel=0.1)
    standardized, own = (torch.cat(targets).numpy() for targets in seen.values())
    assert (standardized.mean(), standardized.std()) == pytest.approx((0, 1), abs=0.1)
    assert own.min() == 0
    assert set(own.round(-1)) == set(1000 * y)
