"""The compiled step against autograd, and its threads."""

import copy
import multiprocessing
import sys
import threading
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from skorch.callbacks import Callback, Checkpoint, GradientNormClipping
from threadpoolctl import threadpool_info, threadpool_limits

from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._members import first_members
from sktabembed._model.architecture import Architecture
from sktabembed._nn.network import NetworkGroup
from sktabembed._targets.objective import Objective, PlainLoss
from sktabembed._training import trainer
from sktabembed._training.batches import BatchIndex, DeviceRows
from sktabembed._training.compiled.products import HAS_QUICK_BFLOAT16
from sktabembed._training.compiled.step import CompiledStep
from sktabembed._training.losses import MemberLoss, log_loss, row_loss_of, squared_error
from sktabembed._training.step import AutogradStep, OptimizerSettings
from sktabembed.backbones import MLP
from sktabembed.embeddings import TanhEmbedding

SETTINGS = OptimizerSettings(
    embedding_rate=3, weight_decay=0.2, beta_2=0.95, max_gradient_norm=None
)
LOSSES = [*get_args(PlainLoss), "quantile", "binary", "classes"]


@st.composite
def architectures(draw, k, dropout, optimizers):
    embedding = TanhEmbedding(
        n_thresholds=draw(st.integers(1, 9)),
        n_knots=draw(st.integers(2, 40)),
        skip=draw(st.booleans()),
    )
    backbone = MLP(
        hidden_layer_sizes=draw(st.lists(st.integers(1, 40), min_size=1, max_size=3)),
        activation=draw(st.sampled_from(["silu", "relu", "tanh"])),
        dropout=dropout,
        input_scale=draw(st.booleans()),
        sparse_first_layer=draw(st.booleans()),
    )
    plan = {
        "groups": [j // draw(st.sampled_from([1, 9])) if j < 2 else 0 for j in range(k)],
        "bounded": True,
        "waves": draw(st.sampled_from([[(0, 0.0)], [(1, 2.0), (0, 0.0)], [(9, 0.5)]])),
    }
    return Architecture(
        embedding,
        backbone,
        "onehot",
        members=first_members(draw(st.integers(1, 2))),
        n_components=draw(st.integers(0, 2)) * (k > 1),
        rate_factor=draw(st.sampled_from([1, 0.5])),
        decay_factor=draw(st.sampled_from([1, 3])),
        optimizer=draw(st.sampled_from(optimizers)),
        d=draw(st.integers(1, 18)),
        plan=plan,
    )


@st.composite
def problems(draw, dropout=0.0, optimizers=("adamw",)):
    """Networks of random shapes, a loss, and a few batches."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    k, n_flags, d_out = (draw(st.integers(low, 3)) for low in (0, 0, 1))
    n_levels = draw(st.lists(st.integers(2, 5), max_size=2))
    frequencies = [rng.dirichlet(np.ones(size)) for size in n_levels]
    encoder = TableEncoder([], False, [], frequencies, np.empty(0), [0] * k, [0] * n_flags)
    packs = draw(st.lists(architectures(k, dropout, optimizers), min_size=1, max_size=2))
    m = sum(pack.n_members for pack in packs)
    loss = draw(st.sampled_from(LOSSES))
    quantiles = [0.2, 0.7] if loss == "quantile" else []
    if loss == "squared_error":
        packs[0].curve = draw(st.sampled_from([[], [0.8, 0.1]]))
    network = NetworkGroup(p.build(encoder, d_out * (len(quantiles) or 1), seed=0) for p in packs)
    if loss in ("binary", "classes"):
        objective = Objective("log_loss")
    else:
        objective = Objective.for_regression(loss, quantiles or None)
    row_loss = row_loss_of(objective, None, np.full(d_out, 0.3), torch.device("cpu"))

    def batch(n):
        floats = [rng.uniform(-1.1, 1.1, (m * n, w)).astype("f4") for w in (k, k, encoder.n_flags)]
        codes = rng.integers(-1, n_levels or 0, (m * n, len(n_levels)), dtype=np.int32)
        target = rng.integers(2, size=(m * n, d_out)).astype("f4")
        if loss == "classes":
            target = rng.integers(d_out, size=(m * n, 1))
        rows = DeviceRows(Encoded(*floats, codes), target, rng.uniform(0, 2, m * n), network.device)
        return BatchIndex(rows, torch.arange(m * n).view(m, n))

    return network, row_loss, [batch(draw(st.integers(1, 40))) for _ in range(3)]


def compiled(network, row_loss, averaged=None, is_watched=False):
    return CompiledStep(network, averaged or network, row_loss, SETTINGS, 40, 0, is_watched)


def gradients_of(step):
    """After one step, Adam's first moment is a tenth of the gradient."""
    return [torch.from_numpy(state["exp_avg"]) / np.float32(0.1) for state in step.state().values()]


@given(problems())
def test_outputs_losses_and_gradients_are_those_of_autograd(problem):
    network, row_loss, (batch, *_) = problem
    step = compiled(copy.deepcopy(network), row_loss, is_watched=True)
    step(batch, 0.01)
    batch = batch.rows.take(batch.positions)
    outputs = network(batch.inputs)
    losses = MemberLoss(row_loss)(outputs, batch.target, batch.weights)
    losses.sum().backward()
    torch.testing.assert_close(step.outputs, outputs, rtol=1e-3, atol=1e-4)
    assert step.collect_loss().item() == pytest.approx(losses.mean().item(), rel=1e-3, abs=1e-5)
    for found, parameter in zip(gradients_of(step), network.parameters(), strict=True):
        torch.testing.assert_close(found, parameter.grad, rtol=1e-3, atol=1e-4)


@given(problems(optimizers=("muon", "adamw")))
def test_updates_and_the_average_are_those_of_torch(problem):
    network, row_loss, batches = problem
    fast, slow = ([copy.deepcopy(network) for _ in range(2)] for _ in range(2))
    steps = (
        compiled(fast[0], row_loss, fast[1]),
        AutogradStep(*slow, MemberLoss(row_loss), SETTINGS),
    )
    # From zero moments, Adam would turn the rounding of a gradient near zero into a whole step.
    warm = {
        name: {
            "step": np.float32(5),
            "exp_avg": np.full(p.shape, 0.01, "f4"),
            "exp_avg_sq": np.full(p.shape, 0.01, "f4"),
        }
        for name, p in network.named_parameters()
    }
    for i, own in enumerate(network.networks):  # A missing link has never had a gradient.
        is_linked = own.backbone.layers[0].weight.detach().numpy() != 0
        warm[f"packs.{i}.backbone.layers.0.weight"]["exp_avg"] *= is_linked
    for step in steps:
        step.load(warm)
        for batch, rate in zip(batches, (0.01, 0.02, 0.005), strict=True):
            step(batch, rate)
            step.update_average(0.4)
        step.wait()
    for a, b in zip(fast, slow, strict=True):
        torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=1e-3, atol=5e-5)
    torch.testing.assert_close(
        *(step.state() for step in steps), rtol=1e-2, atol=1e-4, check_dtype=False
    )
    with torch.no_grad():
        outputs = [step.predict(batch.rows.take(batch.positions).inputs) for step in steps]
    torch.testing.assert_close(*outputs, rtol=1e-3, atol=2e-4)


@given(problems(dropout=0.3))
def test_the_gradient_goes_through_the_dropout_mask_of_the_forward_pass(problem):
    network, row_loss, (batch, *_) = problem
    step = compiled(copy.deepcopy(network), row_loss)
    step(batch, 0.01)
    batch = batch.rows.take(batch.positions)
    n, shares = batch.weights.shape[1], []
    for own, members in zip(network.networks, network.slices, strict=True):
        pack = step.members[members.start][0]
        widths, noise = pack.fields["widths"][1:-1], pack.noise
        starts = [hash((0, 1, i)) % (len(noise) // 2) for i in range(members.start, members.stop)]
        kept = np.stack([noise[at : at + n * widths.sum()] >= int(0.3 * 2**16) for at in starts])
        masks = iter(torch.tensor(kept / 0.7).float().split((n * widths).tolist(), dim=1))
        own.backbone.dropout.forward = lambda x, masks=masks: x * next(masks).view(x.shape)
        shares += kept.ravel().tolist()
    MemberLoss(row_loss)(network(batch.inputs), batch.target, batch.weights).sum().backward()
    for found, parameter in zip(gradients_of(step), network.parameters(), strict=True):
        torch.testing.assert_close(found, parameter.grad, rtol=1e-3, atol=1e-4)
    if len(shares) > 1000:
        assert np.mean(shares) == pytest.approx(0.7, abs=0.06)


@pytest.mark.skipif(not HAS_QUICK_BFLOAT16, reason="the processor has no quick bfloat16")
@pytest.mark.parametrize(("widths", "n"), [([128, 64], 512), ([65, 131, 77], 613)])
def test_wide_layers_on_large_batches_use_bfloat16_and_get_nearly_the_same_gradient(widths, n):
    rng, none = np.random.default_rng(0), np.zeros((n, 0), "f4")
    encoder = TableEncoder([], False, [], [], np.empty(0), [], [0] * 71)
    mlp = MLP(hidden_layer_sizes=widths, dropout=0)
    pack = Architecture(None, mlp, "onehot", members=first_members(1))
    flags = rng.normal(size=(n, 71)).astype("f4")
    encoded = Encoded(none, none, flags, none.astype("i4"))
    rows = DeviceRows(encoded, flags[:, :1].copy(), np.ones(n), torch.device("cpu"))

    def gradient(autocasts):
        network = NetworkGroup([pack.build(encoder, 1, seed=0)])
        network.networks[0].autocasts = autocasts
        step = CompiledStep(network, network, squared_error, SETTINGS, n, 0)
        step(BatchIndex(rows, torch.arange(n)[None]), 0.1)
        return gradients_of(step)

    pairs = zip(gradient(True), gradient(False), strict=True)
    errors = [(low - full).norm() / full.norm() for low, full in pairs]
    assert 1e-4 < max(errors) < 0.02


@pytest.fixture
def set_threads():
    with threadpool_limits(2, "blas"):  # So that a limit which a fit leaves behind shows.
        yield torch.set_num_threads
    torch.set_num_threads(1)


def test_the_length_of_a_fit_decides_which_step_runs(orders):
    def step_of(max_epochs):
        model = TanhEmbedMLPRegressor(
            max_epochs=max_epochs, n_members=2, batch_size=4, cv=None, hidden_layer_sizes=[4]
        )
        return model.fit(*orders).training_step_

    assert [step_of(1), step_of(5)] == ["autograd", "compiled"]


def test_a_quick_fit_takes_the_compiled_step(orders, quick):
    assert TanhEmbedMLPRegressor(**quick).fit(*orders).training_step_ == "compiled"


@pytest.mark.parametrize(
    "parameters",
    [
        {"embedding": "ple"},
        {"backbone": "resnet"},
        {"scaling": "minmax"},
        {"category_encoding": "lookup"},
        {"precision": "bfloat16"},
        {"loss": lambda a, b: (a - b).abs()},
        {"callbacks": [GradientNormClipping(1.0)]},
    ],
    ids=lambda parameters: next(iter(parameters)),
)
def test_what_the_kernels_do_not_cover_uses_autograd(orders, quick, parameters):
    assert TabEmbedRegressor(**quick | parameters).fit(*orders).training_step_ == "autograd"


@pytest.mark.parametrize("fault", ["width", "dtype", "level", "class", "length"])
def test_rows_that_would_take_the_kernel_out_of_its_arrays_are_refused(fault):
    encoder = TableEncoder([], False, [], [np.array([0.5, 0.5])], np.empty(0), [], [0])
    pack = Architecture(None, MLP(hidden_layer_sizes=[2]), "onehot", members=first_members(1))
    network, n = NetworkGroup([pack.build(encoder, 3, seed=0)]), 513 if fault == "length" else 40
    none, flags = np.zeros((n, 0), "f4"), np.zeros((n, 2 if fault == "width" else 1), "f4")
    codes = np.full((n, 1), 2 if fault == "level" else 1, "i2" if fault == "dtype" else "i4")
    target = np.full((n, 1), 3 if fault == "class" else 2)
    rows = DeviceRows(Encoded(none, none, flags, codes), target, np.ones(n), network.device)
    step = compiled(network, log_loss)
    step(BatchIndex(rows, torch.arange(n)[None]), 0.1)
    reason = {"width": "flags", "dtype": "int16", "class": "targets", "length": "513 rows"}
    with pytest.raises(ValueError, match=f"cannot read .*{reason.get(fault, 'levels')}"):
        step.wait()


@pytest.mark.usefixtures("compiled")
def test_neither_threads_nor_callbacks_change_the_model(orders, set_threads, tmp_path):
    X, y = orders

    def fit(n_threads, **parameters):
        set_threads(n_threads)
        before = threadpool_info(), threading.active_count()
        model = TanhEmbedMLPClassifier(max_epochs=3, n_members=5, random_state=0, **parameters)
        assert model.fit(X, y > 4).training_step_ == "compiled"
        assert (threadpool_info(), threading.active_count()) == before
        return model._model.packs[0].network.state_dict()

    expected = fit(1)
    for weights in (fit(2), fit(3), fit(2, callbacks=[Checkpoint(None, dirname=tmp_path)])):
        torch.testing.assert_close(weights, expected, rtol=0, atol=0)
    assert torch.load(tmp_path / "optimizer.pt")["state"][0]["exp_avg_sq"].any()


def test_threads_change_neither_importances_nor_the_base_of_explanations(set_threads):
    X = np.random.default_rng(0).normal(size=(1200, 3))

    def fit(n_threads):
        set_threads(n_threads)
        model = TanhEmbedMLPRegressor(max_epochs=6, derived_features=None, random_state=0)
        fitted = model.fit(X, X[:, 0] * X[:, 1])._model
        assert len(fitted.packs) > 1
        return fitted.importances, fitted.mean_prediction

    torch.testing.assert_close(fit(2), fit(1), rtol=1e-4, atol=1e-6)


class Interrupt(Callback):
    def on_batch_end(self, net, **kwargs):
        if len(net.history) == 3:
            raise KeyboardInterrupt


@pytest.mark.usefixtures("compiled")
def test_an_interrupted_fit_ends_its_threads_and_resumes_exactly(
    orders, set_threads, tmp_path, monkeypatch
):
    monkeypatch.setattr("sktabembed._training.trainer.MAX_SHARE", np.inf)
    set_threads(2)
    options, n_threads = (
        {"max_epochs": 4, "n_members": 2, "random_state": 0},
        threading.active_count(),
    )
    with pytest.raises(KeyboardInterrupt):
        TanhEmbedMLPRegressor(checkpoint_dir=tmp_path, callbacks=[Interrupt()], **options).fit(
            *orders
        )
    assert threading.active_count() == n_threads
    resumed = TanhEmbedMLPRegressor(checkpoint_dir=tmp_path, **options).fit(*orders)
    whole = TanhEmbedMLPRegressor(**options).fit(*orders)
    np.testing.assert_array_equal(resumed.predict(orders[0]), whole.predict(orders[0]))


def test_partial_fit_goes_over_to_the_compiled_step_and_learns_on(orders, monkeypatch):
    monkeypatch.setattr(trainer, "MIN_COMPILED_STEPS", 50)
    model, steps = TanhEmbedMLPRegressor(n_members=2, random_state=0), []
    for _ in range(12):
        steps.append(model.partial_fit(*orders).training_step_)
    assert steps == ["autograd"] * 3 + ["compiled"] * 9
    assert model.score(*orders) > 0.95


@pytest.mark.usefixtures("each_step")
def test_a_fit_that_diverges_says_so(orders, quick):
    with pytest.raises(ValueError, match="Training diverged"):
        TanhEmbedMLPRegressor(learning_rate=1e9, **quick).fit(*orders)


@pytest.mark.skipif(sys.platform != "linux", reason="fork is safe only there")
def test_a_process_forked_after_a_fit_can_fit(orders, quick, set_threads):
    set_threads(2)
    model = TanhEmbedMLPRegressor(**quick).fit(*orders)
    child = multiprocessing.get_context("fork").Process(target=model.fit, args=orders, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
