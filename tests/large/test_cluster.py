"""A real cluster on loopback, whose worker is another process."""

import os

import dask
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from distributed import Client, LocalCluster
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.model_selection import GridSearchCV, cross_validate

from sktabembed import TabEmbedEnsembleRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed.model_selection import FoldEnsemble

FEATURES = ["distance", "wait", "zone", "start"]


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "localhost:0", "threads_per_worker": 2}
    # Dask's profiler, and its handing back of memory at every chance, slow the workers down.
    plain = {"worker.profile.enabled": False, "nanny.pre-spawn-environ": {}}
    with (
        dask.config.set({f"distributed.{key}": value for key, value in plain.items()}),
        LocalCluster(n_workers=1, **options) as cluster,
        Client(cluster, set_as_default=False) as c,
    ):
        yield c


def test_searches_and_folds_give_the_local_results(client, orders):
    X, y = orders  # Without quick, whose choice of step would not reach the workers.
    model = TanhEmbedMLPRegressor(precision="float32", max_epochs=2, n_members=2, random_state=0)
    model.set_params(cv=None, input_scale=False)  # Each helping tree would be a task of its own.

    def results():
        scoring = {"r2": "r2", "process": lambda *_: os.getpid()}
        folds = cross_validate(model, X, y, cv=3, scoring=scoring, n_jobs=-1)
        search = GridSearchCV(model, {"dropout": [0, 0.2]}, cv=2, n_jobs=-1).fit(X, y)
        ensemble = FoldEnsemble(model, cv=3, n_jobs=-1).fit(X, y)
        scores = search.cv_results_["mean_test_score"]
        return set(folds["test_process"]), np.r_[folds["test_r2"], scores, ensemble.predict(X)]

    with joblib.parallel_config(backend="sequential"):
        _, local = results()
    with client.as_current(), joblib.parallel_config(backend="dask"):
        processes, remote = results()
    assert processes <= set(client.run(os.getpid).values())
    np.testing.assert_array_equal(remote, local)


def test_an_ensembles_candidates_are_fitted_on_the_workers(client, orders, only):
    class Signed(DummyRegressor):
        def fit(self, X, y):
            self.process_ = os.getpid()
            return super().fit(X, y)

    only("medium_components", "extra_trees")
    client.run(lambda: setattr(torch.cpu, "get_capabilities", dict))  # float32, as here.
    X, y = orders
    local = TabEmbedEnsembleRegressor(cv=2, random_state=0).fit(X, y)
    with client.as_current(), joblib.parallel_config(backend="dask"):
        remote = clone(local).set_params(n_jobs=-1).fit(X, y)
        own = clone(remote).set_params(estimators=[("signed", Signed())]).fit(X, y)
        lazy = remote.predict(dd.from_pandas(X, npartitions=2)).compute()
    np.testing.assert_allclose(lazy, local.predict(X), rtol=1e-6)
    signed = own._fitted.predictors["signed"].estimators[0]
    assert signed.process_ in client.run(os.getpid).values()


def test_predictions_stay_lazy_and_are_made_on_the_workers(client, trips, quick, monkeypatch):
    X = trips[FEATURES]
    model = TanhEmbedMLPClassifier(**quick).fit(X, trips["band"])
    methods = model.predict, model.predict_proba, model.transform
    frame = dd.from_pandas(trips, npartitions=4, sort=False)
    frame = frame[frame["fare"] > 12]  # Its first partition is empty.
    expected = [method(X[trips["fare"] > 12]) for method in methods]
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too soon")):
        lazy = [method(frame) for method in methods]
    model.fit(X, trips["band"].to_numpy()[::-1])
    monkeypatch.setattr(
        "sktabembed._model.model.Model.predict_standardized", None
    )  # Only in this process.
    labels, probabilities, hidden = client.compute(lazy, sync=True)
    assert labels.index.equals(trips.index[trips["fare"] > 12])
    assert labels.tolist() == expected[0].tolist()
    assert list(probabilities) == ["low", "middle", "top"]
    np.testing.assert_allclose(probabilities, expected[1], atol=1e-5)
    np.testing.assert_allclose(hidden, expected[2], atol=1e-4)


def test_a_frame_on_the_cluster_is_fitted_and_scored(client, trips, quick):
    with dask.config.set(scheduler=client):
        frame = dd.from_pandas(trips.drop(columns="band"), npartitions=3).persist()
        model = TanhEmbedMLPRegressor(**quick).fit(frame, "fare")
        assert model.score(frame, "fare") > 0.8
        both = frame.assign(guess=model.predict(frame)).compute()
    np.testing.assert_allclose(both["guess"], model.predict(both[FEATURES]), atol=1e-4)


def test_lazy_results_have_a_column_for_each_output(orders, quick):
    X, y = orders
    model = TanhEmbedMLPRegressor(loss="quantile", quantile=[0.1, 0.9], **quick)
    model.set_output(transform="pandas").fit(X, np.c_[y, -y])
    frame = dd.from_pandas(X, npartitions=2)
    expected = model.predict(X).reshape(400, 4)
    np.testing.assert_allclose(model.predict(frame).compute(), expected, atol=1e-4)
    pd.testing.assert_frame_equal(model.transform(frame).compute(), model.transform(X), atol=1e-4)
    with pytest.raises(ValueError, match=r"lacks the columns \['city'\]"):
        model.predict(frame.drop(columns="city"))
