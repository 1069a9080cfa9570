"""``decision_threshold``: how it is tuned, and what keeps it."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer

import sktabembed
from sktabembed import TabEmbedClassifier, TabEmbedEnsembleClassifier, TanhEmbedMLPClassifier
from sktabembed._fitting.finishing.threshold import best_threshold
from sktabembed._model.model import Model
from sktabembed.model_selection import FoldEnsemble


def draw(n, seed):
    """Rows of which about 12% are "yes", with their true probabilities."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"risk": rng.normal(size=n), "noise": rng.normal(size=n)})
    chances = expit(1.5 * X["risk"].to_numpy() - 2.6)
    return X, np.where(rng.random(n) < chances, "yes", "no"), chances


X, y, _ = draw(600, 0)


def cost(y, predicted, sample_weight=None):
    """A miss costs 4 and a false alarm 1, so an alarm pays from a probability of 1 / 5."""
    return np.average(np.where(y == "yes", 4, 1) * (y != predicted), weights=sample_weight)


COST = make_scorer(cost, greater_is_better=False)


def logistic(setting, **options):
    own = [("line", LogisticRegression())]
    return TabEmbedEnsembleClassifier(
        estimators=own, decision_threshold=setting, random_state=0, **options
    )


def test_a_flat_top_gives_its_middle_in_logits():
    # Any threshold between the odds 1/9 and 1 is perfect, and their geometric mean is 1/3.
    probabilities, truth = np.repeat([0.1, 0.5], 10), np.arange(20) >= 10
    found = best_threshold(probabilities, truth, lambda said: np.mean(said == truth))
    assert found == pytest.approx(0.25, abs=1e-3)


def test_a_score_that_no_threshold_changes_gives_a_half():
    assert best_threshold(np.array([0.1, 0.2]), np.array([False, True]), lambda _: 1.0) == 0.5


def test_thresholds_that_cannot_be_scored_are_avoided():
    probabilities, truth = np.repeat([0.1, 0.5], 10), np.arange(20) >= 10

    def precision(said):
        return truth[said].mean() if said.any() else np.nan

    assert 0.1 < best_threshold(probabilities, truth, precision) < 0.5
    with pytest.raises(ValueError, match="not finite at any threshold"):
        best_threshold(probabilities, truth, lambda _: np.nan)


def test_the_threshold_varies_less_between_samples_than_the_best_raw_one():
    smooth, raw = [], []
    for seed in range(30):
        _, labels, chances = draw(500, seed)
        costs = np.where(labels == "yes", -4, 1)  # Of an alarm, against none.
        smooth.append(best_threshold(chances, costs < 0, lambda said, c=costs: -c[said].sum()))
        order = np.argsort(-chances)
        raw.append(chances[order][costs[order].cumsum().argmin()])
    assert np.mean(smooth) == pytest.approx(1 / 5, abs=0.02)
    assert np.std(smooth) < 0.8 * np.std(raw)


def test_a_cost_gives_the_threshold_at_which_an_alarm_pays():
    rows, labels, _ = draw(5000, 1)
    assert logistic(COST).fit(rows, labels).decision_threshold_ == pytest.approx(1 / 5, abs=0.04)


def test_a_holdout_and_its_weights_decide():
    rows, labels, _ = draw(5000, 1)
    holdout = {"X_val": rows, "y_val": labels, "sample_weight_val": np.where(labels == "no", 4, 1)}
    # These weights make both errors cost 4.
    assert logistic(COST).fit(X, y, **holdout).decision_threshold_ == pytest.approx(0.5, abs=0.1)


def test_sample_weights_reach_the_scorer_with_their_rows():
    ratios = []

    def scorer(estimator, X, y, sample_weight=None):
        ratios.append(np.ptp(sample_weight / (1 + X["noise"] ** 2)))
        return -cost(y, estimator.predict(X), sample_weight)

    logistic(scorer).fit(X, y, 1 + X["noise"] ** 2)
    assert len(ratios) > 20
    assert max(ratios) < 1e-9


def test_tuning_for_f1_raises_it_on_new_rows(quick):
    options = quick | {"max_epochs": 15, "decision_threshold": "f1"}
    model, (new, truth, _) = TanhEmbedMLPClassifier(**options).fit(X, y), draw(4000, 2)
    untuned = f1_score(truth == "yes", model.predict_proba(new)[:, 1] > 0.5)
    assert f1_score(truth == "yes", model.predict(new) == "yes") > untuned + 0.05


def test_a_named_scorer_takes_the_label_one_as_positive():
    # Recall is best if every row gets the positive label.
    for first, second in [(0, 1), (1, 2)]:
        model = logistic("recall").fit(X, np.where(y == "yes", second, first))
        assert set(model.predict(X)) == {1}


@pytest.mark.parametrize(
    ("setting", "fitted", "expected"),
    [(None, 0.5, "no no no yes"), (0.5, 0.5, "no no yes yes"), (0.25, 0.25, "no yes yes yes")],
)
def test_the_second_class_starts_at_the_threshold(setting, fitted, expected, monkeypatch):
    model = logistic(setting).fit(X, y)
    monkeypatch.setattr(Model, "predict_standardized", lambda *_: np.c_[[0.2, 0.25, 0.5, 0.75]])
    assert (model.decision_threshold_, " ".join(model.predict(X[:4]))) == (fitted, expected)


@pytest.fixture
def tuned(quick):
    options = quick | {"max_epochs": 15, "embedding": "none", "decision_threshold": COST}
    model = TabEmbedClassifier(**options).fit(X, y)
    chances = model.predict_proba(X)[:, 1]
    expected = np.where(chances >= model.decision_threshold_, "yes", "no")
    assert (expected != np.where(chances > 0.5, "yes", "no")).sum() > 20
    return model, expected


def test_a_file_a_pickle_dask_and_score_keep_a_threshold_tuned_for_a_cost(tuned):
    model, expected = tuned
    model.save(file := io.BytesIO())
    loaded = sktabembed.load(io.BytesIO(file.getvalue()))
    assert loaded.decision_threshold == loaded.decision_threshold_ == model.decision_threshold_
    for own in (model, loaded, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(own.predict(X), expected)
    lazy = model.predict(dd.from_pandas(X, npartitions=2))
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), expected)
    assert model.score(X, y) == np.mean(expected == y)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
def test_a_graph_gives_the_same_labels(tuned):
    onnxruntime, (model, expected) = pytest.importorskip("onnxruntime"), tuned
    model.to_onnx(file := io.BytesIO())
    feed = {name: X[name].to_numpy() for name in X}
    labels, _ = onnxruntime.InferenceSession(file.getvalue()).run(None, feed)
    np.testing.assert_array_equal(labels, expected)


@pytest.mark.parametrize("setting", [0.4, None])
def test_a_new_number_takes_effect_at_once_everywhere(tuned, setting):
    onnxruntime, (model, before) = pytest.importorskip("onnxruntime"), tuned
    model.decision_threshold = setting
    expected = np.where(model.predict_proba(X)[:, 1] >= (setting or 0.5), "yes", "no")
    assert (expected != before).any()
    model.save(file := io.BytesIO())
    loaded = sktabembed.load(io.BytesIO(file.getvalue()))
    for one in (model, loaded, pickle.loads(pickle.dumps(model))):
        assert one.decision_threshold_ == (setting or 0.5)
        np.testing.assert_array_equal(one.predict(X), expected)
    model.to_onnx(file := io.BytesIO())
    feed = {name: X[name].to_numpy() for name in X}
    labels, _ = onnxruntime.InferenceSession(file.getvalue()).run(None, feed)
    np.testing.assert_array_equal(labels, expected)
    with pytest.raises(ValueError, match="a number from 0 to 1"):
        model.set_params(decision_threshold=90).predict(X)


def test_a_model_stored_with_a_threshold_that_it_did_not_use_keeps_its_predictions(tuned):
    model, expected = tuned
    state = model.set_params(decision_threshold=0.9).__getstate__()
    state["_model"]["format"] = 3
    (old := TabEmbedClassifier()).__setstate__(state)
    assert old.decision_threshold == old.decision_threshold_ < 0.5
    np.testing.assert_array_equal(old.predict(X), expected)


def test_partial_fit_takes_a_number_and_keeps_a_tuned_threshold(tuned, quick):
    model, before = tuned[0], tuned[0].decision_threshold_
    assert model.partial_fit(X, y).decision_threshold_ == before
    model = TanhEmbedMLPClassifier(decision_threshold="f1", **quick)
    with pytest.raises(ValueError, match="partial_fit holds out no rows"):
        model.partial_fit(X, y, ["no", "yes"])
    with pytest.raises(ValueError, match="y has 3 classes with no order"):
        model.set_params(decision_threshold=0).partial_fit(X, y, ["maybe", "no", "yes"])
    assert set(model.partial_fit(X, y, ["no", "yes"]).predict(X)) == {"yes"}


def test_a_backtest_and_a_fallback_leave_the_tuning_to_the_main_fit(quick):
    shops = np.arange(600) % 12
    rows = X.assign(shop=np.array(list("abcdefghijkl"))[shops], day=np.arange(600))
    labels, seen = (shops < 3) ^ (X["noise"] > 1.5), set()

    def scorer(estimator, X, y):
        seen.add((X["day"].min(), len(X)))
        return np.mean(estimator.predict(X) == y)

    options = quick | {"max_epochs": 8, "time_feature": "day", "decision_threshold": scorer}
    model = TanhEmbedMLPClassifier(**options).fit(rows, labels)
    assert model._fitted.fallback.model.threshold is None
    # The first is a rehearsal on a few rows. With the time declared, the latest fifth decides.
    assert seen == {(0, 80), (480, 120)}


def test_three_classes_have_no_threshold():
    assert logistic(None).fit(X, np.arange(600) % 3).decision_threshold_ is None


@pytest.mark.parametrize("kind", [TanhEmbedMLPClassifier, TabEmbedEnsembleClassifier])
@pytest.mark.parametrize(
    ("setting", "changes", "message"),
    [
        (1.5, {}, "decision_threshold must be a number from 0 to 1"),
        (True, {}, "decision_threshold must be a number from 0 to 1"),
        (np.nan, {}, "decision_threshold must be a number from 0 to 1"),
        ("acuracy", {}, "Did you mean 'accuracy'"),
        (f1_score, {}, "make_scorer"),
        ("roc_auc", {}, "reads probabilities"),
        ("neg_log_loss", {}, "reads probabilities"),
        (lambda model, X, y: model.predict_proba(X).sum(), {}, "reads probabilities"),
        (make_scorer(f1_score), {}, "cannot score the rows"),
        (lambda model, X, y: 0, {"sample_weight": np.ones(600)}, "must take them"),
        (0.3, {"y": np.arange(600) % 3}, "2 rising cut points from 0 to 2"),
        ([1.5, 0.5], {"y": np.arange(600) % 3}, "2 rising cut points from 0 to 2"),
        ("accuracy", {"y": np.resize(["a", "b", "c"], 600)}, "3 classes with no order"),
        ("accuracy", {"y": pd.Categorical(["a", "b", "c"] * 200)}, "ordered=True"),
        ("f1", {"y": np.eye(2)[np.arange(600) % 2]}, "y has 2 columns of labels"),
        ("f1", {"y": np.where(y == "yes", "fraud", "ok")}, "pos_label='fraud'"),
        ("f1", {"cv": None}, "this fit has none"),
        ("f1", {"X_val": X[y == "no"], "y_val": y[y == "no"]}, "only one class"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*one class")
def test_a_threshold_that_cannot_work_is_refused_before_training(
    kind, setting, changes, message, monkeypatch
):
    monkeypatch.delattr("sktabembed._fitting.fit.prepare")
    arguments = {"X": X, "y": y} | changes
    with pytest.raises(ValueError, match=message):
        kind(decision_threshold=setting, cv=arguments.pop("cv", "auto")).fit(**arguments)


def test_a_scorer_that_names_the_first_class_finds_the_same_rows():
    named = logistic(make_scorer(f1_score, pos_label="fraud"))
    found = named.fit(X, np.where(y == "yes", "fraud", "ok")).predict(X) == "fraud"
    assert np.mean(found == (logistic("f1").fit(X, y).predict(X) == "yes")) > 0.98


def test_a_table_in_chunks_is_refused_before_training_too(monkeypatch):
    monkeypatch.delattr("sktabembed._fitting.fit.prepare")
    chunks = dd.from_pandas(X.assign(y=y), npartitions=2)
    with pytest.raises(ValueError, match="reads probabilities"):
        TanhEmbedMLPClassifier(decision_threshold="roc_auc").fit(chunks, "y")


def test_a_table_in_chunks_is_tuned_as_it_is_in_memory(quick):
    model = TanhEmbedMLPClassifier(decision_threshold="balanced_accuracy", **quick)
    in_memory = model.set_params(max_epochs=15).fit(X, y).decision_threshold_
    model.fit(dd.from_pandas(X.assign(y=y), npartitions=2), "y")
    assert model.decision_threshold_ == pytest.approx(in_memory)
    assert in_memory < 0.3


def test_folds_are_held_to_their_threshold(orders, quick):
    X, y = orders[0], orders[1] > 6
    folds = FoldEnsemble(TanhEmbedMLPClassifier(decision_threshold=0.2, **quick), cv=2).fit(X, y)
    np.testing.assert_array_equal(folds.predict(X), folds.predict_proba(X)[:, 1] >= 0.2)
    assert (folds.predict(X) != (folds.predict_proba(X)[:, 1] >= 0.5)).any()
