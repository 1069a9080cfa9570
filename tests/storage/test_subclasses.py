"""A user's subclasses of the public classes."""

import dataclasses
import gzip
import io
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from sklearn.base import clone
from torch import nn

from sktabembed import TabEmbedRegressor, TanhEmbedMLPRegressor
from sktabembed.backbones import MLP, BackboneInfo, FTTransformer, ResNet
from sktabembed.embeddings import DenseEmbedding, PiecewiseLinearEmbedding, TanhEmbedding

X = np.random.default_rng(0).normal(size=(60, 2))


class Squashed(MLP):
    def build(self, info):
        return nn.Sequential(super().build(info), nn.Tanh())


class Dropped(TanhEmbedding):
    def build(self, info):
        return nn.Sequential(super().build(info), nn.Dropout(0.1))


class SquashedTransformer(FTTransformer):
    def build(self, info):
        return nn.Sequential(super().build(info), nn.Tanh())


class Borrowed:
    def __init__(self, description):
        self.description = description

    def build(self, info):
        return self.description.build(info)


@pytest.mark.parametrize(
    ("embedding", "backbone"),
    [
        (Dropped(), Squashed()),
        (Borrowed(PiecewiseLinearEmbedding(n_bins=4)), SquashedTransformer()),
        (Borrowed(DenseEmbedding()), Borrowed(ResNet())),
    ],
)
def test_a_model_built_on_ours_is_pickled_without_private_names(quick, embedding, backbone):
    model = TabEmbedRegressor(embedding=embedding, backbone=backbone, **quick).fit(X, X[:, 0])
    content, state = pickle.dumps(model), torch.get_rng_state()
    assert b"sktabembed._" not in content
    restored = pickle.loads(content)
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(restored.predict(X), model.predict(X))


@pytest.mark.parametrize("replaces_head", [False, True])
def test_a_built_module_is_pickled_as_the_user_left_it(replaces_head):
    module = MLP().build(BackboneInfo(d_in=2, d_out=1)).eval()
    module.packed.layers[0].requires_grad_(False).weight.mul_(2)
    if replaces_head:
        module.packed.head = nn.Linear(64, 3)
    restored, rows = pickle.loads(pickle.dumps(module)), torch.tensor([[0.5, -1.0]])
    assert torch.equal(restored(rows), module(rows))
    assert [p.requires_grad for p in restored.parameters()] == [
        p.requires_grad for p in module.parameters()
    ]


class FromScript(pickle.Unpickler):
    def find_class(self, module, name):
        return globals()[name] if module == "__main__" else super().find_class(module, name)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_an_old_pickle_that_names_the_packed_modules_opens():
    path = Path(__file__).parent / "subclasses" / "format1.pickle.gz"
    content = gzip.decompress(path.read_bytes())
    assert b"sktabembed._nn" in content
    model, rows, expected = FromScript(io.BytesIO(content)).load()
    np.testing.assert_allclose(model.predict(rows), expected, atol=1e-5)


def test_a_dataclass_inherits_the_parameters_of_a_preset(quick):
    @dataclasses.dataclass(kw_only=True, eq=False, repr=False)
    class Tagged(TanhEmbedMLPRegressor):
        tag: str = "mine"
        dropout: float = 0.3

    expected = TanhEmbedMLPRegressor(**quick, dropout=0.3)
    model = clone(Tagged(**quick))
    assert model.get_params() == expected.get_params() | {"tag": "mine"}
    np.testing.assert_array_equal(
        model.fit(X, X[:, 0]).predict(X), expected.fit(X, X[:, 0]).predict(X)
    )
    assert not dataclasses.is_dataclass(expected)


def test_the_fields_that_a_user_adds_to_a_backbone_are_not_checked_or_passed_on():
    @dataclasses.dataclass(kw_only=True, eq=False, repr=False)
    class Flagged(ResNet):
        flag: bool = None

    assert Flagged().build(BackboneInfo(d_in=2, d_out=3))(torch.eye(2)).shape == (2, 3)
    with pytest.raises(ValueError, match="dropout must be a number of at least 0 and below 1"):
        Flagged(dropout=1).build(BackboneInfo(d_in=2, d_out=3))
