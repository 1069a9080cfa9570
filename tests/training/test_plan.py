"""One function decides what a fit will do, and ``plan_`` shows it."""

import pickle
from dataclasses import FrozenInstanceError, asdict, fields, replace

import numpy as np
import pytest

from sktabembed import (
    TabEmbedEnsembleRegressor,
    TanhEmbedMLPRegressor,
    TanhEmbedResNetRegressor,
    load,
)
from sktabembed._fitting.core import fit_core
from sktabembed._fitting.fit import read, start
from sktabembed._fitting.plan.plan import make_plan
from sktabembed._fitting.plan.portfolio import RECIPES
from sktabembed._fitting.plan.spec import Spec
from sktabembed._fitting.preparation import prepare
from sktabembed._targets.task import default_task


def planned(spec, X, y):
    context = start(spec)
    spec, raw = read(spec, context, X=X, y=y)
    return make_plan(spec, raw, context), raw, context


@pytest.mark.parametrize(
    ("parameters", "members", "reason"),
    [
        ({}, [4] * 7, "the mix for 400 rows of 5 columns"),
        ({"time_limit": 120}, [4] * 7, "the mix for 400 rows"),
        ({"time_limit": 119}, [2] * 7, "time_limit is under 120"),
        ({"monotonic_cst": {"weight": 1}}, [2] * 7, "monotonic_cst"),
        ({"scaling": "robust"}, [5], "scaling"),
        ({"n_neighbors": 16}, [5], "n_neighbors"),
        ({"n_members": 5}, [3, 2], "asks for 5 members"),
        ({"cv": 3}, [3], "asks for 3 members"),
    ],
)
def test_a_plan_gives_the_reason_for_its_members(orders, parameters, members, reason):
    plan = planned(TanhEmbedMLPRegressor(**parameters)._spec(), *orders)[0]
    assert [pack.n_members for pack in plan.packs] == members
    assert len(plan.splits) == sum(members)
    assert reason in plan.reason


def test_a_plan_is_frozen_and_its_training_is_decided(orders):
    plan = planned(TanhEmbedMLPRegressor(patience=None)._spec(), *orders)[0]
    assert "auto" not in asdict(plan.packs[0].training).values()
    # Holding out an eighth leaves six batches of 64, so 400 steps take 67 epochs.
    assert (plan.packs[0].training.batch_size, plan.packs[0].training.n_epochs) == (64, 67)
    with pytest.raises(FrozenInstanceError):
        plan.candidates = []


def test_the_users_value_comes_before_a_packs_and_that_before_the_usual_one(orders):
    pack = replace(RECIPES["narrow"].pack(), preferred={"batch_size": 7, "learning_rate": 0.5})
    spec = replace(TanhEmbedMLPRegressor(learning_rate=0.25)._spec(), candidates=[pack])
    training = planned(spec, *orders)[0].packs[0].training
    assert (training.batch_size, training.learning_rate) == (7, 0.25)


def test_a_small_plan_is_fitted_by_the_pipeline(orders):
    packs = [RECIPES[name].pack().with_members(2) for name in ("narrow", "thin_dense")]
    spec = Spec.checked(default_task(has_classes=False), {"max_epochs": 30}, candidates=packs)
    plan, raw, context = planned(spec, *orders)
    model = fit_core(plan, prepare(plan, raw, context), context).model
    assert list(model.predictors) == ["narrow", "thin_dense"]
    assert np.corrcoef(model.predict(raw.data.table), orders[1])[0, 1] > 0.9


def test_the_ensemble_has_the_default_networks_settings():
    default = TanhEmbedMLPRegressor(device="cpu")._spec()
    bare = Spec.checked(default.task, {})
    others = {"architecture", "automatic", "verbose"}
    for name in {field.name for field in fields(Spec)} - others:
        assert getattr(bare, name) == getattr(default, name), name


def test_plan_shows_each_pack_and_is_stored(use_mix, orders, tmp_path):
    use_mix([RECIPES["narrow"], RECIPES["medium_log"]])
    model = TanhEmbedMLPRegressor(max_epochs=2).fit(*orders)
    shown = model.plan_[["name", "members", "sizes", "optimizer", "epochs"]].to_numpy().tolist()
    assert shown == [["narrow", 2, [32], "adamw", 2], ["medium_log", 2, [128, 64], "adamw", 2]]
    np.testing.assert_allclose(model.plan_["weight"], model.member_weights_.reshape(2, 2).sum(1))
    model.save(tmp_path / "model")
    for twin in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert twin.plan_.equals(model.plan_)
    assert model.partial_fit(*orders).plan_["sizes"].tolist() == [[32], [128, 64]]


def test_plan_shows_other_backbones_and_an_ensembles_candidates(trio, orders):
    model = TanhEmbedResNetRegressor(max_epochs=1, n_members=2, n_blocks=2, d_block=8).fit(*orders)
    assert model.plan_[["members", "sizes", "weight"]].to_numpy().tolist() == [[2, [8, 8], 1]]
    ensemble = TabEmbedEnsembleRegressor(cv=3).fit(*orders)
    plan = ensemble.plan_.set_index("name")
    assert plan["members"].to_dict() == {"tanh_mlp": 3, "boosting": 3, "extra_trees": 3}
    assert plan["weight"][plan["weight"] > 0].to_dict() == ensemble.weights_.to_dict()
