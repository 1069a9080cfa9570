"""Each fast path against the plain formula, for outputs and gradients."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sktabembed._model.architecture import Allowance
from sktabembed._nn.bins import PiecewiseLinear
from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.inputs import OneHot
from sktabembed._nn.layers import Dense, Dropout, interpolate
from sktabembed._nn.tanh import TanhSteps
from sktabembed.preprocessing import PiecewiseLinearEncoder


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def assert_same(fast, plain, parameters, tolerance=1e-4):
    probe = torch.randn(plain.shape, generator=seeded())
    gradients = [torch.autograd.grad((y * probe).sum(), parameters) for y in (fast, plain)]
    for a, b in [(fast, plain), *zip(*gradients, strict=True)]:
        assert (a - b).norm() <= tolerance * b.norm() + 1e-6


@given(st.sampled_from([2, 7]), st.integers(1, 50), st.integers(0, 99))
def test_interpolation(n_knots, n_points, seed):
    rng = seeded(seed)
    table = torch.randn(n_knots, 3, generator=rng, requires_grad=True)
    index = torch.randint(n_knots - 1, (2, n_points), generator=rng)
    fraction = (3 * torch.rand(2, n_points, generator=rng) - 1).requires_grad_()
    plain = torch.lerp(table[index], table[index + 1], fraction[..., None])
    assert_same(interpolate(table, index, fraction), plain, [table, fraction])
    torch.testing.assert_close(interpolate(table.detach(), index, fraction), plain)


# The gradients differ where the ReLU bends between two knots.
@pytest.mark.parametrize("groups", [[0, 1, 2], [0, 1, 0]])
@pytest.mark.parametrize(
    ("n_knots", "on_knots", "tolerance"),
    [(None, False, 1e-4), (65, True, 1e-4), (4097, False, 0.1)],
)
def test_tanh(groups, n_knots, on_knots, tolerance):
    layout = EmbeddingSpec(seeded(), 2, groups, 4)
    steps = TanhSteps(layout, n_units=48, mixed=True, init="grid", slopes=[6, 72], n_knots=n_knots)
    x = 2 * torch.rand(2, 200, 3, generator=seeded()) - 1
    x = (32 * x).round() / 32 if on_knots else x
    x.requires_grad_(n_knots is None)
    weight, bias, mix, mix_bias = (p[:, groups] for p in steps.parameters())
    plain = (torch.tanh(weight * x.mT[..., None] + bias) @ mix + mix_bias).relu().transpose(1, 2)
    assert_same(steps(x), plain, [*steps.parameters(), *[x] * (n_knots is None)], tolerance)
    steps.freeze()
    assert (steps(x) - plain).norm() <= tolerance * plain.norm()


def test_piecewise_linear_against_the_public_encoder():
    values = np.random.default_rng(0).normal(size=(50, 1))
    encoder = PiecewiseLinearEncoder(6).fit(values[:30])
    edges = torch.tensor(encoder.bin_edges_[0], dtype=torch.float32).view(1, 1, -1)
    module = PiecewiseLinear(EmbeddingSpec(seeded(), 1, [0], 4), edges, "L")
    plain = (
        torch.tensor(encoder.transform(values)).float() @ module.weight[0, 0] + module.bias[0, 0]
    )
    fast = module(torch.tensor(values).float()[None])[0, :, 0]
    assert_same(fast, plain, list(module.parameters()))


def test_dropout_drops_each_unit_at_its_rate_and_keeps_the_mean():
    dropout, ones = Dropout(seeded(), 0.25), torch.ones(40, 50)
    outputs = torch.stack([dropout(ones) for _ in range(2000)])
    assert outputs.unique().tolist() == pytest.approx([0, 4 / 3])
    np.testing.assert_allclose((outputs == 0).float().mean(0), 0.25, atol=0.06)
    assert dropout.eval()(ones) is ones


@pytest.mark.parametrize("n_rows", [3, 300])
@pytest.mark.parametrize(("n_members", "d_in", "d_out"), [(1, 5, 1), (3, 1, 4), (2, 70, 33)])
def test_a_frozen_layer_gives_the_plain_product(n_rows, n_members, d_in, d_out):
    layer = Dense(seeded(), n_members, d_in, d_out).requires_grad_(False)
    layer.freeze()
    x = torch.randn(n_members, n_rows, d_in, generator=seeded())
    plain = x.numpy().astype(float) @ layer.weight.numpy() + layer.bias.numpy()
    np.testing.assert_allclose(layer(x), plain, atol=1e-5)


def test_members_that_share_their_rows_get_what_their_own_copies_would_give():
    layout = EmbeddingSpec(seeded(), 3, [0, 1, 0], 4)
    steps = TanhSteps(layout, n_units=8, mixed=True, init="grid", slopes=[6], n_knots=9)
    x = (3 * torch.rand(20, 3, generator=seeded()) - 1.5).expand(3, -1, -1)
    trained = steps(x.clone())
    steps.freeze()
    torch.testing.assert_close(steps(x), trained)
    codes = torch.tensor([[1], [-1]], dtype=torch.int32).expand(3, -1, -1)
    assert OneHot([[0.25, 0.75]])(codes).tolist() == [[[-0.25, 0.25], [0, 0]]] * 3


def test_an_allowance_refuses_a_tensor_before_it_is_made():
    with Allowance(10):
        assert torch.ones(2, 3).sum() + torch.zeros((4,)).sum() == 6
        with pytest.raises(OverflowError):
            torch.rand(2**20, 2**20)
