import numpy as np
import pytest
import torch
from torch import nn

from sktabembed import TabEmbedRegressor
from sktabembed._nn.backbone import BackboneSpec
from sktabembed._nn.members import member_gradients, member_state
from sktabembed._nn.tabm import EnsembleDense
from sktabembed._nn.transformer import Attention, ReGLU
from sktabembed._training.losses import MemberLoss, squared_error
from sktabembed.backbones import MLP, BackboneInfo, FTTransformer, RealMLP, ResNet, TabM
from sktabembed.embeddings import LinearEmbedding, TanhEmbedding


def plain_mlp(widths):
    return MLP(
        hidden_layer_sizes=widths, activation="relu", input_scale=False, sparse_first_layer=False
    )


def frame(n_members=1, input_features=(0, 1, 2), **sizes):
    return BackboneSpec(
        torch.Generator().manual_seed(0), n_members, list(input_features), 2, **sizes
    )


@pytest.mark.parametrize(
    ("embedding", "backbone", "expected"),
    [
        ("none", plain_mlp((384, 384)), 151_681),
        ("none", plain_mlp((586, 65)), 43_495),
        (TanhEmbedding(d_embedding=30, layers="LT", skip=False), plain_mlp((586, 65)), 179_927),
        ("none", ResNet(d_block=192), 299_137),
        (
            LinearEmbedding(d_embedding=192, layers="L"),
            FTTransformer(n_blocks=3, n_heads=8),
            894_913,
        ),
        ("none", TabM(k=32, d_block=512), 676_128),
        ("none", TabM(k=32, d_block=512, mini=True), 546_592),
    ],
)
def test_parameter_counts_match_the_reference_code(embedding, backbone, expected):
    X = np.random.default_rng(0).normal(size=(5, 8))
    model = TabEmbedRegressor(embedding=embedding, backbone=backbone, n_members=1, max_epochs=1)
    assert model.fit(X, X[:, 0]).n_parameters_ == expected


@pytest.mark.parametrize(
    ("backbone", "sizes"),
    [
        (MLP(dropout=0), {"n_embedded": 3}),
        (ResNet(dropout=0, residual_dropout=0), {}),
        (RealMLP(dropout=0), {}),
        (TabM(dropout=0), {}),
        (TabM(dropout=0, mini=True), {}),
        (FTTransformer(ffn_dropout=0, residual_dropout=0), {"d_token": 8}),
        (
            FTTransformer(ffn_dropout=0, residual_dropout=0),
            {"d_token": 8, "position": "post_concat", "d_position": 4},
        ),
    ],
)
def test_a_packed_member_equals_the_same_network_alone(backbone, sizes):
    packed, alone = (backbone._pack(frame(n, **sizes)).double() for n in (3, 1))
    nn.init.normal_(packed.head.weight)  # RealMLP's starts at zero, which would hide the rest.
    for single, member in zip(member_state(alone, 0), member_state(packed, 1), strict=True):
        single.copy_(member)
    x = torch.randn(3, 7, 3, *[8] * ("d_token" in sizes), dtype=torch.float64)
    outputs = packed(x), alone(x[1:2])
    torch.testing.assert_close(outputs[0][1], outputs[1][0])
    for output in outputs:
        output.square().sum().backward()
    gradients = member_gradients(packed, 1)
    assert len(gradients) == len(list(packed.parameters()))
    torch.testing.assert_close(gradients, member_gradients(alone, 0))
    torch.testing.assert_close(member_state(packed, 1), member_state(alone, 0))


def linear(dense):
    layer = nn.Linear(*dense.weight.shape[1:])
    layer.load_state_dict({"weight": dense.weight[0].T, "bias": dense.bias[0, 0]})
    return layer


def test_the_mlp_equals_torchs_own_layers():
    module = plain_mlp((5, 4)).build(BackboneInfo(d_in=3, d_out=2)).eval()
    first, second, head = map(linear, [*module.packed.layers, module.packed.head])
    x = torch.randn(7, 3)
    torch.testing.assert_close(module(x), head(second(first(x).relu()).relu()))


def test_a_sparse_first_layer_stays_sparse_in_whole_features(orders, quick):
    model = TabEmbedRegressor(embedding=TanhEmbedding(d_embedding=2), **quick).fit(*orders)
    linked = model._model.packs[0].network.backbone.layers[0].weight != 0
    assert torch.equal(linked[:, 0:6:2], linked[:, 1:6:2])
    assert 0.5 < linked[:, :6].float().mean() < 0.9
    assert linked[:, 6:].all()


def test_the_resnet_equals_torchs_own_layers():
    description = ResNet(n_blocks=1, d_block=4, dropout=0, residual_dropout=0)
    module = description.build(BackboneInfo(d_in=3, d_out=2))
    net, x = module.packed, torch.randn(7, 3)
    first, up, down, head = map(linear, [net.first, net.blocks[0][1], net.blocks[0][4], net.head])
    inner, last = nn.BatchNorm1d(4, momentum=None), nn.BatchNorm1d(4, momentum=None)
    for training in (True, False):
        for part in (module, inner, last):
            part.train(training)
        expected = head(last(first(x) + down(up(inner(first(x))).relu())).relu())
        torch.testing.assert_close(module(x), expected)


def test_attention_equals_torchs_own():
    ours, theirs = Attention(frame(d_token=8), 2, 0), nn.MultiheadAttention(8, 2, batch_first=True)
    theirs.in_proj_weight.data = torch.cat(
        [p.weight[0].T for p in (ours.query, ours.key, ours.value)]
    )
    theirs.out_proj.weight.data = ours.output.weight[0].T
    x = torch.randn(5, 3, 8)
    torch.testing.assert_close(ours(x[None], x[None])[0], theirs(x, x, x)[0])


def test_reglu_matches_the_worked_example():
    assert ReGLU()(torch.tensor([1.0, 2, -3, 4])).tolist() == [0, 8]


def test_a_tabm_layer_matches_the_worked_example():
    layer = EnsembleDense(frame(), 1, 2, 2, scaled=True)
    values = {"before": [1, -1], "weight": [[1, 2], [3, 4]], "after": [2, 1], "bias": [0.5, 0]}
    for name, value in values.items():
        getattr(layer, name).data[:] = torch.tensor(value)
    assert layer(torch.tensor([[[[1.0, 2]]]])).ravel().tolist() == [-9.5, -6]


def test_tabm_trains_on_the_mean_of_its_heads_losses():
    outputs, one = torch.tensor([0.0, 2]).view(1, 1, 2, 1), torch.ones(1, 1)
    assert MemberLoss(squared_error)(outputs, one[..., None], one).item() == 1


def test_tabms_first_scaling_has_one_draw_a_feature():
    embedded = TabM()._pack(frame(input_features=[0, 0, 1], n_embedded=3)).adapter
    assert torch.equal(embedded[..., 0], embedded[..., 1])
    assert not torch.equal(embedded[..., 0], embedded[..., 2])
    assert TabM()._pack(frame()).adapter.unique().tolist() == [-1, 1]


@pytest.mark.parametrize("position", ["post_add", "post_concat"])
def test_a_post_positional_embedding_gets_a_gradient_for_each_feature(position):
    transformer = FTTransformer()._pack(frame(d_token=8, position=position, d_position=8))
    transformer(torch.randn(1, 9, 3, 8)).square().sum().backward()
    first, second, _ = transformer.position[1].vectors.grad[0, 0]
    assert first.abs().sum() > 0
    assert not torch.allclose(first, second)
