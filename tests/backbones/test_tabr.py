import numpy as np
import pytest
import torch
import torch.nn.functional as F

from sktabembed import TabEmbedClassifier, TabEmbedRegressor
from sktabembed._nn.backbone import BackboneSpec
from sktabembed._nn.tabr import Context, PackedTabR
from sktabembed.backbones import BackboneInfo, TabR

SMALL = {"d_block": 8, "context_size": 5}


def with_context(targets, allowed, d_out=1, weights=None, **parameters):
    """Return a TabR in float64, without dropout, that reads three inputs."""
    spec = BackboneSpec(
        torch.Generator().manual_seed(0),
        len(allowed),
        [0, 1, 2],
        d_out,
        is_classification=targets.dtype.kind == "i",
        n_targets=targets.shape[1],
    )
    net = TabR(**SMALL | parameters)._pack(spec)
    weights = np.ones(len(targets)) if weights is None else weights
    net.context = Context([np.empty((len(targets), 0))] * 4, targets, weights, allowed)
    return net.double().eval()


def by_the_paper(net, member, x, rows, candidates):
    """One row's output, with a product for each neighbour."""

    def linear(layer, x):
        return x @ layer.weight[member] + layer.bias[member, 0]

    def norm(layer, x):
        if isinstance(layer, torch.nn.Identity):
            return x
        return F.layer_norm(x, [8], layer.gain[member], layer.shift[member])

    def through(blocks, h):
        for block in blocks:
            h = h + linear(block[4], linear(block[1], norm(block[0], h)).relu())
        return h

    def encode(x):
        h = through(net.encoder, linear(net.first, x))
        return h, linear(net.key, norm(net.key_norm, h))

    (h, key), keys = encode(x), encode(rows)[1]
    chosen = sorted(candidates, key=lambda i: torch.dist(key, keys[i]).item())[:5]
    y, table = net.context.targets[chosen], net.labels.weight[member]
    labels = y @ table[:-1] + table[-1] if y.is_floating_point() else table[y[:, 0]]
    values = labels + linear(net.widen, key - keys[chosen]).relu() @ net.narrow[member]
    h = h + (-(key - keys[chosen]).square().sum(1)).softmax(0) @ values
    return linear(net.head, norm(net.norm, through(net.blocks, h)).relu())


@pytest.mark.parametrize(("n_classes", "n_encoder_blocks"), [(0, 0), (3, 2)])
def test_outputs_and_gradients_equal_the_papers_formulas(n_classes, n_encoder_blocks):
    rng = np.random.default_rng(0)
    targets = rng.integers(3, size=(12, 1)) if n_classes else rng.normal(size=(12, 2))
    allowed = np.arange(12) < np.array([[12], [4]])  # The second member has too few neighbours.
    net = with_context(targets, allowed, n_classes or 2, n_encoder_blocks=n_encoder_blocks)
    rows = torch.tensor(rng.normal(size=(2, 12, 3)) * 3)
    retrieved = net.retrieve(rows[:, :3], net.keys(rows), torch.arange(3).expand(2, -1))
    ours = net.head(net.predict(retrieved)).flatten(0, 2)
    expected = torch.stack(
        [
            by_the_paper(net, m, rows[m, i], rows[m], set(np.flatnonzero(allowed[m])) - {i})
            for m, i in np.ndindex(2, 3)
        ]
    )
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), list(net.parameters())) for y in (ours, expected))
    )


# With weights 1 and e**3, the two neighbours count alike.
@pytest.mark.parametrize(("weights", "expected"), [([1.0, 1], 10.474259), ([1, np.e**3], 15)])
def test_the_lookup_matches_the_worked_example(weights, expected):
    targets, allowed = np.array([[10.0], [20]]), np.ones((1, 2), dtype=bool)
    net = with_context(targets, allowed, weights=np.array(weights), d_block=1)
    for parameter in net.parameters():
        parameter.data.zero_()
    net.labels.weight.data[0, 0] = 1
    stored = torch.tensor([[[1.0], [-2]]]).double()
    assert net.retrieve(torch.zeros(1, 1, 3).double(), stored).item() == pytest.approx(expected)


@pytest.fixture
def lookups(monkeypatch):
    """Record (in training, member, row, neighbour) for a table whose first column is its index."""
    records, nearest, encode = [], PackedTabR.nearest, PackedTabR._encode

    def remember(self, x):
        self.last_rows = x[..., 0]
        return encode(self, x)

    def spy(self, *arguments):
        index, is_found = nearest(self, *arguments)
        member, row, _ = is_found.nonzero().T
        rows, neighbors = self.last_rows[member, row], self.context.numbers[index[is_found], 0]
        records.append(np.c_[np.full(len(row), self.training), member, rows, neighbors].astype(int))
        return index, is_found

    monkeypatch.setattr(PackedTabR, "_encode", remember)
    monkeypatch.setattr(PackedTabR, "nearest", spy)
    return lambda: np.concatenate(records).T


def indexed_fit(n_rows, backbone, cv, **arguments):
    X = np.c_[np.arange(n_rows, dtype=float)]
    model = TabEmbedRegressor(embedding="none", backbone=backbone, scaling=None, cv=cv)
    model.set_params(max_epochs=2, batch_size=16, random_state=0, time_feature=None)
    return model.fit(X, np.sin(X[:, 0]), **arguments), X


@pytest.mark.parametrize("limit", ["auto", 30])
def test_no_row_retrieves_itself_or_what_its_member_does_not_train_on(lookups, limit):
    # Rows 0 to 4 are only held out, which renumbers the others, and row 20 has no weight.
    cv = [(np.r_[5:40], np.r_[0:5, 40:60]), (np.r_[15:60], np.r_[0:15])]
    backbone = TabR(d_block=8, context_size=100, max_stored_rows=limit)
    model, X = indexed_fit(60, backbone, cv, sample_weight=np.arange(60) != 20)
    model.predict(X)
    in_training, member, row, neighbor = lookups()
    assert (row != neighbor)[in_training == 1].all()
    assert len(set(neighbor)) == (54 if limit == "auto" else 30)
    for i, (train, _) in enumerate(cv):
        assert set(neighbor[member == i]) <= set(train) - {20}
        assert set(row[(member == i) & (in_training == 1)]) == set(train) - {20}


def test_no_row_of_x_val_is_retrieved(lookups):
    indexed_fit(40, TabR(**SMALL), "auto", X_val=np.c_[40.0:50], y_val=np.sin(np.r_[40:50]))
    _, _, row, neighbor = lookups()
    assert (row.max(), neighbor.max()) == (49, 39)


@pytest.mark.parametrize(("size", "cv"), [(10, 3), (60, None)])
def test_a_row_retrieves_from_other_groups_if_there_are_any(lookups, size, cv):
    indexed_fit(60, TabR(**SMALL), cv, groups=np.arange(60) // size)
    _, _, row, neighbor = (found := lookups())[:, found[0] == 1]
    assert (row != neighbor).all()
    assert (row // size == neighbor // size).any() == (size == 60)


def test_the_training_loss_of_a_random_target_stays_high():
    """A row that could retrieve itself would read its own target."""
    rng = np.random.default_rng(0)
    model = TabEmbedRegressor(embedding="none", backbone=TabR(d_block=8, context_size=1), cv=None)
    model.set_params(max_epochs=40, learning_rate=0.02, random_state=0)
    model.fit(rng.normal(size=(500, 2)), rng.normal(size=500))
    assert model.history_[-1]["train_loss"] > 0.8


def test_the_neighbours_targets_solve_what_the_network_is_too_small_for():
    X = np.random.default_rng(0).uniform(0, 8, (2000, 2))
    y = np.floor(X).sum(1) % 2  # A chessboard.
    model = TabEmbedClassifier(embedding="none", backbone=TabR(**SMALL), learning_rate=0.03)
    model.set_params(max_epochs=8, random_state=0).fit(X[:1500], y[:1500])
    assert model.score(X[1500:], y[1500:]) > 0.8


def test_fewer_rows_of_a_wide_table_are_stored():
    assert [TabR()._row_limit(n) for n in (1, 100, 400, 10**5)] == [10_000, 10_000, 2500, 500]


def test_partial_fit_and_build_are_refused_by_name(orders):
    with pytest.raises(ValueError, match=r"TabR .* no partial_fit\. Call fit"):
        TabEmbedRegressor(backbone="tabr").partial_fit(*orders)
    with pytest.raises(TypeError, match="TabR reads the training rows"):
        TabR().build(BackboneInfo(d_in=3, d_out=1))
