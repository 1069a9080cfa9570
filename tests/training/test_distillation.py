"""A distilled pack learns from made-up rows, which trees label."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor, load
from sktabembed._features.encoder import Encoded
from sktabembed._features.views import Views
from sktabembed._fitting.candidates import row_sources
from sktabembed._fitting.candidates.row_sources import with_made_up_rows
from sktabembed._fitting.plan.portfolio import RECIPES
from sktabembed._training.batches import DeviceRows, Shuffled


@pytest.fixture
def calls(monkeypatch, use_mix, compiled):
    """The mix is one plain and one distilled pack. Record the rows before and after making up."""
    recipes, found = [RECIPES["narrow"], RECIPES["distilled"]], []

    def spy(rows, splits, seed):
        copies = [replace(split, train=split.train.copy()) for split in splits]
        longer, places = with_made_up_rows(rows, splits, seed)
        found.append((rows, copies, seed, longer, [own.copy() for own in places]))
        return longer, places

    use_mix(recipes)
    monkeypatch.setattr(row_sources, "with_made_up_rows", spy)
    return found


def test_made_up_rows_are_labelled_by_the_rule_of_the_real_ones(calls):
    X = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    TanhEmbedMLPClassifier(random_state=0, max_epochs=20, derived_features=None).fit(
        X, (X[:, 0] > 0) + 2 * (X[:, 1] > 0)
    )
    ((rows, _, _, longer, places),) = calls
    made_up, lowest = longer.encoded.numbers[places[0]], rows.encoded.numbers
    cuts = [lowest[X[:, j] > 0, j].min() for j in (0, 1)]
    expected = (made_up[:, 0] >= cuts[0]) + 2 * (made_up[:, 1] >= cuts[1])
    assert np.mean(longer.target[places[0], 0] == expected) > 0.85  # Chance gives a quarter.
    assert len(np.unique(made_up, axis=0)) > 5 * len(X)


def test_a_members_made_up_rows_know_nothing_of_its_holdout(calls, orders):
    TanhEmbedMLPRegressor(max_epochs=20, derived_features=None).fit(*orders)
    ((rows, splits, seed, longer, places),) = calls
    target = rows.target.copy()
    target[splits[0].held] += 100
    changed, _ = with_made_up_rows(replace(rows, target=target), splits, seed)
    np.testing.assert_array_equal(changed.target[places[0]], longer.target[places[0]])
    assert changed.target[places[1]].max() > 50


def test_a_distilled_pack_predicts_well_alone_and_is_stored(calls, orders, tmp_path):
    X, y = orders
    model = TanhEmbedMLPRegressor(random_state=0).fit(X[:300], y[:300])
    model._model.weights = np.array([0.0, 1.0])
    assert model.score(X[300:], y[300:]) > 0.97
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.parametrize(
    ("parameters", "n_rows", "count"),
    [
        ({}, 400, 2),
        ({"loss": "poisson"}, 400, 2),
        ({}, 150, 0),
        ({"max_epochs": 5}, 400, 0),
        ({"time_limit": 30}, 400, 0),
        ({"loss": "absolute_error"}, 400, 0),
        ({"monotonic_cst": {"weight": 1}}, 400, 0),
    ],
)
def test_the_pack_is_left_out_where_trees_cannot_teach(calls, orders, parameters, n_rows, count):
    X, y = (part[:n_rows] for part in orders)
    model = TanhEmbedMLPRegressor(**{"max_epochs": 20} | parameters).fit(X, y + 3)
    assert len(calls[0][1]) == count
    assert model.n_members_ == 2 + count


@given(st.integers(1, 4), st.integers(0, 3), st.integers(0, 3), st.integers(0, 99))
def test_each_cell_comes_from_one_of_two_rows_and_a_number_keeps_its_skip(
    k, n_flags, n_codes, seed
):
    own, others = (
        Encoded(*(np.full((50, n), v) for n in (k, k, n_flags, n_codes))) for v in (0, 1)
    )
    mixed = row_sources._with_swaps(own, others, np.random.default_rng(seed))
    np.testing.assert_array_equal(mixed.numbers, mixed.skip)
    assert set(np.hstack(mixed).ravel()) == {0, 1}


def test_appended_rows_are_alike_in_every_view():
    column = np.array([[1.0], [2], [3]], np.float32)
    encoded = Encoded(column, column, column[:, :0], np.zeros((3, 0), np.int32))
    own = np.array([[[10.0], [20]], [[30], [40]]], np.float32)
    views, index = Views([0], own, own), np.array([2, 1, 0])
    assert views.apply(encoded, 1, index).skip.ravel().tolist() == [3, 40, 30]
    rows = DeviceRows(encoded, column, np.ones(3), torch.device("cpu"), views=views)
    batch = rows.for_members([0, 1]).take(torch.tensor(np.stack([index, index])))
    assert batch.inputs.numbers.ravel().tolist() == [3, 20, 10, 3, 40, 30]


def test_a_member_with_more_rows_than_an_epoch_sees_a_new_sample_each_time():
    rows = DeviceRows(
        Encoded(*[np.zeros((1, 0))] * 4), np.zeros(1), np.ones(1), torch.device("cpu")
    )
    batches = Shuffled(rows, [np.arange(4), np.arange(100)], 2, np.random.default_rng(0), n_rows=4)
    first, second = (torch.cat([batch.positions for batch in batches], 1) for _ in range(2))
    assert sorted(first[0].tolist()) == [0, 1, 2, 3]
    assert len({*first[1].tolist(), *second[1].tolist()}) > 4
