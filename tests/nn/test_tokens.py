"""Categories and meta-features."""

import pickle

import numpy as np
import pytest
import torch

from sktabembed import TabEmbedRegressor
from sktabembed._nn.inputs import Codes, Lookup, OneHot, PositionFusion, TypeFusion
from sktabembed.backbones import FTTransformer

FREQUENCIES = [[0.25, 0.75], [0.5, 0.25, 0.25]]
CODES = torch.tensor([[[1, 0], [-1, 2]]], dtype=torch.int32)


def test_one_hot_is_centred_so_that_an_unknown_level_is_the_average_one():
    expected = [[-0.25, 0.25, 0.5, -0.25, -0.25], [0, 0, -0.5, -0.25, 0.75]]
    assert OneHot(FREQUENCIES)(CODES)[0].tolist() == expected


def test_plain_codes_give_an_unknown_level_the_mean():
    assert Codes(FREQUENCIES)(CODES)[0].tolist() == [[1, 0], [0.75, 2]]


def test_a_lookup_gives_an_unknown_level_the_bias_alone():
    lookup = Lookup(torch.Generator(), 1, [2, 3], 1)
    lookup.table.data[0, :, 0] = torch.tensor([1.0, 2, 3, 4, 5])
    lookup.bias.data[0, 0, :, 0] = torch.tensor([10.0, 20])
    assert lookup(CODES)[0, ..., 0].tolist() == [[12, 23], [10, 25]]


@pytest.mark.parametrize(
    ("fusion", "expected"),
    [("additive", [2, -3]), ("gating", [1, -2.924234]), ("gating_sum", [2.5, -3.268941])],
)
def test_type_fusions_match_the_worked_example(fusion, expected):
    module = TypeFusion(torch.Generator(), 1, [2], 2, fusion)
    module.vectors.data[0, 2] = torch.tensor([0.0, 1])
    if module.gate is not None:
        module.gate.data[0] = torch.eye(2)
    fused = module(torch.tensor([[[[2.0, -4]]]]))
    np.testing.assert_allclose(fused.detach().ravel(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("fusion", "expected"), [("pre_add", [1.5, 1]), ("pre_concat", [1, 2, 0.5, -1])]
)
def test_position_fusions_match_the_worked_example(fusion, expected):
    module = PositionFusion(torch.Generator(), 1, 1, 2, fusion)
    module.vectors.data[:] = torch.tensor([0.5, -1])
    assert module(torch.tensor([[[[1.0, 2]]]])).ravel().tolist() == expected


@pytest.mark.parametrize(
    ("position", "d_head"), [("pre_concat", 10), ("post_add", 6), ("post_concat", 12)]
)
def test_d_pos_is_the_width_of_the_positional_vectors(orders, quick, position, d_head):
    model = TabEmbedRegressor(backbone=FTTransformer(n_blocks=1, n_heads=2), d_pos=6, **quick)
    model.set_params(positional_embedding=position, embedding__d_embedding=4).fit(*orders)
    assert pickle.loads(pickle.dumps(model)).transform(orders[0]).shape[1] == 2 * d_head
    with pytest.raises(ValueError, match="'pre_add' adds to tokens of width 4, and d_pos is 6"):
        model.set_params(positional_embedding="pre_add").fit(*orders)
