import numpy as np
import pytest
import torch
from sklearn.cluster import FeatureAgglomeration, KMeans

from sktabembed import TabEmbedRegressor
from sktabembed.embeddings import (
    EmbeddingInfo,
    LinearEmbedding,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
    TanhEmbedding,
    TokenEmbedding,
)
from sktabembed.preprocessing import SpearmanKMeans

KINDS = [
    LinearEmbedding,
    TanhEmbedding,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
    TokenEmbedding,
]
COLUMNS = [[1, 2, 3, 4, 5], [5, 4, 3, 2, 1], [1, 4, 9, 16, 25], [9, 7, 4, 1, 2]]


@pytest.mark.parametrize(("sharing", "count"), [("private", 256), ("order", 128), ("shared", 32)])
def test_parameter_counts_match_the_worked_example(sharing, count):
    module = LinearEmbedding(d_embedding=16, sharing=sharing).build(EmbeddingInfo(n_features=8))
    assert sum(p.numel() for p in module.parameters()) == count


@pytest.mark.parametrize("kind", KINDS)
def test_n_parameters_falls_by_the_share_of_groups(kind, quick):
    X = np.random.default_rng(0).normal(size=(100, 4))
    private, halved, shared = (
        TabEmbedRegressor(embedding=kind(sharing=sharing), **quick).fit(X, X[:, 0]).n_parameters_
        for sharing in ("private", "order", "shared")
    )
    assert private - halved == 2 * (halved - shared) > 0


@pytest.mark.parametrize("kind", KINDS)
def test_features_of_one_group_get_the_same_embedding(build, kind):
    module = build(kind(sharing=["a", "b", "a"]), *[[0, 1, 2]] * 3)
    first, second, third = module(torch.full((1, 3), 0.5))[0]
    torch.testing.assert_close(first, third)
    assert not torch.allclose(first, second)


@pytest.mark.parametrize(
    ("sharing", "expected"),
    [
        ("order", [0, 0, 1, 1]),
        ("correlation", [0, 1, 0, 1]),
        (SpearmanKMeans(2), [0, 1, 0, 1]),
        (FeatureAgglomeration(2), [0, 0, 1, 0]),
    ],
)
def test_schemes(build, sharing, expected):
    assert build(LinearEmbedding(sharing=sharing), *COLUMNS).packed.groups.tolist() == expected


def test_order_makes_blocks_that_differ_by_one_at_most(build):
    module = build(LinearEmbedding(sharing="order", n_groups=2), *[[0]] * 5)
    assert module.packed.groups.tolist() == [0, 0, 0, 1, 1]


def test_bins_groups_features_with_similar_numbers_of_bins():
    y = np.arange(168)
    X = np.column_stack([y * count // 168 for count in (8, 2, 7, 3)]).astype(np.float32)
    description = TokenEmbedding(strategy="target", min_samples_leaf=1, sharing="bins")
    module = description.build(EmbeddingInfo(n_features=4, X=X, y=y[:, None]))
    assert module.packed.groups.tolist() == [0, 1, 0, 1]
    assert module.packed.table_sizes.tolist() == [[8, 3]]


def test_labels_may_be_given_for_every_column_of_a_mixed_frame(orders, quick):
    embedding = LinearEmbedding(sharing=["a", "b", "a", None, None])
    model = TabEmbedRegressor(embedding=embedding, **quick).fit(*orders)
    assert model._model.packs[0].network.embedding.groups.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("sharing", "message"),
    [([0, 1], "sharing has 2 labels"), ("bins", "strategy='target'"), (KMeans(2), "group columns")],
)
def test_impossible_sharing_is_refused(orders, sharing, message):
    with pytest.raises(ValueError, match=message):
        TabEmbedRegressor(embedding=LinearEmbedding(sharing=sharing)).fit(*orders)


def test_a_transformer_with_shared_tokens_warns_unless_positions_tell_them_apart(orders, quick):
    embedding = LinearEmbedding(d_embedding=8, sharing="shared")
    model = TabEmbedRegressor(embedding=embedding, backbone="ft_transformer", **quick)
    with pytest.warns(UserWarning, match="cannot tell apart"):
        model.fit(*orders)
    model.set_params(positional_embedding="pre_add").fit(*orders)
