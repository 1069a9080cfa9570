import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.preprocessing import QuantileTransformer

from sktabembed.preprocessing import FeatureScaler

METHODS = ["quantile", "minmax", "normal", "robust"]


def scale(method, values, new=None):
    scaler = FeatureScaler(method).fit(np.c_[values])
    return scaler.transform(np.c_[values if new is None else new]).ravel()


def test_minmax_maps_the_range_to_plus_and_minus_one_and_does_not_clip():
    np.testing.assert_allclose(scale("minmax", [2, 4, 10], [2, 4, 10, 18]), [-1, -0.5, 1, 3])


def test_robust_matches_the_worked_example():
    expected = [-0.948683, -0.493197, 0, 0.493197, 2.994277]
    np.testing.assert_allclose(scale("robust", [1, 2, 3, 4, 100]), expected, atol=1e-6)


def test_robust_divides_by_half_the_range_when_the_quartiles_agree():
    # z = 8 / 4 = 2, and 2 / sqrt(1 + 4/9) = 6 / sqrt(13).
    assert scale("robust", [0] * 9 + [8])[-1] == pytest.approx(6 / 13**0.5)


def test_a_repeated_value_gets_room_by_the_square_root_of_its_count():
    # Rooms 3, 1, 1 have their centres at 1.5, 3.5 and 4.5.
    np.testing.assert_allclose(scale("quantile", [0] * 9 + [1, 2], [0, 1, 2, 9]), [-1, 1 / 3, 1, 1])


@pytest.mark.parametrize("method", ["quantile", "normal"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_roundings_of_one_value_share_a_rank(method, dtype):
    a, b = np.random.default_rng(0).integers(30, size=(2, 500))
    differences = (a / 10).astype(dtype) - (b / 10).astype(dtype)
    assert np.unique(differences).size > 2 * np.unique(a - b).size
    np.testing.assert_allclose(scale(method, differences), scale(method, a - b), atol=1e-3)


@pytest.mark.parametrize(
    "values",
    [
        [0, *(1.7e9 + np.arange(100) / 4)],
        [0, 2024_000_001, 2024_000_002],
        [1e9 + 0.1, 1e9 + 0.2, 1e9 + 0.3],
        [0.5, 1.5, 2.5, 1e12],
        10.0 ** np.arange(-30, 1),
    ],
)
def test_close_values_that_are_no_roundings_keep_their_ranks(values):
    np.testing.assert_allclose(
        scale("quantile", values), np.linspace(-1, 1, len(values)), atol=1e-9
    )


def test_a_much_repeated_value_stays_apart_from_its_neighbours_in_a_long_column():
    values = np.r_[np.zeros(250_000), np.arange(1, 4751)]  # Rooms 500, then 1 each.
    np.testing.assert_allclose(scale("quantile", values, [0, 1]), [-1, -0.9], atol=1e-3)


def test_normal_matches_scikit_learn_on_distinct_values():
    values = np.random.default_rng(0).lognormal(size=3000)
    oracle = QuantileTransformer(n_quantiles=100, output_distribution="normal")
    expected = oracle.fit_transform(np.c_[values]).ravel()
    np.testing.assert_allclose(scale("normal", values), expected, atol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_gaps_stay_gaps_and_a_constant_becomes_zero(method):
    X = pd.DataFrame({"a": [1, np.nan, 3], "same": [7, 7, np.nan], "empty": np.nan})
    scaled = FeatureScaler(method).set_output(transform="pandas").fit_transform(X)
    pd.testing.assert_frame_equal(scaled.isna(), X.isna())
    np.testing.assert_allclose(scaled["same"][:2], 0, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
@given(st.lists(st.integers(-1000, 1000), min_size=2, max_size=40, unique=True))
def test_scaling_keeps_the_order_and_can_be_undone(method, values):
    X = np.c_[sorted(values)]
    scaler = FeatureScaler(method).fit(X)
    scaled = scaler.transform(X)
    assert (np.diff(scaled.ravel()) > 0).all()
    np.testing.assert_allclose(scaler.inverse_transform(scaled), X, atol=1e-2)


def test_infinity_is_refused_by_column():
    with pytest.raises(ValueError, match="'b' contains infinity"):
        FeatureScaler().fit(pd.DataFrame({"a": [1, 2], "b": [1, np.inf]}))
