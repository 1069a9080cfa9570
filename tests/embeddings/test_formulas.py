"""The worked examples of the two papers' embeddings."""

import math

import numpy as np
import pytest
import torch

from sktabembed.embeddings import (
    DenseEmbedding,
    EmbeddingInfo,
    LinearEmbedding,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
    TanhEmbedding,
    TokenEmbedding,
)

FIRST = {"weight": [2.0, -1], "bias": [-0.5, 0.25]}
M, C = [[1.0, 2], [3, -1]], [0.5, -0.1]
EDGES, VECTORS = [0, 1, 3, 7], [[1.0, 0], [0, 2], [-1, 1]]


def assert_maps(module, inputs, expected):
    outputs = module(torch.tensor(inputs, dtype=torch.float32)[:, None])[:, 0]
    np.testing.assert_allclose(outputs.detach(), expected, atol=2e-6)


@pytest.mark.parametrize(
    ("kind", "layers", "second", "expected"),
    [
        (LinearEmbedding, "LR", {}, [0.5, 0]),
        (LinearEmbedding, "LRLR", {"trailing__weight": M, "trailing__bias": C}, [1.0, 0.9]),
        (TanhEmbedding, "LT", {}, [0.462117, -0.244919]),
        (TanhEmbedding, "LTLR", {"mix": M, "mix_bias": C}, [0.227361, 1.069153]),
    ],
)
def test_the_tanh_papers_four_variants(build, kind, layers, second, expected):
    module = build(kind(d_embedding=2, layers=layers, init="standard"), [0], **FIRST, **second)
    assert_maps(module, [0.5], [expected])


@pytest.mark.parametrize(
    ("outer", "expected"), [("identity", [-0.272639, 1.069153]), ("tanh", [-0.266079, 0.789142])]
)
def test_the_outer_activation_follows_the_second_layer(build, outer, expected):
    description = TanhEmbedding(d_embedding=2, init="standard", outer_activation=outer)
    assert_maps(build(description, [0], **FIRST, mix=M, mix_bias=[0, -0.1]), [0.5], [expected])


def test_a_steep_unit_is_a_soft_threshold(build):
    module = build(TanhEmbedding(d_embedding=1, layers="LT"), [0], weight=[30.0], bias=[-6.0])
    assert_maps(module, [0.2, 0.3, -9], [[0], [0.995055], [-1]])


@pytest.mark.parametrize(
    ("layers", "expected"), [("L0", [2, -2]), ("L0R", [2, 0]), ("L", [2.5, -1.5]), ("LR", [2.5, 0])]
)
def test_linear_layers(build, layers, expected):
    bias = {} if "0" in layers else {"bias": [0.5, 0.5]}
    module = build(LinearEmbedding(d_embedding=2, layers=layers), [0], weight=[1.0, -1], **bias)
    assert_maps(module, [2], [expected])


def test_piecewise_linear_interpolates_and_extrapolates(build):
    description = PiecewiseLinearEmbedding(d_embedding=2, n_bins=3, layers="L")
    module = build(description, EDGES, weight=VECTORS, bias=[0.5, 0.5])
    expected = [[-0.5, 0.5], [1, 0.5], [1.5, 0.5], [1.5, 1.5], [0.5, 3.5], [0, 4]]
    assert_maps(module, [-1, 0.5, 1, 2, 7, 9], expected)


def test_a_token_is_its_bins_vector_times_the_value(build):
    module = build(TokenEmbedding(d_embedding=2, n_bins=3), EDGES, weight=VECTORS)
    assert_maps(module, [-1, 1, 2, 9], [[-1, 0], [0, 2], [0, 4], [-9, 9]])


@pytest.mark.parametrize(
    ("kind", "expected"), [(PiecewiseLinearEmbedding, [4.5, 0]), (TokenEmbedding, [9, 9])]
)
def test_padding_bins_stay_out_of_the_output(build, kind, expected):
    # The second column has one bin, from 0 to 2, and the third is constant.
    weight = [1.0, 1, 1] + [1, 99, 99] * 2
    description = kind(d_embedding=1, n_bins=3, layers="L0")
    module = build(description, EDGES, [0, 0, 0, 2], [5] * 4, weight=weight)
    assert module(torch.full((1, 3), 9.0))[0, 1:, 0].tolist() == expected


def test_tabms_form_starts_as_a_straight_line(build):
    module = build(PiecewiseLinearEmbedding(n_bins=3, layers="L+L0"), EDGES)
    low, middle, high = module(torch.tensor([[0.0], [2], [4]]))
    torch.testing.assert_close(middle, (low + high) / 2)
    assert not torch.allclose(low, high)
    middle.sum().backward()
    assert module.packed.weight.grad[0, 0, :, 0].tolist() == [1, 0.5, 0]


def test_periodic_gives_sines_then_cosines(build):
    description = PeriodicEmbedding(d_embedding=4, n_frequencies=2, layers="L0")
    module = build(description, [0], frequency=[0.5, 1], weight=np.eye(4).tolist())
    assert_maps(module, [0.25], [[0.707107, 1, 0.707107, 0]])


@pytest.mark.parametrize(
    ("description", "expected"),
    [
        (LinearEmbedding(d_embedding=30), 2 * 8 * 30),
        (TanhEmbedding(d_embedding=30, layers="LT"), 2 * 8 * 30),
        (LinearEmbedding(d_embedding=30, layers="LRLR"), 3 * 8 * 30 + 8 * 30**2),
        (TanhEmbedding(d_embedding=30, init="principled"), 3 * 8 * 30 + 8 * 30**2),
        (DenseEmbedding(d_embedding=30), 9 * 8 * 30),
    ],
)
def test_parameter_counts_and_shapes(description, expected):
    module = description.build(EmbeddingInfo(n_features=8))
    assert sum(p.numel() for p in module.parameters()) == expected
    assert module(torch.zeros(5, 8)).shape == (5, 8, 30)


@pytest.mark.parametrize(
    ("description", "name", "bound"),
    [
        (LinearEmbedding(init="standard"), "weight", 0.447214),
        (LinearEmbedding(init="standard"), "bias", 1),
        (LinearEmbedding(init="uniform"), "weight", 0.182574),
        (LinearEmbedding(init="principled"), "weight", 30),
        (LinearEmbedding(init="principled"), "bias", 42.426407),
        (LinearEmbedding(init="standard", layers="LRLR"), "trailing.weight", 0.081650),
        (TanhEmbedding(init="standard"), "weight", 0.662266),
        (TanhEmbedding(init="standard"), "mix", 0.081650),
        (TanhEmbedding(init="standard", outer_activation="tanh"), "mix", 0.120913),
        (TanhEmbedding(init="standard"), "mix_bias", 1),
        (TanhEmbedding(init="uniform"), "bias", 0.182574),
        (TanhEmbedding(init="principled"), "weight", 15),
        (TanhEmbedding(init="principled", slope=30), "bias", 30),
    ],
)
def test_starting_values_fill_the_papers_bounds(build, description, name, bound):
    module = build(description.set_params(d_embedding=30), *[[0]] * 8)
    assert 0.97 * bound < module.packed.get_parameter(name).abs().max() <= bound * 1.00001


@pytest.mark.parametrize(("slope", "inside", "at_the_ends"), [("auto", 1, 0.5), (30, 0.5, 0.25)])
def test_the_coverage_lemma(build, slope, inside, at_the_ends):
    description = TanhEmbedding(d_embedding=30, layers="LT", init="principled", slope=slope)
    outputs = build(description, *[[0]] * 5000)(torch.tensor([[0.0], [-1], [1]]).expand(3, 5000))
    active = (outputs.abs() <= math.tanh(0.5)).sum(2).float().mean(1)
    np.testing.assert_allclose(active, [inside, at_the_ends, at_the_ends], atol=0.04)


def test_the_grid_puts_one_threshold_in_each_cell(build):
    steps = build(TanhEmbedding(n_thresholds=10), [0]).packed
    thresholds = (-steps.bias / steps.weight).detach().ravel()
    assert np.histogram(thresholds, np.linspace(-1, 1, 11))[0].tolist() == [1] * 10
