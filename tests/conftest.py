import gc
import os
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache, partialmethod

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings
from threadpoolctl import threadpool_limits

from sktabembed._estimators.tables import TableEstimator
from sktabembed._fitting.candidates.networks import Networks
from sktabembed._fitting.candidates.trees import Boosting
from sktabembed._fitting.fit import read, start
from sktabembed._fitting.plan.plan import make_plan
from sktabembed._fitting.plan.portfolio import RECIPES
from sktabembed._fitting.preparation import prepare
from sktabembed._training import trainer
from tests.mixes import with_mix

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# On small tables more threads only spin. The variables reach the processes that tests start.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
# glibc then keeps freed memory, in place of asking the system for each large array again.
os.environ.update(MALLOC_MMAP_THRESHOLD_=str(2**25), MALLOC_TOP_PAD_=str(2**26))
threadpool_limits(1)
torch.set_num_threads(1)
# Each full collection walks the million objects of the imported libraries, so make them rare.
gc.set_threshold(50_000, 20, 100)


def pytest_configure(config):
    """Only ``-m gpu`` sees a GPU. The other tests expect the CPU's steps and its rounding."""
    if config.option.markexpr != "gpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_itemcollected(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        item.add_marker(pytest.mark.skip(reason="needs a CUDA device and -m gpu"))


def pytest_collection_finish():
    if "onnxruntime" in sys.modules:
        # torch would spend half of each small export on building the same table of operators.
        with suppress(ImportError, AttributeError):
            from torch.onnx._internal.exporter._registration import ONNXRegistry

            ONNXRegistry.from_torchlib = staticmethod(cache(ONNXRegistry.from_torchlib))
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def float32_by_default():
    """So that the tests compute alike on every processor; those of bfloat16 ask for it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cpu, "get_capabilities", dict, raising=False)
        yield


@pytest.fixture(scope="session")
def shared_orders():
    """A mixed frame, and a target that depends on each of its columns. Do not change them."""
    rng = np.random.default_rng(0)
    n = 400
    X = pd.DataFrame(
        {
            "weight": rng.uniform(0, 40, n).round(2),
            "price": np.where(rng.random(n) < 0.15, np.nan, rng.lognormal(3, 1, n).round(2)),
            "items": rng.integers(1, 9, n),
            "city": rng.choice(["Lyon", "Oslo", "Porto"], n),
            "gift": rng.random(n) < 0.3,
        }
    )
    y = 4.0 * (X["weight"] > 20) + 2 * X["price"].isna() + X["items"] / 4 + X["gift"]
    y += X["city"].map({"Lyon": 0, "Oslo": 3, "Porto": -2}) + rng.normal(0, 0.1, n)
    return X, y


@pytest.fixture
def orders(shared_orders):
    """A test's own copy of ``shared_orders``."""
    return tuple(part.copy() for part in shared_orders)


@pytest.fixture
def compiled(monkeypatch):
    """Even a short fit takes the compiled step if that supports its model, as a long one does."""
    monkeypatch.setattr(trainer, "MIN_COMPILED_STEPS", 0)


@pytest.fixture(params=["compiled", "autograd"])
def each_step(request, compiled, monkeypatch):
    """Run the test with each of the two steps, and return its name."""
    if request.param == "autograd":
        monkeypatch.setattr(trainer, "MIN_COMPILED_STEPS", np.inf)
    return request.param


@pytest.fixture
def quick(compiled):
    """Parameters for a fit whose quality does not matter."""
    return {"max_epochs": 2, "n_members": 2, "random_state": 0}


@pytest.fixture
def use_portfolio(monkeypatch):
    """Return a function that gives the estimators a portfolio with other lists, and returns it."""

    def use(**lists):
        monkeypatch.setattr(
            TableEstimator, "_portfolio", replace(TableEstimator._portfolio, **lists)
        )
        return TableEstimator._portfolio

    return use


@pytest.fixture
def use_mix(use_portfolio):
    """Return a function that makes the default model these recipes, with so many members each."""
    return lambda recipes, n_members=2: use_portfolio(**with_mix(recipes, n_members))


@pytest.fixture
def few_members(use_mix):
    """``n_members="auto"`` comes to two packs of two."""
    use_mix([RECIPES["medium_components"], RECIPES["medium_log"]])


@pytest.fixture
def prepare_rows():
    """Return a function that gives the rows that an estimator would train on."""

    def rows_of(estimator, X, y, **arguments):
        context = start(spec := estimator._spec())
        spec, raw = read(spec, context, X=X, y=y, **arguments)
        return prepare(make_plan(spec, raw, context), raw, context)

    return rows_of


@pytest.fixture
def brief(use_portfolio):
    """The ensemble's portfolio as it is, but with few members, epochs and trees."""

    def shortened(candidate):
        if isinstance(candidate, Networks):
            return replace(candidate.with_members(2), preferred={"n_epochs": 4, "max_epochs": 4})
        if isinstance(candidate, Boosting):
            return replace(candidate, max_rounds=20)
        return replace(candidate, n_batches=1)

    lists, whole = ("usual", "wide", "further", "on_request"), use_portfolio()
    return use_portfolio(**{name: list(map(shortened, getattr(whole, name))) for name in lists})


@pytest.fixture
def only(brief, use_portfolio):
    """Return a function that cuts the portfolio down to the named candidates."""
    return lambda *names: use_portfolio(usual=[brief.by_name[name] for name in names], further=[])


@pytest.fixture
def trio(only):
    only("tanh_mlp", "boosting", "extra_trees")


@pytest.fixture
def workers_as_threads(monkeypatch):
    """A local Dask cluster starts no processes. ``large/test_cluster.py`` has one that does."""
    from distributed import LocalCluster

    options = {"processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    monkeypatch.setattr(LocalCluster, "__init__", partialmethod(LocalCluster.__init__, **options))


@pytest.fixture(autouse=True, scope="session")
def exports_need_a_newer_torch():
    """With a torch that is too old for the onnx extra, a test is skipped where it would export."""
    with pytest.MonkeyPatch.context() as patch:
        if torch.__version__ < "2.7":
            patch.setattr(TableEstimator, "to_onnx", lambda *_: pytest.skip("needs torch 2.7"))
        yield
