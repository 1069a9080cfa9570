"""Clipping, weight decay, the learning rate and the moving average, against worked values."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from skorch.callbacks import Callback

from sktabembed import TabEmbedRegressor
from sktabembed._nn.backbone import BackboneSpec
from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.inputs import Batch, Inputs
from sktabembed._nn.network import Network, NetworkGroup
from sktabembed._training.batches import BatchIndex, TrainBatch
from sktabembed._training.losses import MemberLoss
from sktabembed._training.step import AutogradStep, OptimizerSettings
from sktabembed.backbones import MLP
from sktabembed.embeddings import LinearEmbedding


def small_network():
    """Two members, one feature, and one unit in each layer."""
    rng = torch.Generator().manual_seed(0)
    embedding = LinearEmbedding(layers="L")._pack(EmbeddingSpec(rng, 2, [0], 1), {})
    backbone = MLP(hidden_layer_sizes=[1], dropout=0)._pack(BackboneSpec(rng, 2, [0], 1))
    return Network(Inputs({"numbers": embedding}, {}, None, [], flat=True), backbone, 2)


def take_step(network, slopes, rate, on_gradients=None, **settings):
    """Each member's loss is its output times its slope."""
    ones = torch.ones(2, 1, 1)
    batch = TrainBatch(Batch(*[ones] * 4), torch.tensor(slopes).view(2, 1, 1), ones[..., 0])
    index = BatchIndex(SimpleNamespace(take=lambda _: batch), None)
    defaults = {"embedding_rate": 3.0, "weight_decay": 0, "beta_2": 0.95, "max_gradient_norm": None}
    loss = MemberLoss(lambda outputs, target: (outputs * target).sum(-1))
    settings = OptimizerSettings(**defaults | settings)
    group = NetworkGroup([network])
    AutogradStep(group, group, loss, settings, on_gradients=on_gradients)(index, rate)


def test_each_members_gradient_is_clipped_on_its_own():
    network, seen = small_network(), []
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.zero_()
        network.backbone.layers[0].bias.fill_(40)
    head = network.backbone.head

    def watch(batch):
        seen.extend(p.grad.ravel().tolist() for p in (head.weight, head.bias))

    # The hidden unit is 40, so the gradient is slope * (40, 1), whose length is slope * sqrt(1601).
    take_step(network, [1.0, 0.01], 0.1, watch, max_gradient_norm=2.0)
    np.testing.assert_allclose(seen, [[80 / 1601**0.5, 0.4], [2 / 1601**0.5, 0.01]], rtol=1e-5)


def test_only_the_backbones_weight_matrices_decay():
    network = small_network()
    before = {name: p.detach().clone() for name, p in network.named_parameters()}
    take_step(network, [0.0, 0.0], 0.1, weight_decay=2.0)  # No gradient, so only the decay acts.
    for name, parameter in network.named_parameters():
        factor = 0.8 if name in ("backbone.layers.0.weight", "backbone.head.weight") else 1
        torch.testing.assert_close(parameter.detach(), before[name] * factor)


def test_adams_first_step_is_as_long_as_its_groups_learning_rate():
    network = small_network()
    before = {name: p.detach().clone() for name, p in network.named_parameters()}
    take_step(network, [1.0, 1.0], 0.01)
    for name, parameter in network.named_parameters():
        expected = 0.03 if name.startswith("inputs") else 0.12 if "input_scale" in name else 0.01
        assert (parameter - before[name]).abs().ravel().tolist() == pytest.approx(
            [expected] * 2, 0.01
        )


def fit(**parameters):
    """Each epoch is one step, unless batch_size is below 8."""
    X = np.arange(8.0)[:, None]
    options = {"cv": None, "n_members": 1, "learning_rate": 0.5, "random_state": 0}
    return TabEmbedRegressor(backbone=MLP(hidden_layer_sizes=[2]), **options | parameters).fit(
        X, X[:, 0]
    )


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        # A rate is that of the middle of its step: at 5%, 15%, ... of the way. The rise ends at
        # 10%, and the fall starts at 70%.
        ("trapezoid", [0.5, 1, 1, 1, 1, 1, 1, 25 / 30, 15 / 30, 5 / 30]),
        ("cosine", [math.cos(math.pi * (i + 0.5) / 20) ** 2 / (1 if i else 2) for i in range(10)]),
        ("constant", [1] * 10),
    ],
)
def test_the_learning_rate_follows_the_schedule(schedule, shares):
    history = fit(schedule=schedule, max_epochs=10).history_
    assert [row["learning_rate"] / 0.5 for row in history] == pytest.approx(shares)


class LiveBias(Callback):
    def on_train_begin(self, net, **kwargs):
        self.values = []

    def on_batch_end(self, net, **kwargs):
        self.values.append(net.module_.packs[0].backbone.head.bias.item())


@pytest.mark.parametrize(
    ("decay", "retained"),
    # After step t the average keeps (t - 1) / (t + 9) of itself, but no more than the decay.
    [(0.99, [1 / 11, 2 / 12, 3 / 13]), (0.1, [1 / 11, 0.1, 0.1]), (None, [0, 0, 0])],
)
def test_the_kept_weights_are_the_moving_average(decay, retained):
    live = LiveBias()
    model = fit(max_epochs=4, ema_decay=decay, callbacks=[live])
    expected = live.values[0]
    for share, value in zip(retained, live.values[1:], strict=True):
        expected = share * expected + (1 - share) * value
    assert model._model.packs[0].network.backbone.head.bias.item() == pytest.approx(
        expected, rel=1e-5
    )


def test_within_an_epoch_the_average_takes_every_fourth_step():
    live = LiveBias()
    model = fit(max_epochs=1, batch_size=1, learning_rate=0.05, callbacks=[live])
    retained = 4 / 14 * 5 / 15 * 6 / 16 * 7 / 17
    expected = retained * live.values[3] + (1 - retained) * live.values[7]
    assert model._model.packs[0].network.backbone.head.bias.item() == pytest.approx(
        expected, rel=1e-5
    )
