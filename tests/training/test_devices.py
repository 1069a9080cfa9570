"""Placement on a device: with shapes alone on every run, and for real where there is a GPU."""

import copy
import gc
import os
import pickle
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from sktabembed import TabEmbedClassifier, TabEmbedRegressor, TanhEmbedMLPRegressor
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._features.views import Views
from sktabembed._members import first_members
from sktabembed._model.architecture import Architecture
from sktabembed._model.devices import choose_device, device_or_cpu
from sktabembed._nn.network import NetworkGroup
from sktabembed._runtime import global_seed
from sktabembed._training import step
from sktabembed._training.batches import DeviceRows, Shuffled
from sktabembed._training.losses import MemberLoss, squared_error
from sktabembed._training.net import PackedNet
from sktabembed.backbones import MLP
from sktabembed.embeddings import PiecewiseLinearEmbedding, TokenEmbedding

CPU = torch.device("cpu")
CASES = [
    {},
    {"backbone": "resnet", "embedding": "periodic", "category_encoding": "codes", "loss": "huber"},
    {"backbone": "tabm", "embedding": PiecewiseLinearEmbedding(order_penalty=1, sharing="order")},
    {"backbone": "ft_transformer", "type_embedding": "gating", "positional_embedding": "post_add"},
    {"embedding": TokenEmbedding(order_penalty=1), "loss": "quantile", "quantile": [0.1, 0.9]},
    {"embedding": "dense"},
]


class OneDevice(TorchDispatchMode):
    """Refuse an operation on tensors of two devices, as CUDA does; meta alone would allow some."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if torch.is_tensor(x) and x.ndim]
        assert len({tensor.device for tensor in tensors}) <= 1, function
        return function(*args, **kwargs or {})


class StepsDone(Exception):
    pass


@pytest.mark.parametrize("parameters", CASES, ids=str)
def test_steps_stay_on_the_device_and_never_read_a_value_back(
    orders, quick, monkeypatch, parameters
):
    """Meta tensors have no values, so waiting for one raises; a stray CPU tensor is looked for."""
    monkeypatch.setattr("sktabembed._fitting.fit.choose_device", lambda _: torch.device("meta"))
    run_epoch = PackedNet.run_single_epoch

    def steps_only(net, batches, **options):
        def then_stop():
            with OneDevice():
                yield from batches
            raise StepsDone

        run_epoch(net, then_stop(), **options)

    monkeypatch.setattr(PackedNet, "run_single_epoch", steps_only)
    with pytest.raises(StepsDone):
        TabEmbedRegressor(**parameters, **quick).fit(*orders)


@pytest.mark.parametrize(
    "message", ["CUDA out of memory", "DefaultCPUAllocator: not enough memory: you tried to"]
)
def test_running_out_of_memory_says_what_to_lower(orders, quick, monkeypatch, message):
    def exhausted(*_, **__):
        raise RuntimeError(message)

    monkeypatch.setattr(PackedNet, "run_single_epoch", exhausted)
    with pytest.raises(MemoryError, match="Lower batch_size"):
        TabEmbedRegressor(**quick).fit(*orders)


def test_a_table_that_does_not_fit_stays_on_the_host_and_is_sent_by_batch(monkeypatch):
    monkeypatch.setattr("sktabembed._training.batches._available_bytes", lambda device: 100)
    for n_rows, home in ((2, "meta"), (50, "cpu")):
        part = np.zeros((n_rows, 1), dtype=np.float32)
        rows = DeviceRows(Encoded(part, part, part, part), part, part[:, 0], torch.device("meta"))
        inputs, *labels, _ = rows.take(torch.zeros(3, 2, dtype=torch.int64, device=rows.stored_on))
        assert rows.stored_on.type == home
        assert {tensor.device.type for tensor in (*inputs, *labels)} == {"meta"}


class PretendGraph(TorchDispatchMode):
    """Like a CUDA graph, it repeats the recorded operations on the same tensors, without Python."""

    def __init__(self):
        super().__init__()
        self.operations, self.has_run = [], True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        assert step._CAPTURE_LOCK.locked()
        assert "_local_scalar_dense" not in str(function), "the host would wait"
        assert "lift_fresh" not in str(function), "the host would send data"
        result = function(*args, **kwargs or {})
        if not (function.is_view or "profiler" in str(function)):
            self.operations.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for function, args, kwargs, result in () if self.has_run else self.operations:
            pairs = zip(tree_leaves(result), tree_leaves(function(*args, **kwargs)), strict=True)
            for old, new in pairs:
                if torch.is_tensor(old) and old is not new:
                    old.copy_(new)
        self.has_run = False  # Unlike a real one, it took its first step while it was recorded.


@pytest.mark.parametrize("is_resident", [True, False])
@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_recorded_step_follows_the_batch_and_the_rate(monkeypatch, is_resident, optimizer):
    monkeypatch.setattr(torch.cuda, "CUDAGraph", PretendGraph)
    monkeypatch.setattr(torch.cuda, "graph", lambda graph, *_: graph)
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(step, "side_stream", lambda *_: None)
    numbers, *viewed = np.random.default_rng(0).normal(size=(3, 2, 50, 2)).astype("f4")
    encoded = Encoded(*numbers, np.zeros((50, 0), "f4"), np.zeros((50, 0), "i4"))
    views = Views([1], *(part[..., :1].copy() for part in viewed))
    rows = DeviceRows(encoded, numbers[0, :, :1].copy(), np.ones(50), CPU, views=views)
    rows = rows.for_members([0, 1])
    rows.is_resident = is_resident
    encoder = TableEncoder([], False, [], [], np.empty(0), [0, 0], [])
    mlp = MLP(hidden_layer_sizes=[4, 3], dropout=0)
    pack = Architecture(None, mlp, "onehot", members=first_members(2), optimizer=optimizer)
    settings = step.OptimizerSettings(
        embedding_rate=1, weight_decay=0.2, beta_2=0.95, max_gradient_norm=None
    )

    def train(replays):
        group, loss = NetworkGroup([pack.build(encoder, 1, seed=0)]), MemberLoss(squared_error)
        taken = step.AutogradStep(group, group, loss, settings, replays=replays)
        batches = Shuffled(rows, [np.arange(50), np.arange(30)], 7, np.random.default_rng(0))
        for i, batch in enumerate([*batches, *batches, *batches, *batches]):
            taken(batch, 0.1 / (1 + i))
        assert len(taken._graphs) == 2 * replays  # Batches have six or seven rows.
        return group.state_dict(), taken.collect_loss()

    torch.testing.assert_close(train(True), train(False), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("devices", [(), ("cpu",)], ids=["by the host", "by the device"])
def test_an_epoch_is_a_new_permutation_that_the_generators_state_decides(monkeypatch, devices):
    monkeypatch.setattr("sktabembed._training.batches.SHUFFLING_DEVICES", devices)

    def shuffled(rng):
        members = [np.arange(200), np.arange(500, 600)]
        return Shuffled(SimpleNamespace(stored_on=CPU), members, 3, rng)

    def epoch(batches):
        return torch.cat([batch.positions for batch in batches], dim=1).tolist()

    batches = shuffled(np.random.default_rng(0))
    first, resumed = epoch(batches), shuffled(copy.deepcopy(batches.rng))
    assert list(map(sorted, first)) == [[*range(200)], sorted(2 * [*range(500, 600)])]
    assert epoch(batches) == epoch(resumed) != first


@pytest.fixture
def pretend_card(monkeypatch):
    """Return a function that makes torch report one card, and make its tensors by ``on_card``."""

    def pretend(on_card):
        real = torch.ones

        def ones(*size, device=None, **options):
            return on_card() if str(device) == "cuda" else real(*size, device=device, **options)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch, "ones", ones)

    return pretend


def test_a_card_without_kernels_is_passed_over_or_refused(pretend_card):
    def no_kernel():
        raise RuntimeError("CUDA error: no kernel image is available\nFor debugging, ...")

    pretend_card(no_kernel)
    with pytest.warns(UserWarning, match=r"no kernel image is available\).*The CPU is used"):
        assert choose_device("auto").type == "cpu"
    with pytest.raises(ValueError, match="cannot compute on the device 'cuda'"):
        choose_device("cuda")
    assert device_or_cpu("cuda").type == "cpu"


def test_a_card_is_chosen_with_its_index(pretend_card):
    class OnFirstCard(torch.Tensor):
        device = torch.device("cuda:0")

    pretend_card(lambda: torch.zeros(2).as_subclass(OnFirstCard))
    assert choose_device("auto").index == choose_device("cuda").index == 0


def test_the_generator_of_mps_is_seeded_and_then_put_back(monkeypatch):
    states = ["the user's"]
    backend = SimpleNamespace(
        manual_seed=states.append,
        get_rng_state=lambda device: states[-1],
        set_rng_state=lambda state, device: states.append(state),
    )
    for name, function in vars(backend).items():
        monkeypatch.setattr(torch.mps, name, function)
    with global_seed(7, torch.device("mps")):
        assert states[-1] == 7
    assert states[-1] == "the user's"


@pytest.mark.gpu
class TestOnAGpu:
    @pytest.mark.parametrize("parameters", CASES, ids=str)
    def test_it_learns_as_on_the_cpu(self, orders, parameters):
        model = TabEmbedRegressor(max_epochs=10, random_state=0, **parameters)
        assert model.fit(*orders).device_.startswith("cuda")
        on_gpu = model.history_[-1]["train_loss"]
        on_cpu = model.set_params(device="cpu").fit(*orders).history_[-1]["train_loss"]
        assert on_gpu == pytest.approx(on_cpu, rel=0.3)

    @pytest.mark.parametrize("parameters", CASES, ids=str)
    def test_replayed_steps_do_what_plain_ones_do(self, orders, parameters, monkeypatch):
        X, y = orders
        model = TabEmbedRegressor(max_epochs=5, precision="float32", random_state=0, **parameters)
        replayed = model.fit(X, y).predict(X)
        # Some gradients are summed in whatever order the GPU gets to them.
        np.testing.assert_allclose(model.fit(X, y).predict(X), replayed, atol=1e-4)
        monkeypatch.setattr("sktabembed._training.step.PLAIN_STEPS", 10**6)
        np.testing.assert_allclose(model.fit(X, y).predict(X), replayed, atol=1e-3)

    def test_packs_on_branches_of_the_graph_learn_what_they_do_in_turn(self, orders, monkeypatch):
        X, y = orders
        model = TanhEmbedMLPRegressor(max_epochs=20, random_state=0)
        branched = model.fit(X, y).predict(X)
        assert len(model._model.packs) > 1
        monkeypatch.setattr(
            "sktabembed._nn.network.as_branches", lambda jobs, device: [job() for job in jobs]
        )
        np.testing.assert_allclose(model.fit(X, y).predict(X), branched, atol=1e-3)

    @pytest.mark.parametrize("estimator", [TabEmbedRegressor, TanhEmbedMLPRegressor])
    def test_fits_leave_the_generator_and_the_memory_as_they_were(self, orders, estimator):
        def fit():
            estimator(max_epochs=5).fit(*orders)
            gc.collect()
            return torch.cuda.memory_allocated(), torch.cuda.get_rng_state().tolist()

        assert fit() == fit()

    def test_streaming_gives_the_resident_result(self, orders, quick, monkeypatch):
        X, y = orders
        resident = TabEmbedRegressor(n_neighbors=4, **quick).fit(X, y).predict(X)
        monkeypatch.setattr("sktabembed._training.batches._available_bytes", lambda device: 0)
        streamed = TabEmbedRegressor(n_neighbors=4, **quick).fit(X, y).predict(X)
        np.testing.assert_allclose(streamed, resident, atol=0.05)

    def test_a_pickle_predicts_where_there_is_no_gpu(self, orders, quick, tmp_path):
        X, y = orders
        model = TabEmbedClassifier(device="cuda", **quick).fit(X, y > 3)
        (tmp_path / "case").write_bytes(pickle.dumps((model, X, model.predict_proba(X))))
        code = (
            "import pickle; model, X, expected = pickle.load(open('case', 'rb'));"
            "assert model.device_ == 'cpu' and abs(model.predict_proba(X) - expected).max() < 1e-4"
        )
        hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=hidden, check=True)
