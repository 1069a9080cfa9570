"""No row's target reaches its own validation, and an unseen combination falls back to its parts."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score

from sktabembed import TabEmbedEnsembleRegressor, TanhEmbedMLPRegressor
from sktabembed._data.splits import find_copies
from sktabembed._features.views import make_views
from sktabembed._fitting import preparation


@pytest.fixture
def prepared(prepare_rows, quick):
    return lambda X, y, **parameters: prepare_rows(
        TanhEmbedMLPRegressor(**quick | parameters), X, y
    )


def test_a_members_features_do_not_depend_on_its_validation_targets(prepared, monkeypatch):
    monkeypatch.setattr(preparation, "make_views", spy := Mock(wraps=make_views))
    rng = np.random.default_rng(0)
    shop, a, b = rng.integers(90, size=3000), *rng.integers(8, size=(2, 3000))
    X = pd.DataFrame({"shop": [f"{['red', 'blue'][s % 2]} shop {s}" for s in shop], "a": a, "b": b})
    y = rng.normal(size=90)[shop] + 2 * (shop % 2) + 2 * rng.normal(size=(8, 8))[a, b]
    rows = prepared(X, y, cv=KFold(3), n_members=3)
    assert {type(step).__name__ for step in rows.encoder.steps} >= {
        "LevelStatistics",
        "Combinations",
        "TextNumbers",
    }
    encoder, encoded, table, target, trained = spy.call_args.args
    signal = target.signal.copy()
    signal[rows.splits[0].held] *= -5
    changed = make_views(encoder, encoded, table, replace(target, signal=signal), trained)
    assert len(changed.positions) >= 4
    np.testing.assert_array_equal(changed.numbers[0], rows.views.numbers[0])
    assert not np.allclose(changed.numbers[1], rows.views.numbers[1], atol=0.1)


def test_out_of_fold_predictions_of_noise_are_noise(only):
    only("extra_trees", "boosting")
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": np.r_[np.arange(16).repeat(60), np.arange(16, 80).repeat(3)]})
    y = rng.normal(size=(len(X), 4))
    model = TabEmbedEnsembleRegressor(categorical_features="all", cv=4, random_state=0).fit(X, y)
    assert np.corrcoef(model.oof_prediction_.ravel(), y.ravel())[0, 1] < 0.03


@given(st.lists(st.integers(0, 39), min_size=5, max_size=60))
def test_copies_share_a_number(repeated):
    rng, rows = np.random.default_rng(0), np.r_[np.arange(40), repeated]
    found = find_copies(list(rng.normal(size=(6, 40))[:, rows]), rng.integers(2, size=40)[rows])
    np.testing.assert_array_equal(found, rows)


def test_rows_that_merely_look_alike_are_no_copies():
    rng = np.random.default_rng(0)
    few_values = list(rng.integers(3, size=(4, 500)))
    assert find_copies(few_values, sum(few_values)) is None
    repeated = list(rng.normal(size=(6, 100)).repeat(2, axis=1))
    assert find_copies(repeated, rng.integers(2, size=200)) is None


def test_copies_stay_on_one_side_whatever_their_identifiers(prepared, orders):
    source = np.r_[np.arange(400), np.arange(0, 400, 5)]
    X, y = orders[0].iloc[source].assign(id=np.arange(480)), orders[1].iloc[source]
    rows = prepared(X, y, n_members=4)
    for split in rows.splits:
        assert not set(source[split.train]) & set(source[split.held])
    assert (rows.folds[400:] == rows.folds[:400:5]).all()


def test_copies_flatter_neither_the_score_nor_the_intervals():
    rng, rows = np.random.default_rng(0), np.arange(200).repeat(6)
    X, y = rng.normal(size=(2200, 6)), rng.normal(size=2200)
    own = [("trees", ExtraTreesRegressor(5, random_state=0))]
    model = TabEmbedEnsembleRegressor(estimators=own, random_state=0).fit(X[rows], y[rows])
    assert -model.oof_score_ > 0.9
    low, high = model.predict_interval(X[200:]).T
    assert np.mean((low <= y[200:]) & (y[200:] <= high)) > 0.84


@pytest.mark.parametrize("representation", ["hidden", "embeddings"])
def test_fit_transform_does_not_flatter_the_next_step(quick, representation):
    rng = np.random.default_rng(0)
    shop = rng.integers(100, size=1000)
    X = pd.DataFrame({"shop": [f"s{n}" for n in shop], "x": rng.normal(size=1000)})
    y = X["x"] + rng.normal(0, 0.7, 100)[shop] + rng.normal(size=1000)
    model = TanhEmbedMLPRegressor(**quick | {"max_epochs": 30}, representation=representation)
    seen = model.fit_transform(X[:400], y[:400])
    assert seen.shape == model.transform(X[:400]).shape
    fresh = Ridge(10).fit(seen, y[:400]).score(model.transform(X[400:]), y[400:])
    assert 0.25 < cross_val_score(Ridge(10), seen, y[:400]).mean() < fresh + 0.08


@pytest.mark.parametrize("period", [2000 + np.arange(13), np.array(list("abcdefghijklm"))])
def test_an_unseen_combination_keeps_what_is_known_of_its_parts(quick, period):
    rng = np.random.default_rng(0)
    town, time = (a.ravel() for a in np.meshgrid(np.arange(30), np.arange(13).repeat(8)))
    paths = rng.normal(0, 30, (30, 1)) + rng.normal(0, 8, (30, 13))
    X = pd.DataFrame({"town": [f"town {n}" for n in town], "period": period[time]})
    y, past = paths[town, time] + rng.normal(0, 2, len(X)), time < 12
    model = TanhEmbedMLPRegressor(**quick | {"max_epochs": 10}).fit(X[past], y[past])
    assert "mean target by town & period" in model.derived_features_
    assert model.score(X[~past], y[~past]) > 0.8
