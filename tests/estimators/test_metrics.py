"""Training for a metric: the squared log error everywhere, and the ensemble's losses."""

import io
import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from sklearn import metrics
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.model_selection import StratifiedKFold

import sktabembed
from sktabembed import TabEmbedEnsembleClassifier, TabEmbedEnsembleRegressor, TanhEmbedMLPRegressor

LOG = {"loss": "squared_log_error"}


def draw(n, seed=0):
    """Rows whose log(1 + y) is 4 + 2 a, with normal noise of 0.5."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"a": rng.uniform(-1, 1, n), "b": rng.normal(size=n)})
    return X, np.expm1(4 + 2 * X["a"].to_numpy() + rng.normal(0, 0.5, n))


X, y = draw(600)


def served(model, rows):
    model.to_onnx(file := io.BytesIO())
    feed = {name: rows[name].to_numpy() for name in rows}
    return onnxruntime.InferenceSession(file.getvalue()).run(None, feed)[0]


def test_the_squared_log_error_is_a_fit_on_the_logarithm_in_the_targets_units(quick):
    quick |= {"max_epochs": 10}
    model = TanhEmbedMLPRegressor(**LOG, **quick).fit(X, y)
    plain, (new, truth) = TanhEmbedMLPRegressor(**quick).fit(X, np.log1p(y)), draw(1000, 1)
    predicted, bounds = model.predict(new), model.predict_interval(new)
    np.testing.assert_allclose(predicted, np.expm1(plain.predict(new)), rtol=1e-6)
    np.testing.assert_allclose(bounds, np.expm1(plain.predict_interval(new)), rtol=1e-6)
    assert np.mean((bounds[:, 0] < truth) & (truth < bounds[:, 1])) == pytest.approx(0.9, abs=0.06)

    with pytest.raises(ValueError, match="takes no offset"):
        model.predict(new, offset=1)
    explained = model.explain(new[:20])
    total = explained.base_values + explained["values"].sum(axis=1)
    np.testing.assert_allclose(total, predicted[:20], rtol=1e-4)
    model.save(file := io.BytesIO())
    for twin in (sktabembed.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict(new), predicted)
    np.testing.assert_allclose(served(model, new), predicted, rtol=1e-4)


def test_a_splitter_and_a_scorer_get_the_target_as_it_was_passed(quick):
    counts, seen = np.log(y).round().clip(3, 5), set()

    def scorer(estimator, X, y):
        seen.update(y)
        return -metrics.mean_absolute_error(y, estimator.predict(X))

    TanhEmbedMLPRegressor(cv=StratifiedKFold(2), scoring=scorer, **LOG, **quick).fit(X, counts)
    assert seen == {3, 4, 5}


def test_chunks_and_streams_are_standardised_on_the_logarithm(quick, monkeypatch):
    monkeypatch.setattr("sktabembed._data.streaming.SAMPLE_ROWS", 200)
    streamed = TanhEmbedMLPRegressor(**LOG, **quick).fit(ds.dataset(pa.table(X.assign(y=y))), "y")
    transform, logs = streamed._fitted.target_transform, np.log1p(y)
    assert [*transform.center, *transform.scale] == pytest.approx([logs.mean(), logs.std()])
    model = TanhEmbedMLPRegressor(**LOG, **quick)
    for _ in range(15):
        model.partial_fit(X, y)
    assert metrics.root_mean_squared_log_error(y, model.predict(X)) < 0.6
    with pytest.raises(ValueError, match="loss has been changed"):
        model.set_params(loss="squared_error").partial_fit(X, y)


@pytest.mark.parametrize("kind", [TanhEmbedMLPRegressor, TabEmbedEnsembleRegressor])
def test_a_target_without_a_logarithm_is_refused(kind):
    with pytest.raises(ValueError, match="y must be above -1, and it has the value -1"):
        kind(**LOG).fit(X, np.r_[-1, y[1:]])
    with pytest.raises(ValueError, match="y_val must be above -1"):
        kind(**LOG).fit(X, y, X_val=X, y_val=-y)


def test_what_a_loss_cannot_take_is_refused():
    with pytest.raises(ValueError, match="takes no offset"):
        TanhEmbedMLPRegressor(**LOG).fit(X, y, offset=np.ones(600))
    for loss in ("quantile", lambda a, b: a - b):
        with pytest.raises(ValueError, match="In an ensemble, unlike TanhEmbedMLP"):
            TabEmbedEnsembleRegressor(loss=loss).fit(X, y)
    with pytest.raises(ValueError, match="log_loss"):
        TabEmbedEnsembleClassifier(loss="hinge").fit(X, y > 50)


@pytest.mark.parametrize(
    ("loss", "metric"),
    [
        ("squared_log_error", metrics.root_mean_squared_log_error),
        ("absolute_error", metrics.mean_absolute_error),
        ("huber", metrics.mean_absolute_error),
        ("poisson", metrics.mean_poisson_deviance),
        ("gamma", metrics.mean_gamma_deviance),
        ("tweedie", lambda y, p: metrics.mean_tweedie_deviance(y, p, power=1.5)),
    ],
)
def test_an_ensemble_is_scored_by_its_loss(loss, metric, trio):
    model = TabEmbedEnsembleRegressor(loss=loss, cv=2, random_state=0).fit(X, y)
    assert model.oof_score_ == pytest.approx(-metric(y, model.oof_prediction_), rel=1e-4)
    board = model.leaderboard_.set_index("name")
    assert set(board["status"]) == {"fitted"}
    assert ("extra_trees" in board.index) == (loss not in ("absolute_error", "huber"))
    assert metric(y, model.candidate_oof_["boosting"]) < 0.8 * metric(y, np.full(600, y.mean()))


@pytest.mark.parametrize(
    ("loss", "best"),
    [
        ("squared_log_error", lambda y: np.expm1(np.log1p(y).mean())),
        ("absolute_error", np.median),
        ("poisson", np.mean),
    ],
)
def test_boosting_predicts_what_the_loss_asks_for_also_in_a_graph(loss, best):
    noise = X[["b"]]
    model = TabEmbedEnsembleRegressor(estimators=["boosting"], loss=loss, cv=2, random_state=0)
    predicted = model.fit(noise, y).predict(noise)
    assert predicted.mean() == pytest.approx(best(y), rel=0.1)
    np.testing.assert_allclose(served(model, noise), predicted, rtol=1e-5)


def test_boosting_for_the_absolute_error_stays_monotone():
    options = {"loss": "absolute_error", "monotonic_cst": {"a": 1}, "cv": 2, "random_state": 0}
    model = TabEmbedEnsembleRegressor(estimators=["boosting"], **options).fit(X, y)
    line = model.predict(pd.DataFrame({"a": np.linspace(-1, 1, 300), "b": 0.0}))
    assert np.diff(line).min() >= 0
    assert line[-1] > 2 * line[0]


@pytest.mark.parametrize(
    ("loss", "best"), [("squared_error", np.mean), ("absolute_error", np.median)]
)
def test_the_blend_is_chosen_for_the_loss(loss, best):
    rows, target = draw(4000)
    ends = [(str(c), DummyRegressor(strategy="constant", constant=c)) for c in (0, 200)]
    model = TabEmbedEnsembleRegressor(estimators=ends, loss=loss, cv=2, random_state=0)
    assert model.fit(rows, target).predict(rows[:1])[0] == pytest.approx(best(target), rel=0.08)


def test_your_own_estimator_is_fitted_on_the_logarithm():
    model = TabEmbedEnsembleRegressor(estimators=[("mean", DummyRegressor())], cv=None, **LOG)
    assert model.fit(X[:2], [0, 99]).predict(X[:1]) == pytest.approx(9)


@pytest.mark.parametrize(
    "name", ["boosting", "extra_trees", "tanh_mlp", ("prior", DummyClassifier())]
)
def test_every_kind_of_candidate_follows_class_weight(name, brief):
    model = TabEmbedEnsembleClassifier(estimators=[name], cv=2, random_state=0)
    noise, labels = X[["b"]].round(), np.arange(600) % 10 == 0
    model.set_params(class_weight="balanced").fit(noise, labels)
    assert model.predict_proba(noise)[:, 1].mean() == pytest.approx(0.5, abs=0.08)
