"""How a plan grows with the rows and with ``effort``. Only the last tests train a network."""

import pickle
from dataclasses import asdict, replace
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import torch

from sktabembed import (
    TabEmbedEnsembleClassifier,
    TabEmbedEnsembleRegressor,
    TabEmbedRegressor,
    TanhEmbedMLPRegressor,
    TanhEmbedResNetRegressor,
    load,
)
from sktabembed._data import streaming
from sktabembed._fitting import fit
from sktabembed._fitting.plan import spec as specs
from sktabembed._fitting.plan.portfolio import PORTFOLIO, RECIPES
from sktabembed._fitting.plan.scaling import scaled, scaled_training
from sktabembed._fitting.plan.stored import summary_of
from tests.interrupt import Interrupt

EFFORTS = ["low", "medium", "high"]
LARGE = 150_000


@cache
def table(n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 2))
    return X, X.sum(axis=1)


@pytest.fixture
def plan_of(monkeypatch):
    """Return a function that fits as far as the plan."""

    class Planned(Exception):
        pass

    def stop(plan, *others):
        raise Planned(plan)

    def planned(estimator, *data):
        with pytest.raises(Planned) as caught:
            estimator.fit(*(table(*data) if len(data) == 1 else data))
        return caught.value.args[0]

    monkeypatch.setattr(fit, "prepare", stop)
    return planned


@pytest.mark.parametrize("effort", EFFORTS)
def test_no_size_jumps_between_thousands_of_rows_and_millions(effort):
    def sizes(n_rows):
        recipe = scaled(RECIPES["deep"], PORTFOLIO.efforts[effort], n_rows)
        training = scaled_training(PORTFOLIO.efforts[effort], n_rows)
        widths = recipe.parameters["hidden_layer_sizes"]
        decay, dropout = recipe.decay_factor, recipe.members[0].dropout
        rising = [widths[0], len(widths), training["batch_size"]]
        return np.array([*rising, 1 / training["n_epochs"], 1 / decay, 1 / dropout])

    steps = [sizes(int(n_rows)) for n_rows in np.geomspace(7000, 5e6, 60)]
    for before, after in pairwise(steps):
        assert (after / before).min() > 0.8
        assert (after / before).max() <= 2
    assert (steps[-1] > 1.4 * steps[0]).all()


def test_a_small_table_has_no_deep_pack_and_a_large_one_begins_with_it(plan_of):
    small, large = (summary_of(plan_of(TanhEmbedMLPRegressor(), n)) for n in (3000, LARGE))
    assert {pack["optimizer"] for pack in small} == {"adamw"}
    assert (large[0]["name"], large[0]["optimizer"]) == ("deep", "muon")


@pytest.mark.parametrize("n_rows", [500, 15_000, LARGE])
@pytest.mark.parametrize("kind", [TanhEmbedMLPRegressor, TabEmbedEnsembleRegressor])
def test_more_effort_plans_more_work(plan_of, kind, n_rows):
    def work(effort):
        packs = plan_of(kind(effort=effort), n_rows).packs
        sizes = (sum(p.architecture.backbone.hidden_layer_sizes) for p in packs)
        return sum(p.n_members * p.training.n_epochs * n for p, n in zip(packs, sizes, strict=True))

    low, medium, high = map(work, EFFORTS)
    assert 1.5 * low < medium < high / 1.5


@pytest.mark.parametrize("effort", EFFORTS)
def test_a_users_values_hold_at_every_effort(plan_of, effort):
    training = {"batch_size": 100, "learning_rate": 0.002, "weight_decay": 0.3, "max_epochs": 9}
    network = {"hidden_layer_sizes": [7, 5], "dropout": 0.4, "activation": "tanh"}
    plan = plan_of(TanhEmbedMLPRegressor(effort=effort, n_members=5, **training, **network), LARGE)
    assert sum(pack.n_members for pack in plan.packs) == 5
    for pack in plan.packs:
        assert training.items() <= asdict(pack.training).items()
        assert pack.training.n_epochs == 9
        assert (pack.architecture.rate_factor, pack.architecture.decay_factor) == (1, 1)
        assert {name: getattr(pack.architecture.backbone, name) for name in network} == network


@pytest.mark.parametrize("n_rows", [2000, 15_000])
def test_rows_of_no_weight_count_for_nothing_in_the_plan(plan_of, n_rows):
    X, y = table(3 * n_rows)
    weighted = plan_of(TanhEmbedMLPRegressor(), X, y, np.arange(len(y)) < n_rows)
    short = plan_of(TanhEmbedMLPRegressor(), X[:n_rows], y[:n_rows])
    assert summary_of(weighted) == summary_of(short)
    assert weighted.features.max_levels == short.features.max_levels


def test_packs_that_share_no_fold_are_all_deep(plan_of):
    plan = plan_of(TanhEmbedMLPRegressor(cv=5), LARGE)
    assert [(pack.name, pack.n_members) for pack in plan.packs] == [("deep", 5)]


def test_a_schedule_grows_only_if_rows_are_held_out(plan_of):
    held, unheld = (plan_of(TanhEmbedMLPRegressor(cv=cv), LARGE) for cv in ("auto", None))
    assert held.packs[0].training.max_epochs >= 4 * held.packs[0].training.n_epochs
    assert unheld.packs[0].training.max_epochs == unheld.packs[0].training.n_epochs


def test_auto_is_high_on_a_gpu_and_nothing_else_depends_on_the_device(plan_of, monkeypatch):
    on_cpu = {e: summary_of(plan_of(TanhEmbedMLPRegressor(effort=e), 9000)) for e in EFFORTS}
    assert summary_of(plan_of(TanhEmbedMLPRegressor(), 9000)) == on_cpu["medium"]
    for module in (specs, fit):
        monkeypatch.setattr(module, "choose_device", lambda _: torch.device("cuda"))
    for effort, expected in (on_cpu | {"auto": on_cpu["high"]}).items():
        model = TanhEmbedMLPRegressor(effort=effort, precision="float32")
        assert summary_of(plan_of(model, 9000)) == expected


@pytest.mark.parametrize("kind", [TabEmbedRegressor, TanhEmbedResNetRegressor])
def test_other_estimators_keep_their_training(plan_of, kind):
    medium, high, low = (plan_of(kind(effort=e), LARGE) for e in ("medium", "high", "low"))
    assert summary_of(medium) == summary_of(high)
    assert medium.packs[0].training == high.packs[0].training
    assert (medium.packs[0].training.batch_size, summary_of(medium)[0]["optimizer"]) == (
        512,
        "adamw",
    )
    assert low.packs[0].n_members == 1


def test_a_stream_is_planned_by_all_its_rows(plan_of, monkeypatch):
    monkeypatch.setattr(streaming, "SAMPLE_ROWS", 3000)
    X, y = table(LARGE)
    files = ds.dataset(pa.table({"a": X[:, 0], "b": X[:, 1], "y": y}))
    streamed, loaded = (plan_of(TanhEmbedMLPRegressor(), *data) for data in ((files, "y"), (X, y)))
    assert summary_of(streamed) == summary_of(loaded)
    assert streamed.packs[0].training == loaded.packs[0].training


def test_an_ensemble_bounds_its_trees(plan_of):
    X, y = table(LARGE)
    plan = plan_of(TabEmbedEnsembleRegressor(), X, y)
    candidates = {candidate.name: candidate for candidate in plan.candidates}
    assert (len(plan.splits), candidates["deep"].n_members) == (6, 6)
    assert (candidates["boosting"].max_rounds, candidates["extra_trees"].n_batches) == (266, 1)
    classes = plan_of(TabEmbedEnsembleClassifier(), X, np.arange(LARGE) % 9)
    assert "boosting" not in [candidate.name for candidate in classes.candidates]


@pytest.mark.parametrize("kind", [TanhEmbedMLPRegressor, TabEmbedEnsembleRegressor])
@pytest.mark.parametrize("effort", ["max", None, 2])
def test_another_effort_is_refused(kind, effort):
    with pytest.raises(ValueError, match="effort must be .*'low'"):
        kind(effort=effort).fit(*table(50))


def test_the_effort_is_reported_and_stored(orders, tmp_path):
    assert TanhEmbedMLPRegressor().partial_fit(*orders).effort_ == "medium"
    model = TanhEmbedMLPRegressor(effort="low", random_state=0).fit(*orders)
    model.save(tmp_path / "model")
    twins = model, load(tmp_path / "model"), pickle.loads(pickle.dumps(model))
    assert [twin.effort_ for twin in twins] == ["low"] * 3
    assert model.score(*orders) > 0.95
    assert (tmp_path / "model").stat().st_size < 2**20


def test_only_a_table_that_is_still_being_learnt_gets_more_epochs():
    X, noise = table(40_000)[0], np.random.default_rng(1).normal(size=40_000)
    model = TanhEmbedMLPRegressor(effort="low", derived_features=None, random_state=0)
    noisy = model.fit(X, X[:, 0] + noise).n_iter_
    assert noisy <= model.plan_["epochs"][0]
    assert model.fit(X, np.sin(6 * X[:, 0] * X[:, 1]) + 0.2 * noise).n_iter_ >= 2 * noisy


def test_a_resumed_fit_keeps_the_plan_that_it_began_with(use_portfolio, tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"shop": rng.integers(40, size=9000), "x": rng.normal(size=9000)})
    y = rng.normal(size=40)[X["shop"]] + X["x"]
    settings = {"effort": "low", "max_epochs": 14, "dropout": 0, "random_state": 0}
    whole = TanhEmbedMLPRegressor(**settings).fit(X, y)
    model = TanhEmbedMLPRegressor(**settings, checkpoint_dir=tmp_path, callbacks=[Interrupt(3)])
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    low = replace(PORTFOLIO.efforts["high"], screened_rows=100)
    use_portfolio(efforts={**PORTFOLIO.efforts, "low": low})
    model.set_params(callbacks=None).fit(X, y)
    np.testing.assert_allclose(model.predict(X), whole.predict(X), atol=1e-4)


@pytest.mark.parametrize(("effort", "n_packs"), [("low", 1), ("medium", 4), ("high", 4)])
def test_a_table_of_few_rows_for_its_columns_keeps_thin_packs(plan_of, effort, n_packs):
    X = np.random.default_rng(0).integers(2, size=(8000, 500), dtype=np.int8)
    plan = plan_of(TanhEmbedMLPRegressor(effort=effort), X, table(8000)[1])
    assert [pack["optimizer"] for pack in summary_of(plan)] == ["adamw"] * n_packs
