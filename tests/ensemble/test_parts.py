"""Stored trees against scikit-learn's, the choice of epochs, and the weights."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor

from sktabembed import TabEmbedEnsembleClassifier, TabEmbedEnsembleRegressor
from sktabembed._features.encoder import Encoded
from sktabembed._fitting.candidates import trees
from sktabembed._fitting.forests import averaged_nodes, join_trees
from sktabembed._training.holdout import HoldoutResult
from sktabembed._training.stopping import HalfChoice, KeepBest


@settings(max_examples=15)
@given(st.integers(0, 2**31), st.integers(2, 60), st.integers(1, 4), st.integers(1, 3))
def test_a_stored_forest_predicts_as_the_trees_did(seed, n_rows, n_columns, n_outputs):
    rng = np.random.default_rng(seed)
    # Neighbouring float32 values, so that a threshold that was rounded up would show.
    X = (1 + 2.0**-23 * rng.integers(20, size=(n_rows, n_columns))).astype(np.float32)
    y = rng.normal(size=(n_rows, n_outputs))
    model = ExtraTreesRegressor(3, random_state=0).fit(X, y.squeeze(1) if n_outputs == 1 else y)
    nodes = [averaged_nodes(one.tree_) for one in model.estimators_]
    forest = join_trees([], "identity", np.zeros(n_outputs), nodes, 1 / 3)
    encoded = Encoded(X, X, X[:, :0], np.zeros((n_rows, 0), dtype=np.int32))
    np.testing.assert_allclose(
        forest.predict(encoded), model.predict(X).reshape(y.shape), atol=1e-6
    )


@pytest.mark.parametrize("task", ["value", "values", "two", "several", "absent", "labels"])
def test_stored_boosting_predicts_as_scikit_learn_does(task, only, orders, monkeypatch):
    only("boosting")
    X, y = orders
    several = np.digitize(y, [2, 5])
    y = {
        "value": y,
        "values": np.c_[y, X["items"]],
        "two": y > 3,
        "several": several,
        "absent": np.r_[several[:300], [3] * 100],
        "labels": np.c_[y > 3, X["gift"]].astype(int),
    }[task]
    boosters, grow = set(), trees.Booster.grow
    monkeypatch.setattr(trees.Booster, "grow", lambda b, n: (boosters.add(b), grow(b, n)))
    kind = TabEmbedEnsembleRegressor if task.startswith("value") else TabEmbedEnsembleClassifier
    kind(cv=[(np.arange(280), np.arange(280, 400))]).fit(X, y)
    (booster,) = boosters
    index = np.arange(len(booster.fold.rows.target))
    inputs = booster.fold.inputs(index)
    found = booster.forest(booster.models[0].n_iter_).predict(booster.fold.rows.encoded)
    expected = [getattr(m, "predict_proba", m.predict)(inputs) for m in booster.models]
    if task in ("two", "labels"):
        expected = [one[:, 1] for one in expected]
    np.testing.assert_allclose(found, np.column_stack(expected), atol=1e-5)


def test_a_held_row_gets_the_epoch_that_the_other_half_chose():
    holdout = SimpleNamespace(
        members=[None], target_transform=None, index=torch.arange(4)[None], groups=None
    )
    halves = [HalfChoice(holdout, exact=True, half=half) for half in (0, 1)]
    first = HoldoutResult(np.full((1, 4), 2.0), np.full((1, 4), 0.25), 1.0, None)
    # Rows 0 and 2 are best in epoch 2, and rows 1 and 3 in epoch 3.
    for epoch, losses in enumerate([[2, 2, 2, 2], [1, 3, 1, 3], [4, 0, 4, 0]], 1):
        for half in halves:
            result = replace(first, row_losses=1.0 * np.array([losses]))
            half.update(result, np.full((1, 4, 1, 1), epoch), epoch)
    keeper = SimpleNamespace(halves=halves, kept=SimpleNamespace(device="cpu"))
    assert KeepBest.cross_fitted.fget(keeper).ravel().tolist() == [3, 2, 3, 2]
