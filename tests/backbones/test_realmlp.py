import pytest
import torch
import torch.nn.functional as F

from sktabembed import TabEmbedClassifier, TabEmbedRegressor
from sktabembed._nn.backbone import BackboneSpec
from sktabembed._nn.realmlp import ParametricActivation, ScaledDense
from sktabembed.backbones import BackboneInfo, RealMLP

SMALL = RealMLP(hidden_layer_sizes=(16, 16))
# A fit that ends where it started.
UNTRAINED = {"learning_rate": 1e-12, "max_epochs": 1, "random_state": 0}


def test_a_half_faded_mish_matches_the_worked_example():
    activation = ParametricActivation(1, 1, "mish")
    activation.share.data.fill_(0.5)
    assert activation(torch.ones(1, 1, 1)).item() == pytest.approx(0.932549, abs=1e-6)


@pytest.mark.parametrize(("name", "bend"), [("selu", F.selu), ("mish", F.mish)])
def test_the_network_and_its_gradients_equal_the_formulas(name, bend):
    description = RealMLP(hidden_layer_sizes=[9], activation=name, dropout=0)
    module = description.build(BackboneInfo(d_in=4, d_out=2)).double()
    for parameter in module.parameters():
        parameter.data.normal_(generator=torch.Generator().manual_seed(parameter.numel()))
    net, x = module.packed, torch.linspace(-60, 60, 28).double().view(7, 4) ** 3 / 3600
    z = (x * net.scale[0]) @ net.layers[0].weight[0] / 2 + net.layers[0].bias[0]
    share = net.activations[0].share[0]
    expected = ((1 - share) * z + share * bend(z)) @ net.head.weight[0] / 3 + net.head.bias[0]
    torch.testing.assert_close(module(x), expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), list(module.parameters())) for y in (module(x), expected))
    )


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_a_hidden_unit_starts_with_a_deviation_of_one_and_its_zero_among_the_rows(
    orders, is_wrapped
):
    class Wrapped(RealMLP):
        def build(self, info):
            return torch.nn.Sequential(super().build(info))

    (X, y), seen = orders, []
    backbone = Wrapped(**SMALL.get_params()) if is_wrapped else SMALL
    model = TabEmbedRegressor(backbone=backbone, cv=None, n_members=1, **UNTRAINED).fit(X, y)
    for part in model._model.packs[0].network.modules():
        if isinstance(part, ScaledDense):
            part.register_forward_hook(lambda _, __, z: seen.append(z.flatten(0, -2)))
    model.predict(X)
    assert seen.pop().abs().max() < 1e-6  # The head starts at zero.
    z = torch.cat(seen, dim=1)
    torch.testing.assert_close(z.std(0, correction=0), torch.ones(32), atol=1e-3, rtol=0)
    assert ((z.amin(0) < 0) & (z.amax(0) > 0)).all()


def test_a_layer_whose_input_is_constant_keeps_its_weights():
    rng = torch.Generator().manual_seed(0)
    layer = ScaledDense(BackboneSpec(rng, 1, [0], 1), 3, 4)
    before, x = layer.weight.detach().clone(), torch.full((1, 9, 3), 0.7)
    layer.start(x, rng)
    assert torch.equal(layer.weight, before)
    torch.testing.assert_close(layer(x), torch.zeros(1, 9, 4))


def test_the_rates_are_those_of_the_specification(orders):
    model = TabEmbedRegressor(backbone=SMALL, **UNTRAINED).fit(*orders)
    network = model._model.packs[0].network
    names = {id(parameter): name for name, parameter in network.named_parameters()}
    groups = network.parameter_groups(
        model._model.packs[0].architecture.embedding.learning_rate_factor
    )
    found = {names[id(p)]: (g["factor"], g["decays"]) for g in groups for p in g["params"]}
    assert found["backbone.scale"] == (6, True)
    assert found["backbone.layers.0.weight"] == found["backbone.head.weight"] == (1, True)
    assert found["backbone.head.bias"] == found["backbone.activations.1.share"] == (0.1, False)
    assert found["inputs.tokens.numbers.mix"] == (pytest.approx(0.1), False)


@pytest.mark.parametrize(
    ("kind", "activation", "rate"),
    [(TabEmbedRegressor, "mish", 0.2), (TabEmbedClassifier, "selu", 0.04)],
)
def test_the_task_decides_the_activation_and_the_rate(orders, kind, activation, rate):
    X, y = orders
    model = kind(backbone=SMALL, max_epochs=1).fit(X, y > 4)
    assert model._model.packs[0].network.backbone.activations[0].activation == activation
    assert model.learning_rate_ == rate


@pytest.mark.parametrize(("loss", "rate"), [("squared_error", 0.2), ("poisson", 0.04)])
def test_a_fit_of_two_steps_an_epoch_starts_calmly(orders, loss, rate):
    """A wild start would look like overfitting, and patience would end the fit."""
    X, y = orders
    model = TabEmbedRegressor(embedding="none", backbone="realmlp", loss=loss, random_state=2)
    model.set_params(max_epochs=40).fit(X[:330], y[:330] + 3)
    assert (model.learning_rate_, model.stop_reason_) == (rate, "max_epochs")
    assert model.score(X[330:], y[330:] + 3) > 0.9
    # The 12th of 80 steps is 11.5 / 24 of the way through a warm-up that takes 30% of them.
    assert model.history_[5]["learning_rate"] == pytest.approx(rate * 11.5 / 24)


def test_partial_fit_learns_from_its_first_call_on(orders):
    X, y = orders
    model = TabEmbedRegressor(backbone=SMALL, batch_size=32, random_state=0)
    scores = [model.partial_fit(X[:300], y[:300]).score(X[300:], y[300:]) for _ in range(8)]
    assert scores[-1] > max(0.8, scores[0])
