import numpy as np
import pandas as pd
import pytest

from sktabembed.preprocessing import PiecewiseLinearEncoder


@pytest.mark.parametrize(
    ("values", "edges"), [(range(9), [0, 2, 4, 6, 8]), ([0, 0, 0, 0, 0, 1, 2, 3, 4], [0, 2, 4])]
)
def test_quantile_edges_merge_repeats(values, edges):
    assert PiecewiseLinearEncoder(4).fit(np.c_[values]).bin_edges_[0].tolist() == edges


@pytest.mark.parametrize("y", [[0, 0, 5, 5, 9, 9], [0.5, 0.5, 5, 5, 9, 9], list("aabbcc")])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_target_edges_lie_between_the_steps_of_the_target(y, offset):
    encoder = PiecewiseLinearEncoder(3, "target", min_samples_leaf=1)
    encoder.fit(offset + np.c_[1:7], y)
    assert (encoder.bin_edges_[0] - offset).tolist() == [1, 2.5, 4.5, 6]


def test_the_encoding_matches_the_worked_example():
    encoder = PiecewiseLinearEncoder(3).fit(np.c_[[0, 1, 3, 7]])
    expected = [[-1, 0, 0], [0.5, 0, 0], [1, 0, 0], [1, 0.5, 0], [1, 1, 1], [1, 1, 1.5]]
    np.testing.assert_allclose(encoder.transform(np.c_[[-1, 0.5, 1, 2, 7, 9]]), expected)


def test_a_frame_gets_named_bins_with_gaps_kept_and_a_constant_as_zero():
    X = pd.DataFrame({"a": [0, 1, 2, np.nan], "same": 5})
    encoded = PiecewiseLinearEncoder(2).set_output(transform="pandas").fit_transform(X)
    expected = {"a_bin0": [0, 1, 1, np.nan], "a_bin1": [0, 0, 1, np.nan], "same_bin0": 0.0}
    pd.testing.assert_frame_equal(encoded, pd.DataFrame(expected))
