import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.metrics import (
    cohen_kappa_score,
    get_scorer,
    log_loss,
    make_scorer,
    mean_absolute_error,
)

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor


@pytest.fixture
def noisy():
    """Rows to fit and a holdout, on which a network soon overfits."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 6))
    y = X[:, 0] + rng.normal(size=500)
    return X[:200], y[:200], X[200:], y[200:]


def single(kind=TanhEmbedMLPRegressor, **parameters):
    return kind(
        **{"n_members": 1, "max_epochs": 30, "patience": None, "random_state": 0} | parameters
    )


def test_the_best_epoch_on_a_given_holdout_is_restored(noisy):
    X, y, X_val, y_val = noisy
    weights = np.arange(300.0)
    model = single().fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=weights)
    history = pd.DataFrame(model.history_).set_index("epoch")
    assert model.best_epochs_.tolist() == [history["valid_loss"].idxmin()]
    assert model.best_epochs_[0] < model.n_iter_ == 30
    error = np.average((model.predict(X_val) - y_val) ** 2, weights=weights) / y.var()
    assert error == pytest.approx(history["valid_loss"].min(), rel=0.01)


def test_a_classifiers_recorded_loss_is_that_of_its_probabilities(noisy):
    X, y, X_val, y_val = noisy
    model = single(TanhEmbedMLPClassifier).fit(X, y > 0, X_val=X_val, y_val=y_val > 0)
    best = min(row["valid_loss"] for row in model.history_)
    assert log_loss(y_val > 0, model.predict_proba(X_val)) == pytest.approx(best, rel=0.01)


def test_patience_counts_epochs_since_the_best(noisy):
    X, y, X_val, y_val = noisy
    model = single(patience=3).fit(X, y, X_val=X_val, y_val=y_val)
    assert (model.stop_reason_, model.n_iter_) == ("patience", model.best_epochs_[0] + 3)


@pytest.mark.usefixtures("compiled")
def test_the_default_stops_once_it_overfits(noisy):
    model = TanhEmbedMLPRegressor(max_epochs=100, random_state=0).fit(*noisy[:2])
    assert model.stop_reason_ == "patience"
    assert model.best_epochs_.max() <= model.n_iter_ < 70


def test_without_a_holdout_every_epoch_runs_and_the_last_is_kept(noisy):
    model = single(cv=None, patience=1, max_epochs=5).fit(*noisy[:2])
    assert (model.stop_reason_, model.best_epochs_.tolist()) == ("max_epochs", [5])
    assert list(model.history_[0]) == ["epoch", "train_loss", "learning_rate"]


def test_each_member_keeps_the_epoch_of_its_own_best_score(noisy):
    scores = iter([0, 0, 9, 1, 1, 2, 2, 9, 3, 3, 0])  # Two members in turn, and then the model.
    model = single(n_members=2, max_epochs=5, scoring=lambda *_: next(scores)).fit(*noisy[:2])
    assert model.best_epochs_.tolist() == [2, 4]
    assert [row["valid_score"] for row in model.history_] == [0, 5, 1.5, 5.5, 3]


def test_the_loss_decides_between_equal_scores(noisy):
    X, y, X_val, y_val = noisy
    models = (single(scoring=scoring, max_epochs=10) for scoring in (None, lambda *_: 1))
    by_loss, tied = (model.fit(X, y, X_val=X_val, y_val=y_val).best_epochs_ for model in models)
    assert tied == by_loss > 1


def test_the_scorer_changes_the_epoch_and_sees_the_users_units(noisy):
    X, y, X_val, y_val = noisy
    holdout = {"X_val": X_val, "y_val": 100 * y_val}
    by_loss = single().fit(X, 100 * y, **holdout)
    perverse = single(scoring=make_scorer(mean_absolute_error)).fit(X, 100 * y, **holdout)
    assert perverse.best_epochs_ != by_loss.best_epochs_
    worst = max(row["valid_score"] for row in perverse.history_)
    assert mean_absolute_error(100 * y_val, perverse.predict(X_val)) == pytest.approx(
        worst, rel=0.01
    )


@pytest.mark.parametrize(
    "scoring", ["roc_auc", make_scorer(cohen_kappa_score, labels=["hi", "lo"])]
)
def test_a_scorer_sees_the_users_labels(noisy, scoring):
    X, y, X_val, y_val = noisy
    y, y_val = (np.where(values > 0, "hi", "lo") for values in (y, y_val))
    model = single(TanhEmbedMLPClassifier, scoring=scoring, max_epochs=8, precision="float32")
    model.fit(X, y, X_val=X_val, y_val=y_val)
    expected = get_scorer(scoring)(model, X_val, y_val)
    assert max(row["valid_score"] for row in model.history_) == pytest.approx(expected, abs=1e-3)


def test_a_scorer_gets_the_held_out_rows_with_their_own_weights(orders):
    X, y = orders

    def scorer(estimator, rows, truth, sample_weight=None):
        assert sorted(rows.index) == [5, 7, 399]
        assert (truth.tolist(), estimator.predict(rows).shape) == (y[rows.index].tolist(), (3,))
        return sample_weight[1] / sample_weight[0]

    model = single(cv=[(np.arange(10, 300), [5, 399, 7])], scoring=scorer, max_epochs=1)
    assert model.fit(X, y, X.index + 1).history_[0]["valid_score"] == pytest.approx(400 / 6)


def test_a_scorer_of_the_wrong_task_is_named(noisy):
    with pytest.raises(ValueError, match="cannot score the held-out rows"):
        single(scoring="accuracy").fit(*noisy[:2])


def test_a_time_limit_shortens_the_schedule(noisy, monkeypatch):
    ticks = itertools.count()  # A clock that moves one second whenever it is read.
    monkeypatch.setattr("sktabembed._clock.time", SimpleNamespace(time=lambda: next(ticks)))
    model = single(max_epochs=10_000, time_limit=100, learning_rate=0.01).fit(*noisy[:2])
    rates = [row["learning_rate"] for row in model.history_]
    assert model.stop_reason_ == "time_limit"
    assert 90 <= next(ticks) <= 100
    assert max(rates) > 0.009
    assert rates[-1] < 1e-4


@pytest.mark.usefixtures("compiled")
def test_the_schedule_grows_while_it_pays_and_is_that_of_its_final_length(monkeypatch):
    monkeypatch.setattr("sktabembed._fitting.plan.plan.usual_epochs", lambda *_, **__: (20, 45))
    X = np.random.default_rng(0).uniform(size=(300, 2))
    clean, noise = np.sin(9 * X).prod(1), np.random.default_rng(1).normal(size=300)
    assert single(max_epochs="auto").fit(X, noise).max_epochs_ == 20
    grown, fixed = (single(max_epochs=epochs).fit(X, clean) for epochs in ("auto", 40))
    assert (grown.max_epochs_, grown.n_iter_, grown.stop_reason_) == (40, 40, "max_epochs")
    np.testing.assert_allclose(grown.predict(X), fixed.predict(X), atol=1e-4)


@pytest.mark.usefixtures("compiled")
def test_members_count_equally_where_holdouts_are_too_small_to_compare():
    model = TanhEmbedMLPClassifier(max_epochs=10, n_members=3, cv=2, random_state=0)
    assert model.fit(*load_wine(return_X_y=True)).member_weights_ == pytest.approx([1 / 3] * 3)


def test_a_generous_time_limit_changes_nothing(noisy):
    X, y = noisy[:2]
    free, limited = (single(max_epochs=3, time_limit=t).fit(X, y) for t in (None, 1e4))
    assert limited.stop_reason_ == "max_epochs"
    np.testing.assert_array_equal(limited.predict(X), free.predict(X))


def test_the_papers_plain_training_has_a_constant_rate(noisy):
    model = single(schedule="constant", ema_decay=None, learning_rate=1e-3, max_epochs=5)
    assert {row["learning_rate"] for row in model.fit(*noisy[:2]).history_} == {1e-3}
    assert model.score(*noisy[2:]) > 0.1


@pytest.mark.parametrize("learning_rate", [1e3, 1e20])
def test_divergence_is_reported(noisy, learning_rate):
    with pytest.raises(ValueError, match="diverged.*Lower learning_rate"):
        single(learning_rate=learning_rate, max_epochs=3).fit(*noisy[:2])
