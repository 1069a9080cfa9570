"""A rare class is held out and trained on by every member."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import KFold, LeaveOneOut

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._data.data import read_data
from sktabembed._data.reading import FitData
from sktabembed._data.splits import split_members
from sktabembed._targets.objective import Objective
from sktabembed._targets.task import Classification

TASK = Classification(Objective("log_loss"), None, True)


def split(y, n_members, *, groups=None, weights=None, cv="auto"):
    rows = read_data(np.zeros((len(y), 1)), y, weights, TASK)
    options = {"groups": groups, "stratify": rows.y.ndim == 1, "n_members": n_members}
    given = FitData(rows, groups=options.pop("groups"))
    return split_members(cv, given, np.random.default_rng(0), default_members=5, **options)


def few(n_rare, n=2400):
    return np.arange(n) % 100 + n * (np.arange(n) >= 100 * n_rare) == 0


@given(st.integers(2, 15), st.integers(1, 16), st.booleans(), st.booleans())
def test_both_sides_of_every_split_have_the_rare_class(n_rare, n_members, grouped, multilabel):
    rare, groups = few(n_rare), np.arange(2400) // (8 if grouped else 1)
    y = np.c_[np.arange(2400) % 2, rare] if multilabel else rare
    for s in split(y, n_members, groups=groups if grouped else None):
        assert 0 < rare[s.held].sum() < n_rare
        assert sorted([*s.train, *s.held]) == list(range(2400))
        assert not set(groups[s.train]) & set(groups[s.held])


def test_a_borrowed_row_counts_for_its_classes_share():
    y = few(3)
    [s] = split(y, 1)
    # The 200 rows of a twelfth would have a quarter of a rare row.
    assert s.held_factors[y[s.held]].tolist() == [0.25]
    assert s.held_factors[~y[s.held]].tolist() == [1] * 200


def test_a_class_that_weights_make_rare_is_held_out():
    y = np.arange(2400) % 2 == 0
    for s in split(y, 3, weights=~y | few(2)):
        assert y[s.held].sum() == y[s.train].sum() == 1


def test_a_long_tail_of_classes_is_left_to_training():
    [s] = split(np.arange(2400) // 2 % 1000, 1)
    assert len(s.held) == 200


@pytest.mark.parametrize(("n_rare", "groups"), [(1, None), (3, np.arange(2400) // 300)])
def test_nothing_is_held_out_if_the_rare_class_cannot_be_split(n_rare, groups):
    with pytest.warns(UserWarning, match="nothing is held out"):
        assert [len(s.held) for s in split(few(n_rare), 2, groups=groups)] == [0, 0]


def test_a_rare_class_keeps_about_its_share_of_the_probability():
    X, y = np.random.default_rng(1).normal(size=(1200, 3)), few(3, 1200)
    model = TanhEmbedMLPClassifier(n_members=2, max_epochs=25, random_state=0).fit(X, y)
    assert 1 / 4 < model.predict_proba(X)[:, 1].mean() / y.mean() < 4


def test_a_users_holdout_of_one_class_gets_a_warning(quick):
    X, y = np.random.default_rng(1).normal(size=(300, 2)), few(2, 300)
    with pytest.warns(UserWarning, match="y_val has only one class"):
        TanhEmbedMLPClassifier(**quick).fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])
    with pytest.warns(UserWarning, match="holdout of cv has only one class"):
        split(np.arange(300) > 290, 2, cv=KFold(3))


@pytest.mark.parametrize("parameters", [{"n_members": 10**7}, {"cv": 10**7}, {"cv": LeaveOneOut()}])
def test_too_many_members_are_refused_before_any_is_made(parameters):
    X = np.arange(20_000.0)[:, None]
    with pytest.raises(ValueError, match=f"{next(iter(parameters))} asks for .* limit is 10,000"):
        TanhEmbedMLPRegressor(**parameters).fit(X, X[:, 0])
