"""Cut points for ordered classes."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, make_scorer

import sktabembed
from sktabembed import TabEmbedEnsembleClassifier, TanhEmbedMLPClassifier
from sktabembed._fitting.finishing.threshold import best_cuts
from sktabembed.model_selection import FoldEnsemble

KAPPA = make_scorer(cohen_kappa_score, weights="quadratic")
LEVELS = ["poor", "fair", "good", "superb"]


def draw(n, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.normal(size=n), "b": rng.normal(size=n)})
    return X, np.digitize(X["a"] + 1.3 * rng.normal(size=n), [-2, 0, 2])


X, y = draw(800, 0)
GRADES = pd.Categorical.from_codes(y, LEVELS, ordered=True)


def logistic(setting, **options):
    options |= {"estimators": [("line", LogisticRegression())], "cv": 3, "random_state": 0}
    return TabEmbedEnsembleClassifier(decision_threshold=setting, **options)


def test_the_squared_error_of_ranks_is_least_when_their_mean_is_rounded():
    rng = np.random.default_rng(0)
    means = rng.uniform(0, 3, 20_000)
    ranks = (means + rng.random(20_000)).astype(int)
    cuts = best_cuts(means, ranks, 4, lambda said: -np.mean((said - ranks) ** 2))
    assert cuts == pytest.approx([0.5, 1.5, 2.5], abs=0.08)


@given(st.lists(st.tuples(st.floats(0, 4), st.integers(0, 4)), min_size=1, max_size=30))
def test_cut_points_rise_and_stay_in_range_whatever_classes_are_missing(pairs):
    means, ranks = map(np.array, zip(*pairs, strict=True))
    cuts = best_cuts(means, ranks, 5, lambda said: np.mean(said == ranks))
    assert len(cuts) == 4
    assert (np.diff([0, *cuts, 4]) >= 0).all()


def test_cut_points_raise_kappa_on_new_rows_and_the_score_tells_by_how_much():
    model, (new, truth) = logistic(KAPPA, scoring=KAPPA).fit(*draw(4000, 2)), draw(8000, 1)
    tuned = KAPPA(model, new, truth)
    assert model.decision_threshold_.shape == (3,)
    assert model.oof_score_ == pytest.approx(tuned, abs=0.04)
    assert tuned > KAPPA(model.set_params(decision_threshold=None), new, truth) + 0.03


def test_a_score_on_noise_is_not_flattered_by_the_cut_points():
    labels = (np.random.default_rng(seed).integers(5, size=100) for seed in range(8))
    scores = [logistic(KAPPA, scoring=KAPPA).fit(X[:100], one).oof_score_ for one in labels]
    assert np.mean(scores) < 0.04


@pytest.mark.parametrize("setting", [KAPPA, "neg_mean_absolute_error"])
def test_an_ordered_categorical_is_cut_as_its_ranks_are(setting):
    expected = np.array(LEVELS)[logistic(setting).fit(X, y).predict(X)]
    for labels in (GRADES, pl.Series(list(GRADES), dtype=pl.Enum(LEVELS))):
        model = logistic(setting).fit(X, labels)
        assert model.classes_.tolist() == sorted(LEVELS)
        assert np.mean(model.predict(X) == expected) > 0.9


def test_cut_points_are_stored_exported_and_can_be_set(quick):
    chunks = dd.from_pandas(X.assign(y=GRADES), npartitions=2)
    model = TanhEmbedMLPClassifier(decision_threshold=KAPPA, **quick).fit(chunks, "y")
    means = model.predict_proba(X) @ [1, 2, 0, 3]  # The ranks of fair, good, poor and superb.
    for setting in (KAPPA, np.quantile(means, [0.2, 0.5, 0.9]).tolist()):
        cuts = model.set_params(decision_threshold=setting).decision_threshold_
        expected = np.array(LEVELS)[(means[:, None] >= cuts).sum(axis=1)]
        model.save(file := io.BytesIO())
        loaded = sktabembed.load(io.BytesIO(file.getvalue()))
        for one in (model, loaded, pickle.loads(pickle.dumps(model))):
            np.testing.assert_array_equal(one.predict(X), expected)
        model.to_onnx(file := io.BytesIO())
        feed = {name: X[name].to_numpy() for name in X}
        labels, _ = onnxruntime.InferenceSession(file.getvalue()).run(None, feed)
        assert np.mean(labels == expected) > 0.995
    assert set(expected) == set(LEVELS)
    np.testing.assert_array_equal(clone(loaded).fit(X, GRADES).decision_threshold_, cuts)
    np.testing.assert_array_equal(model.partial_fit(X, GRADES).decision_threshold_, cuts)


def test_folds_use_their_mean_cut_points_even_if_one_lacks_a_class():
    labels = np.r_[4, y[1:]]
    folds = FoldEnsemble(logistic(KAPPA), cv=[(np.arange(1, 800), [0]), (np.arange(799), [799])])
    cuts = folds.fit(X, labels).estimators_[1].decision_threshold_
    expected = np.digitize(folds.predict_proba(X) @ np.arange(5), cuts)
    np.testing.assert_array_equal(folds.predict(X), expected)
