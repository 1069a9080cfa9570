"""A stored model says nothing about one row."""

import io
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from scipy.stats import spearmanr

from sktabembed import TabEmbedEnsembleRegressor, TanhEmbedMLPRegressor
from sktabembed._storage.file import read_tree


def written(method):
    method(file := io.BytesIO())
    return file.getvalue()


def arrays_in(value):
    if isinstance(value, np.ndarray) and value.dtype.kind == "f":
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from arrays_in(item)


def stored_arrays(model):
    return list(arrays_in(read_tree(io.BytesIO(written(model.save)))["model"]))


def count_stored(values, arrays, rtol):
    pool = np.concatenate([array.ravel() for array in arrays])
    return np.isclose(values[:, None], pool, rtol=rtol, atol=0).any(axis=1).sum()


def test_a_level_or_a_word_is_readable_only_if_three_rows_have_it(quick):
    owners = ["zebulon"] + ["quimby"] * 2 + ["xanthe"] * 3 + ["bank", "state"] * 97
    notes = [f"the flat of {owner} has {n} rooms and a view" for n, owner in enumerate(owners)]
    X = pd.DataFrame({"owner": owners, "padded": [f" {o}" for o in owners], "note": notes})
    model = TanhEmbedMLPRegressor(**quick).fit(X, X["owner"] == "bank")
    for content in (written(model.save), pickle.dumps(model), written(model.to_onnx)):
        assert [name in content for name in (b"zebul", b"quimb", b"xanthe")] == [False, False, True]


def test_a_stream_counts_a_levels_rows_in_all_its_chunks(quick, monkeypatch):
    monkeypatch.setattr("sktabembed._data.streaming.SAMPLE_ROWS", 400)
    shops = [f"shop {n}" for n in range(300)] * 3 + ["quimby"] * 2 + ["main"] * 600
    table = pa.table({"shop": shops, "y": np.arange(len(shops)) % 7})
    model = TanhEmbedMLPRegressor(text_features=None, **quick).fit(ds.dataset(table), "y")
    assert set(model._model.encoder.columns[0].levels) == set(shops) - {"quimby"}


def test_no_exact_value_is_stored_but_the_ends_and_the_median(quick):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"assets": rng.lognormal(9, 3, 900)})
    X["debt"] = X["assets"] * rng.uniform(0.5, 1, 900)
    model = TanhEmbedMLPRegressor(**quick).fit(X, X["debt"] / X["assets"])
    assert model.derived_features_
    for name in X:
        assert count_stored(X[name].to_numpy(), stored_arrays(model), 1e-10) <= 3


def test_a_combination_of_one_row_has_no_mean(quick):
    rng = np.random.default_rng(0)
    codes = np.r_[rng.integers(40, size=1500), 1000 + np.arange(100)]
    y = rng.normal(size=1100)[codes] + rng.normal(0, 0.1, 1600)
    model = TanhEmbedMLPRegressor(**quick).fit(np.c_[codes], y)
    (step,) = model._model.encoder.steps
    assert step.keys.tolist() == list(range(40))


@pytest.mark.usefixtures("brief", "compiled")
def test_the_default_ensemble_holds_no_rows_and_no_leaf_of_one_row(monkeypatch):
    monkeypatch.setattr("sktabembed._fitting.scores.RIDGE", 1e6)
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(131, 3)), rng.normal(size=131)
    model = TabEmbedEnsembleRegressor(cv=2, random_state=0).fit(X, y)
    assert "neighbors" not in model.leaderboard_["name"].tolist()
    for table in (a.reshape(131, -1) for a in stored_arrays(model) if len(np.atleast_1d(a)) == 131):
        for column in table.T[np.ptp(table, axis=0) > 0]:
            assert max(abs(spearmanr(column, own)[0]) for own in (*X.T, y)) < 0.9
    forests = model._model.predictors["extra_trees"].forests
    leaves = [forest.values * len(forest.roots) for forest in forests]
    assert count_stored((y - y.mean()) / y.std(), leaves, 1e-6) == 0


@pytest.mark.usefixtures("brief", "compiled")
def test_neighbours_are_fitted_when_they_are_named(orders):
    model = TabEmbedEnsembleRegressor(estimators=["neighbors", "boosting"], cv=2).fit(*orders)
    assert set(model.leaderboard_["name"]) == {"neighbors", "boosting"}
