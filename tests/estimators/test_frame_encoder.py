"""``FrameEncoder`` gives any model our reading of a frame."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from sktabembed import FrameEncoder


@estimator_checks.parametrize_with_checks([FrameEncoder(random_state=0)])
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_set_output_transform_polars,
    ],
)
def test_names_and_containers_follow_scikit_learn(check):
    check("FrameEncoder", FrameEncoder(random_state=0))


def test_levels_are_ranked_by_the_target_and_a_new_one_is_average():
    X = pd.DataFrame({"city": ["Lyon", "Oslo", "Porto"] * 20})
    encoder = FrameEncoder(target_type="continuous").fit(X, [5, 9, -20] * 20)
    found = encoder.transform(pd.DataFrame({"city": ["Porto", "Rome", "Lyon", "Oslo"]}))
    assert found.tolist() == [[0], [1], [2], [3]]


@pytest.mark.parametrize("n_levels", [60, 150])
def test_fit_transform_keeps_a_rows_target_out_of_its_features(n_levels):
    rng = np.random.default_rng(0)
    X, y = pd.DataFrame({"shop": rng.integers(n_levels, size=600)}), rng.normal(size=600)
    encoder = FrameEncoder(categorical_features=["shop"], random_state=0)
    crossed, plain = encoder.fit_transform(X, y), encoder.transform(X)
    assert np.corrcoef(crossed[:, 0], y)[0, 1] < 0.1
    # Only a wide category has target statistics. The others have one number a level.
    assert (np.corrcoef(plain[:, 0], y)[0, 1] > 0.25) == (n_levels == 150)


def test_levels_with_one_mean_keep_one_number_each_in_the_order_of_their_slopes():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=1000), "plan": rng.choice(list("abcd"), 1000)})
    slopes = X["plan"].map({"a": 2, "b": -2, "c": 1, "d": -1})
    encoder = FrameEncoder(derived_features=None, random_state=0)
    crossed = encoder.fit_transform(X, X["x"] * slopes)
    np.testing.assert_array_equal(crossed, encoder.transform(X))
    assert abs(np.corrcoef(crossed[:, 1], slopes)[0, 1]) > 0.99


def test_a_raw_frame_serves_a_linear_model_also_after_pickling(orders):
    X, y = orders
    model = make_pipeline(FrameEncoder(random_state=0), LinearRegression())
    model.set_output(transform="pandas").fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.8
    stored = pickle.dumps(model[0])
    assert b"sktabembed._" not in stored
    found = pickle.loads(stored).transform(X[300:])
    pd.testing.assert_frame_equal(found, model[0].transform(X[300:]))
    np.testing.assert_array_equal(model[0].transform(pl.from_pandas(X[300:])), found)
    assert found["price_missing"].tolist() == X["price"][300:].isna().tolist()


def test_bad_input_is_named(orders):
    X, y = orders
    with pytest.raises(ValueError, match="target_type"):
        FrameEncoder(target_type="classes").fit(X, y)
    with pytest.raises(ValueError, match="yet now missing:\n- city"):
        FrameEncoder().fit(X, y.round().astype(str)).transform(X.drop(columns="city"))


def test_records_are_encoded_as_their_frame_is(orders):
    X, encoder = orders[0][:5], FrameEncoder().fit(*orders)
    np.testing.assert_array_equal(encoder.transform(X.to_dict("records")), encoder.transform(X))
