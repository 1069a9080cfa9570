"""The folded first layer against the network that it was folded from."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._model import folded
from sktabembed._nn.inputs import Batch
from sktabembed.embeddings import TanhEmbedding

pytestmark = pytest.mark.filterwarnings("ignore:Column .* (runs from|has levels)")
QUICK = {"max_epochs": 1, "random_state": 0, "device": "cpu"}


def make_rows(n_rows, spread=1, levels="abc"):
    rng = np.random.default_rng(n_rows)
    X = pd.DataFrame(spread * rng.normal(size=(n_rows, 3)), columns=["u", "v", "w"])
    X.loc[::7, "w"] = np.nan
    return X.assign(
        flag=rng.integers(2, size=n_rows),
        kind=rng.choice(list(levels), n_rows),
        shop=rng.choice(list("pqrst"), n_rows),
    )


X = make_rows(120)
Y = X["u"] + (X["kind"] == "a") + X["flag"]
# Some numbers lie beyond the outer knots, and one level is unknown.
NEW = make_rows(600, spread=2, levels="abcd")


def assert_as_unfolded(model, rows):
    for pack in model._model.packs:
        encoded, m = pack.encoder.transform(model._read(rows)), pack.network.n_members
        network = copy.deepcopy(pack.network).requires_grad_()
        outputs = network(Batch.for_all(m, map(torch.from_numpy, encoded)))[:, :, 0].detach()
        outputs = outputs / pack.temperature
        members = (outputs.softmax(2) if hasattr(model, "classes_") else outputs).numpy()
        mean = np.average(members, axis=0, weights=pack.member_weights)
        assert_allclose(pack.predict(encoded), mean, atol=1e-5)
        assert_allclose(pack.predict(encoded.take(np.array([5]))), mean[5:6], atol=1e-5)
        dealt = np.arange(len(rows) // m * m).reshape(m, -1)
        own = members[np.arange(m)[:, None], dealt]
        assert_allclose(pack.predict_by_member(encoded.take(dealt.ravel())), own, atol=1e-5)


def test_every_pack_of_the_default_is_folded_and_predicts_the_same():
    model = TanhEmbedMLPClassifier(**QUICK).fit(X, Y.round().clip(0, 2))
    assert any(pack.architecture.n_components for pack in model._model.packs)
    assert all(folded.fold(pack.network) for pack in model._model.packs)
    assert_as_unfolded(model, NEW)


@pytest.mark.parametrize("columns", [["u"], ["flag"], ["kind", "shop"], list(X)])
@pytest.mark.parametrize("options", [{}, {"skip": False, "sharing": "shared"}])
def test_any_parts_of_a_table_are_folded(columns, options):
    model = TabEmbedRegressor(embedding=TanhEmbedding(**options), n_members=2, **QUICK)
    assert folded.fold(model.fit(X[columns], Y)._model.packs[0].network)
    assert_as_unfolded(model, NEW[columns])


@pytest.fixture(scope="module")
def stored():
    return pickle.dumps(TanhEmbedMLPRegressor(n_members=3, **QUICK).fit(X, Y))


def test_a_network_too_large_to_fold_predicts_the_same(stored, monkeypatch):
    expected = pickle.loads(stored).predict(NEW)
    monkeypatch.setattr(folded, "MAX_VALUES", 100)
    model = pickle.loads(stored)
    assert folded.fold(model._model.packs[0].network) is None
    assert_allclose(model.predict(NEW), expected, atol=1e-5)


def test_the_modes_of_the_first_prediction_leave_no_trace(stored):
    model = pickle.loads(stored)
    with torch.autocast("cpu", torch.bfloat16), torch.inference_mode():
        model.predict(X)
    assert_array_equal(model.predict(X), pickle.loads(stored).predict(X))


def test_equal_rows_are_predicted_alike_in_every_batch_of_a_call(stored, monkeypatch):
    monkeypatch.setattr(folded, "BATCH_VALUES", 0)
    n_rows = 2 * folded.MIN_BATCH_ROWS + 1
    assert np.unique(pickle.loads(stored).predict(X.iloc[[3] * n_rows])).size == 1
