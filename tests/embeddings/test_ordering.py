import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from sktabembed import TabEmbedRegressor
from sktabembed._nn.ordering import triplet_loss
from sktabembed.embeddings import EmbeddingInfo, PiecewiseLinearEmbedding, TokenEmbedding

EDGES, VECTORS = [0, 1, 3, 7], [[1.0, 0], [0, 2], [-1, 1]]


def test_the_cosine_penalty_matches_the_worked_example_and_skips_a_single_bin(build):
    description = PiecewiseLinearEmbedding(d_embedding=2, n_bins=3, order_penalty=2)
    module = build(description, EDGES, [0, 0, 0, 1], weight=[VECTORS, VECTORS])
    assert module.packed.penalty(1).item() == pytest.approx(2 * 0.302369, abs=1e-5)


@given(
    arrays(np.float32, (3, 3), elements=st.sampled_from([-1.0, 1, 2, 3])),
    st.lists(st.integers(-4, 36), min_size=3, max_size=3, unique=True),
)
def test_a_zero_cosine_penalty_implies_an_ordered_embedding(vectors, quarters):
    description = PiecewiseLinearEmbedding(d_embedding=3, n_bins=3, layers="L", order_penalty=1)
    module = description.build(EmbeddingInfo(n_features=1, X=np.c_[EDGES]))
    module.packed.weight.data[0, 0] = torch.from_numpy(vectors)
    assume(module.packed.penalty(1).item() == 0)
    first, second, third = module(torch.tensor(sorted(quarters))[:, None] / 4)
    assert (third - first).norm() > (second - first).norm()


@pytest.mark.parametrize(("anchor", "expected"), [("lowest", 4.5), ("middle", 1.007359)])
def test_the_triplet_penalty_matches_the_worked_example(anchor, expected):
    points = torch.tensor([[[[0.0, 0], [3, 4], [9, 9], [0, 1]]]], requires_grad=True)
    # The second triplet is one bin thrice: it has no loss, and must not spoil the gradient.
    triplets = torch.tensor([[3, 2], [0, 2], [1, 2]]).view(3, 1, 1, 2)
    loss = triplet_loss(points, triplets, torch.tensor([[4]]), anchor)
    assert loss.item() == pytest.approx(expected, abs=1e-5)
    loss.backward()
    assert points.grad.isfinite().all()


@pytest.mark.parametrize(
    "description",
    [
        PiecewiseLinearEmbedding(layers="L0"),
        TokenEmbedding(),
        TokenEmbedding(order_anchor="middle"),
    ],
)
def test_training_with_a_penalty_lowers_it(description):
    X = np.random.default_rng(0).uniform(size=(300, 1))
    description.set_params(n_bins=8, order_penalty=1.0)

    def penalty_after(learning_rate):
        model = TabEmbedRegressor(embedding=description, learning_rate=learning_rate, cv=None)
        model.set_params(n_members=1, max_epochs=20, random_state=0).fit(X, np.sin(9 * X[:, 0]))
        return model._model.packs[0].network.embedding.penalty(2000).item()

    assert penalty_after(0.01) < penalty_after(1e-9) / 2
