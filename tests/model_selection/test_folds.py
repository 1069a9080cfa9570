import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from catboost import CatBoostClassifier
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_val_predict,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed.model_selection import FoldEnsemble

X6, Y6 = np.zeros((6, 1)), np.array([0.0, 2, 4, 6, 8, 10])


def test_predictions_are_in_input_order_and_match_cross_val_predict(orders):
    X, y = orders[0][["weight", "items"]], orders[1]
    cv, model = KFold(4, shuffle=True, random_state=0), make_pipeline(StandardScaler(), Ridge())
    for frame in (X, pl.from_pandas(X)):
        folds = FoldEnsemble(model, cv=cv).fit(frame, y)
        np.testing.assert_allclose(folds.oof_prediction_, cross_val_predict(model, X, y, cv=cv))


def test_repeats_are_averaged_and_rows_never_held_out_are_nan():
    cv = [([0, 1], [4, 5]), ([2, 3], [5])]
    folds = FoldEnsemble(DummyRegressor(), cv=cv, scoring="neg_mean_absolute_error").fit(X6, Y6)
    np.testing.assert_array_equal(folds.oof_prediction_, [np.nan] * 4 + [1, 3])
    assert folds.fold_scores_.tolist() == [-8, -5]
    assert folds.predict([[0]]).tolist() == [3]


def test_time_series_folds_see_only_the_past():
    folds = FoldEnsemble(DummyRegressor(), cv=TimeSeriesSplit(2)).fit(X6, Y6)
    np.testing.assert_array_equal(folds.oof_prediction_, [np.nan, np.nan, 1, 1, 3, 3])


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("cv", [2, GroupKFold(2)])
def test_groups_and_weights_follow_their_rows(cv, routing):
    with sklearn.config_context(enable_metadata_routing=routing):
        model = DummyRegressor()
        if routing:
            model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        folds = FoldEnsemble(model, cv=cv, scoring="neg_mean_absolute_error")
        folds.fit(X6, Y6, groups=[0, 1] * 3, sample_weight=np.array([1, 1, 0, 0, 0, 1]))
    assert folds.oof_prediction_.tolist() == [6, 0] * 3
    assert sorted(folds.fold_scores_) == [-6, -6]


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline])
def test_groups_also_reach_the_inner_split(orders, quick, routing, wrap):
    model = wrap(TanhEmbedMLPRegressor(cv=GroupKFold(2), **quick))  # It fails without groups.
    with sklearn.config_context(enable_metadata_routing=routing):
        folds = FoldEnsemble(model, cv=GroupKFold(2)).fit(*orders, groups=np.arange(400) // 10)
    assert np.isfinite(folds.oof_prediction_).all()


def test_a_class_that_a_fold_lacks_gets_no_probability():
    folds = FoldEnsemble(DummyClassifier(), cv=KFold(2)).fit(X6, list("aabbbc"))
    np.testing.assert_allclose(
        folds.oof_prediction_[[0, 5]], [[0, 2 / 3, 1 / 3], [2 / 3, 1 / 3, 0]]
    )
    assert folds.predict([[0]]).tolist() == ["b"]


@pytest.mark.parametrize("scoring", ["neg_log_loss", lambda model, X, y: np.nan])
def test_a_fold_that_cannot_be_scored_is_refused(scoring):
    folds = FoldEnsemble(DummyClassifier(), cv=KFold(2), scoring=scoring)
    with pytest.raises(ValueError, match="(?s)A fold cannot be scored.*another scoring"):
        folds.fit(X6, list("abcabb"))


@pytest.mark.usefixtures("compiled")
def test_out_of_fold_predictions_of_pure_noise_score_at_chance():
    rng = np.random.default_rng(0)
    X = (
        pd.DataFrame(rng.normal(size=(900, 4)))
        .assign(shop=rng.integers(150, size=900))
        .rename(columns=str)
    )
    y = rng.integers(2, size=900)
    model = TanhEmbedMLPClassifier(categorical_features=["shop"], cv=None, n_members=1)
    model.set_params(max_epochs=20, dropout=0, random_state=0)
    folds = FoldEnsemble(model, cv=RepeatedKFold(n_splits=3, n_repeats=1, random_state=0))
    folds = pickle.loads(pickle.dumps(folds.fit(X, y)))
    assert roc_auc_score(y, folds.oof_prediction_[:, 1]) == pytest.approx(0.5, abs=0.06)
    assert roc_auc_score(y, folds.predict_proba(X)[:, 1]) > 0.65


def test_catboost(orders):
    X, y = orders
    model = CatBoostClassifier(
        iterations=30, cat_features=("city",), verbose=0, allow_writing_files=False
    )
    folds = FoldEnsemble(model, cv=2).fit(X, np.where(y > 3, "dear", "cheap"))
    assert roc_auc_score(y > 3, folds.oof_prediction_[:, 1]) > 0.95
    assert set(folds.predict(X)) == {"dear", "cheap"}


@pytest.mark.parametrize("model", [DecisionTreeClassifier(), RidgeClassifier()])
def test_multilabel_and_classifiers_without_probabilities(model):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (4, 1))
    for y in (X, X[:, 0]):
        np.testing.assert_array_equal(FoldEnsemble(model, cv=2).fit(X, y).predict(X), y)


@pytest.mark.filterwarnings("ignore:invalid value encountered in cast")
@parametrize_with_checks([FoldEnsemble(Ridge(), cv=2), FoldEnsemble(LogisticRegression(), cv=2)])
def test_scikit_learn_check(estimator, check):
    check(estimator)
