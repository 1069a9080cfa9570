"""Muon against torch's, and in whole fits."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sktabembed import TabEmbedRegressor
from sktabembed._model.architecture import Architecture
from sktabembed._training.muon import Muon, muon_weights, orthogonalise
from tests.interrupt import Interrupt

SIDES = st.integers(1, 70)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="this torch has no Muon")
@given(SIDES, SIDES, st.sampled_from([torch.bfloat16, torch.float32]))
def test_each_member_moves_as_with_torchs_muon(d_in, d_out, dtype):
    start, *gradients = torch.randn(4, 2, d_in, d_out, generator=torch.Generator().manual_seed(0))
    gradients[1][1] *= 100  # The members must not share a norm.
    ours, momentum = start.clone(), torch.zeros_like(start)
    theirs = [matrix.clone() for matrix in start]
    optimizer = torch.optim.Muon(theirs, 0.1, weight_decay=0.3, adjust_lr_fn="match_rms_adamw")
    for gradient in gradients:
        theirs[0].grad, theirs[1].grad = gradient.clone()
        optimizer.step()
        Muon(False, dtype).update(ours, gradient.clone(), momentum, 0.1, 0.3)
    for found, expected, decayed in zip(ours, theirs, start * 0.97**3, strict=True):
        # torch rounds every product to bfloat16.
        assert (found - expected).norm() < 0.06 * (expected - decayed).norm()


@given(SIDES, SIDES, st.integers(1, 70))
def test_singular_vectors_stay_and_each_value_goes_five_times_through_the_quintic(n, width, rank):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(n, rank)) * 0.7 ** np.arange(rank) @ rng.normal(size=(rank, width))
    left, values, right = np.linalg.svd(matrix / np.linalg.norm(matrix), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    found = orthogonalise(torch.tensor(matrix).float()[None])[0]
    np.testing.assert_allclose(found, left * values @ right, atol=0.01)


def test_no_gradient_leaves_only_the_decay():
    weight, gradient, momentum = torch.ones(1, 2, 5), *torch.zeros(2, 1, 2, 5)
    Muon(False, torch.float32).update(weight, gradient, momentum, 0.1, 2.0)
    torch.testing.assert_close(weight, torch.full((1, 2, 5), 0.8))


@pytest.fixture
def model(monkeypatch):
    """Return a function that makes an estimator whose packs use Muon."""
    fit = Architecture.fit

    def fit_with_muon(architecture, *arguments):
        architecture.optimizer = "muon"
        return fit(architecture, *arguments)

    monkeypatch.setattr(Architecture, "fit", fit_with_muon)
    options = {"max_epochs": 4, "n_members": 2, "random_state": 0}
    return lambda **parameters: TabEmbedRegressor(**options | parameters)


def network_of(fitted):
    return fitted._model.packs[0].network


def test_missing_links_stay_missing(orders, model, each_step):
    start, end = (model(learning_rate=rate).fit(*orders) for rate in (1e-12, 0.01))
    before, after = (network_of(fitted).backbone.layers[0].weight for fitted in (start, end))
    assert end.training_step_ == each_step
    assert 0.1 < (before == 0).float().mean() < 0.9
    assert torch.equal(before == 0, after == 0)
    assert end.score(*orders) > start.score(*orders) + 0.3


@pytest.mark.parametrize("backbone", ["mlp", "resnet", "ft_transformer"])
def test_it_trains_a_backbones_dense_layers_but_never_its_head(orders, model, backbone):
    fitted = model(backbone=backbone, n_members=1, max_epochs=2).fit(*orders)
    network = network_of(fitted)
    names = [name for name, p in network.named_parameters() if p in muon_weights(network)]
    assert all(name.startswith("backbone.") and "head" not in name for name in names)
    assert len(names) > 1
    assert fitted.history_[1]["train_loss"] < fitted.history_[0]["train_loss"]


@pytest.mark.usefixtures("compiled")
def test_a_checkpoint_keeps_the_momentum_whatever_the_threads(orders, model, tmp_path, monkeypatch):
    monkeypatch.setattr("sktabembed._training.trainer.MAX_SHARE", np.inf)
    whole = model().fit(*orders).predict(orders[0])
    torch.set_num_threads(2)
    try:
        with pytest.raises(KeyboardInterrupt):
            model(checkpoint_dir=tmp_path, callbacks=[Interrupt(2)]).fit(*orders)
        resumed = model(checkpoint_dir=tmp_path).fit(*orders)
    finally:
        torch.set_num_threads(1)
    np.testing.assert_array_equal(resumed.predict(orders[0]), whole)


@pytest.mark.usefixtures("each_step")
def test_partial_fit_keeps_the_optimiser_through_a_pickle_and_a_new_level(orders, model):
    X, y = orders
    first = model().partial_fit(X[X["city"] != "Oslo"], y[X["city"] != "Oslo"])
    second = pickle.loads(pickle.dumps(first))
    for fitted in (first, second):
        for _ in range(3):
            fitted.partial_fit(X, y)
    np.testing.assert_array_equal(second.predict(X), first.predict(X))
    moments = second._progress["moments"]["packs.0.backbone.layers.0.weight"]
    assert moments["exp_avg"].any()
    assert not moments["exp_avg_sq"].any()  # AdamW would have filled it.
