import pickle

import numpy as np
import pytest
import torch
from sklearn.metrics import get_scorer
from sklearn.neighbors import NearestNeighbors

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._model.pack import Index


def test_the_search_matches_scikit_learn():
    keys, queries = torch.randn(2, 1, 50, 4, generator=torch.Generator().manual_seed(0))
    distances, index = Index(keys).nearest(queries, 3)
    expected, positions = NearestNeighbors(n_neighbors=3).fit(keys[0]).kneighbors(queries[0])
    np.testing.assert_array_equal(index[0], positions)
    np.testing.assert_allclose(distances[0], expected**2 - expected[:, :1] ** 2, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "scoring"),
    [(TanhEmbedMLPRegressor, "neg_mean_squared_error"), (TanhEmbedMLPClassifier, "neg_log_loss")],
)
def test_neighbours_help_where_new_rows_repeat_old_ones(quick, kind, scoring):
    rng = np.random.default_rng(0)
    rows = rng.integers(150, size=1200)
    X, y = rng.normal(size=(150, 4))[rows], rng.integers(3, size=150)[rows]
    plain, blended = (kind(n_neighbors=n, **quick).fit(X[:900], y[:900]) for n in (0, 8))
    restored = pickle.loads(pickle.dumps(blended))
    errors = [-get_scorer(scoring)(m, X[900:], y[900:]) for m in (plain, blended, restored)]
    assert errors[2] == errors[1] < errors[0] / 2
    assert plain.neighbor_weight_ == 0 < blended.neighbor_weight_


def test_a_held_out_row_is_not_its_own_neighbour(quick):
    rng = np.random.default_rng(0)
    model = TanhEmbedMLPRegressor(n_neighbors=2, **quick)
    assert model.fit(rng.normal(size=(2000, 3)), rng.normal(size=2000)).neighbor_weight_ < 0.16


def test_no_more_rows_are_stored_than_the_bound(orders, quick, monkeypatch):
    monkeypatch.setattr("sktabembed._fitting.candidates.calibration.MAX_STORED", 200)
    model = TanhEmbedMLPRegressor(n_neighbors=4, **quick).fit(*orders)
    assert len(model._model.packs[0].neighbors.targets) == 200


@pytest.mark.parametrize("parameters", [{"cv": None}, {"loss": "absolute_error"}])
def test_neighbours_need_a_holdout_and_a_loss_of_the_mean(orders, parameters):
    with pytest.raises(ValueError, match="n_neighbors=0"):
        TanhEmbedMLPRegressor(n_neighbors=4, **parameters).fit(*orders)
