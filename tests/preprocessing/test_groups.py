import numpy as np
import pytest
from scipy.stats import spearmanr

from sktabembed.preprocessing import SpearmanKMeans

COLUMNS = np.array([[1, 2, 3, 4, 5], [1, 4, 9, 16, 25], [5, 4, 3, 2, 1], [9, 7, 4, 1, 2]]).T


def test_groups_match_the_worked_example():
    groups = SpearmanKMeans(2, random_state=0).fit(COLUMNS)
    np.testing.assert_allclose(groups.correlation_[3], [-0.9, -0.9, 0.9, 1])
    assert groups.labels_.tolist() == [0, 0, 1, 1]


def test_the_correlation_with_ties_matches_scipy():
    X = np.random.default_rng(0).integers(0, 4, (50, 5))
    np.testing.assert_allclose(SpearmanKMeans().fit(X).correlation_, spearmanr(X).statistic)


@pytest.mark.parametrize(("n_groups", "expected"), [(0.5, 2), (0.1, 1), (1, 1), (1.0, 3), (9, 3)])
def test_there_are_no_more_groups_than_distinct_rows(n_groups, expected):
    assert SpearmanKMeans(n_groups).fit(COLUMNS).n_groups_ == expected


def test_transform_pools_the_present_standardised_values():
    groups = SpearmanKMeans(1).fit([[0, 0], [2, 20]])
    pooled = groups.transform([[2, 40], [np.nan, 0], [np.nan, np.nan]])
    np.testing.assert_allclose(pooled.ravel(), [2, -1, np.nan])
