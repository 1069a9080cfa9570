"""Build new networks, and start some of their weights from the training rows."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from sklearn.linear_model import Lasso
from sklearn.utils.extmath import randomized_svd

from sktabembed._features.derived.screening import FULL_SECONDS
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.forests import fit_extra_trees
from sktabembed._fitting.rows import Prepared
from sktabembed._model.architecture import Architecture
from sktabembed._nn.inputs import Batch
from sktabembed._nn.layers import Dense
from sktabembed._nn.network import Network, NetworkGroup
from sktabembed._nn.realmlp import ScaledDense
from sktabembed._nn.tabr import Context, PackedTabR
from sktabembed._pools import one_blas_thread
from sktabembed._runtime import side_by_side, torch_threads

# The most rows from which RealMLP's layers are started, and from which the components are.
MAX_STARTING_ROWS, MAX_COMPONENT_ROWS = 1024, 5000
# A component with this standard deviation is spread about evenly over [-1, 1] by tanh.
SPREAD = 0.8
# A direction with less than this share of the first one's spread is not magnified further.
MIN_SPREAD = 0.03
# The range of the input scales.
LOWEST, HIGHEST = 0.05, 4.0
# A member's trees read this many rows at most, and there are fewer trees if the rows are wide.
MAX_TREE_ROWS, MAX_VALUES = 3000, 1_000_000
MIN_TREES, MAX_TREES = 2, 16
MIN_LEAF, MAX_LEAVES = 5, 150
# The lasso's penalty, in standard errors of a correlation.
LASSO_PENALTY = 0.75

# Whether the importances are a lasso's, and the rows that are held out.
Key = tuple[bool, bytes]


@torch_threads(1)
def new_network(
    architecture: Architecture, rows: Prepared, context: FitContext, number: int = 0
) -> tuple[Architecture, Network]:
    """Return the architecture with its sizes for these rows, and the network of pack ``number``."""
    architecture, seed = replace(architecture, custom={}), context.seeds.network
    sample = rows.sample(seed + 10 * number)
    network = architecture.fit(rows.encoder, rows.target_transform.n_outputs, sample).float()
    rng = np.random.default_rng([seed, 1])
    if isinstance(network.backbone, PackedTabR):
        limit = architecture.backbone._row_limit(rows.encoded.n_features)
        network.backbone.context = _stored_rows(rows, limit, rng)
    # Search all the modules, since a user's subclass may have wrapped these layers.
    if layers := [part for part in network.modules() if isinstance(part, ScaledDense)]:
        _start_layers(network, layers, rows, rng)
    if isinstance(network.inputs.projection, Dense):
        _start_components(network.inputs.projection, rows, seed)
    network.autocasts = context.allows_bfloat16
    return architecture, network.to(context.device, torch.float32)


def row_identities(rows: Prepared) -> np.ndarray:
    """Return an identity for each row or group. Rows that share one never retrieve each other."""
    identities = np.arange(len(rows.target))
    if rows.raw.clusters is not None:
        clusters = rows.raw.clusters[rows.origins[: rows.n_trained]]
        groups = np.unique(clusters, return_inverse=True)[1]
        # A member that trains on a single group would have no neighbours to learn from.
        if all(np.ptp(groups[split.train]) for split in rows.splits):
            identities[: rows.n_trained] = groups
    return identities


def _stored_rows(rows: Prepared, limit: int, rng: np.random.Generator) -> Context:
    # Shuffle even if all rows are kept, since the order breaks ties between equal rows.
    stored = rng.choice(rows.n_trained, min(rows.n_trained, limit), replace=False)
    return Context(
        list(rows.encoded.take(stored)),
        rows.target[stored],
        rows.weights[stored],
        np.stack([np.isin(stored, split.train) for split in rows.splits]),
        row_identities(rows)[stored],
    )


def _start_layers(
    network: Network, layers: list[ScaledDense], rows: Prepared, rng: np.random.Generator
) -> None:
    """Run the network once, initialising each layer from its input just before it is applied."""
    members = [np.sort(split.train) for split in rows.splits]
    count = min(MAX_STARTING_ROWS, *map(len, members))
    index = np.stack([rng.choice(train, count, replace=False) for train in members])
    *floats, codes = map(torch.from_numpy, rows.encoded.take(index))
    draws = torch.Generator().manual_seed(int(rng.integers(2**31)))
    hooks = [
        layer.register_forward_pre_hook(lambda module, inputs: module.start(inputs[0], draws))
        for layer in layers
    ]
    with torch.no_grad():
        network.eval()(Batch._make([*(part.float() for part in floats), codes]))
    network.train()
    for hook in hooks:
        hook.remove()


@one_blas_thread()
def _start_components(projection: Dense, rows: Prepared, seed: int) -> None:
    """Start a network's learnt components from the principal components of the numbers."""
    chosen = np.random.default_rng(seed).permutation(rows.n_trained)[:MAX_COMPONENT_ROWS]
    X = rows.encoded.skip[chosen].astype(np.float64)
    center, scale = X.mean(axis=0), X.std(axis=0).clip(min=1e-6)
    _, spreads, directions = randomized_svd(
        (X - center) / scale, projection.weight.shape[2], random_state=0
    )
    spreads = spreads.clip(min=MIN_SPREAD * spreads[0] + 1e-6) / np.sqrt(len(X))
    weight = SPREAD * directions.T / spreads / scale[:, None]
    # With fewer rows than components, the others keep their random start.
    projection.weight.data[:, :, : len(spreads)] = torch.from_numpy(weight)
    projection.bias.data[:, :, : len(spreads)] = torch.from_numpy(-center @ weight)


def start_input_scales(
    packs: Sequence[tuple[Architecture, bool]],
    group: NetworkGroup,
    rows: Prepared,
    context: FitContext,
) -> None:
    """Start each MLP's input scales from the importances in its members' training rows.

    A network that starts with all features alike fits the noise in the useless ones before it has
    learnt to scale them down. Each pack says whether a lasso measures them, in place of trees.
    """
    effort = min(1, (context.time_limit or FULL_SECONDS) / FULL_SECONDS)
    scaled = [
        (*pack, network, scales, rows.splits[members])
        for pack, network, members in zip(packs, group.networks, group.slices, strict=True)
        if isinstance(scales := getattr(network.backbone, "input_scale", None), torch.Tensor)
        and network.inputs.mixer is None
    ]
    trained: dict[Key, np.ndarray] = {}
    for _, by_lasso, *_, splits in scaled:
        for split in splits:
            trained.setdefault((by_lasso, split.held.tobytes()), split.train)
    known = _importances_of(rows, trained, effort, np.random.default_rng(context.seeds.network))
    # The backbone does not see the constrained features.
    hidden = np.flatnonzero(np.concatenate(rows.encoder.feature_signs))
    for found in known.values():
        found[hidden if np.delete(found, hidden).any() else []] = 0
    n_numbers = len(rows.encoder.embedded)
    for architecture, by_lasso, network, scales, splits in scaled:
        features = np.array(architecture.input_features(rows.encoder))
        is_level = (features >= n_numbers) & (features < rows.encoded.n_features)
        is_skip = np.zeros(len(features), dtype=bool)
        if "skip" in network.inputs.plain:
            is_skip[np.flatnonzero(features < n_numbers)[-n_numbers:]] = True
        for scale, settings, split in zip(scales.data, architecture.members, splits, strict=True):
            found = known[by_lasso, split.held.tobytes()]
            # The more features there are, the more of them are likely to be useless.
            gains = found ** (settings.importance_power * np.log2(len(found) + 1) / 5)
            gains = (gains / np.sqrt(np.mean(gains**2))).clip(LOWEST, HIGHEST)
            gains = np.append(gains, np.ones(architecture.n_components))[features]
            gains[is_skip] *= settings.skip_scale
            gains[is_level] *= settings.level_scale
            scale[:, 0] = torch.from_numpy(gains).to(scale)


def _importances_of(
    rows: Prepared, sets: dict[Key, np.ndarray], effort: float, rng: np.random.Generator
) -> dict[Key, np.ndarray]:
    """Return the importances for each set of rows. Trees grow without the interpreter's lock."""
    jobs = []
    for key, trained in sets.items():
        index = rng.choice(trained, min(len(trained), MAX_TREE_ROWS), replace=False)
        by_trees = partial(_tree_importances, effort=effort, rng=copy.deepcopy(rng))
        jobs.append(partial(_lasso_importances if key[0] else by_trees, rows, index))
        rng.integers(2**31)  # The copy draws this, as the trees' seed.
    return dict(zip(sets, side_by_side(jobs), strict=True))


def _lasso_importances(rows: Prepared, index: np.ndarray) -> np.ndarray:
    """Return the size of each feature's coefficients. A category gets the mean of the others'."""
    X, target = (
        np.hstack([rows.encoded.skip[index], rows.encoded.flags[index]], dtype=float),
        rows.target[index],
    )
    signal = rows.target_transform.signal(target, target).astype(float)
    X, Y = ((part - part.mean(0)) / part.std(0).clip(min=1e-9) for part in (X, signal))
    found = np.zeros(X.shape[1])
    for y in Y.T if X.size else ():
        found += np.abs(Lasso(LASSO_PENALTY / np.sqrt(len(y)), tol=1e-2).fit(X, y).coef_)
    found = np.r_[found, np.full(rows.encoded.codes.shape[1], found.mean() if X.size else 1)]
    return found if found.any() else np.ones(len(found))


def _tree_importances(
    rows: Prepared, index: np.ndarray, effort: float, rng: np.random.Generator
) -> np.ndarray:
    """Return each feature's importance in extra trees, or all ones if no feature has any."""
    encoded, target = rows.encoded, rows.target[index]
    X = np.hstack([part[index] for part in (encoded.numbers, encoded.flags, encoded.codes)])
    trees = fit_extra_trees(
        X,
        rows.target_transform.signal(target, target),
        rows.weights[index],
        int(np.clip(effort * MAX_VALUES // X.size, MIN_TREES, MAX_TREES)),
        rng,
        max_features=1 / 3,
        min_samples_leaf=max(MIN_LEAF, len(index) // MAX_LEAVES),
    )
    found = np.sum([tree.compute_feature_importances() for tree in trees], axis=0).clip(min=0)
    return np.asarray(found) if found.any() else np.ones(len(found))
