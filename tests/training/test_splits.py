import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit

from sktabembed import TanhEmbedMLPRegressor
from sktabembed._data.data import read_data
from sktabembed._data.reading import FitData
from sktabembed._data.splits import split_members
from sktabembed._targets.objective import Objective
from sktabembed._targets.task import Regression

REGRESSION = Regression(Objective("squared_error"))


def split(cv, n=120, *, y=None, groups=None, n_members=None):
    rows = read_data(np.zeros((n, 1)), np.zeros(n) if y is None else y, None, REGRESSION)
    options = {"groups": groups, "stratify": y is not None, "n_members": n_members}
    given = FitData(rows, groups=options.pop("groups"))
    return split_members(cv, given, np.random.default_rng(0), default_members=5, **options)


@given(st.integers(40, 300), st.integers(2, 20))
def test_members_hold_out_different_rows_and_train_on_all_the_others(n, n_members):
    splits = split("auto", n, n_members=n_members)
    held = np.concatenate([s.held for s in splits])
    assert len(splits) == n_members
    assert len(set(held)) == len(held)
    for s in splits:
        assert sorted([*s.train, *s.held]) == list(range(n))


@pytest.mark.parametrize(("n", "held"), [(100, 20), (600, 60), (2400, 200), (200_000, 10_000)])
def test_a_holdout_is_between_a_fifth_and_a_twelfth_and_bounded(n, held):
    assert {len(s.held) for s in split("auto", n)} == {held}


def test_a_holdout_has_its_share_of_each_class():
    y = np.repeat([0, 1], [100, 20])
    assert [np.bincount(y[s.held]).tolist() for s in split("auto", y=y)] == [[20, 4]] * 5


@pytest.mark.parametrize("cv", ["auto", 3, GroupKFold(3)])
@given(st.integers(3, 40))
def test_no_group_is_on_both_sides(cv, n_groups):
    groups = np.arange(120) % n_groups
    for s in split(cv, groups=groups):
        assert s.held.size
        assert not set(groups[s.train]) & set(groups[s.held])


def test_members_follow_a_splitter_and_go_round_it():
    assert len(split(KFold(3))) == 3
    assert [s.held[0] for s in split(KFold(3), n_members=5)] == [0, 40, 80, 0, 40]


def test_with_a_time_series_every_member_stops_on_the_latest_rows():
    for s in split(TimeSeriesSplit(3)):
        assert (s.train.tolist(), s.held.tolist()) == (list(range(90)), list(range(90, 120)))


@pytest.mark.parametrize(("cv", "n"), [(None, 120), ("auto", 10)])
def test_no_holdout_when_asked_or_with_a_handful_of_rows(cv, n):
    assert [(len(s.train), len(s.held)) for s in split(cv, n)] == [(n, 0)] * 5


def test_nothing_is_fitted_on_rows_that_no_member_trains_on(orders):
    X, y = orders
    late = X.index >= 300
    model = TanhEmbedMLPRegressor(cv=[(~late, late)], max_epochs=1, random_state=0)
    first = model.fit(X, y).predict(X)
    changed = X.assign(weight=X["weight"].mask(late, 1e6), city=X["city"].mask(late, "Rome"))
    np.testing.assert_array_equal(model.fit(changed, y.mask(late, 1e3)).predict(X), first)
