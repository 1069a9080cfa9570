"""Start an MLP's input scales from the feature importances of a few extra trees, or a lasso.

A network that starts with all features alike fits the noise in the useless ones before it has
learnt to scale them down.
"""

import copy
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from sklearn.linear_model import Lasso

from sktabembed._features.derived.screening import FULL_SECONDS
from sktabembed._fitting.forests import fit_extra_trees
from sktabembed._fitting.prepared import Prepared
from sktabembed._model.architecture import Architecture
from sktabembed._nn.group import NetworkGroup
from sktabembed._runtime import side_by_side

LOWEST, HIGHEST = 0.05, 4.0
# A member's trees read this many rows at most, and there are fewer trees if the rows are wide.
MAX_TREE_ROWS, MAX_CELLS = 3000, 1_000_000
MIN_TREES, MAX_TREES = 2, 16
MIN_LEAF, MAX_LEAVES = 5, 150
# The lasso's penalty, in standard errors of a correlation.
LASSO_PENALTY = 0.75

# Whether the importances are a lasso's, and the rows that are held out.
Key = tuple[bool, bytes]


def start_input_scales(
    packs: Sequence[Architecture],
    group: NetworkGroup,
    rows: Prepared,
    seed: int,
    time_limit: float | None,
) -> None:
    """Set each backbone's ``input_scale``, if it has one, from its members' own training rows."""
    rng, effort = np.random.default_rng(seed), min(1, (time_limit or FULL_SECONDS) / FULL_SECONDS)
    # The backbone does not see the constrained features.
    hidden = np.flatnonzero(np.concatenate(rows.encoder.feature_signs))
    scaled = [
        (architecture, network, scales, own)
        for architecture, network, own in zip(packs, group.networks, group.slices, strict=True)
        if isinstance(scales := getattr(network.backbone, "input_scale", None), torch.Tensor)
        and network.inputs.mixer is None
    ]
    trained: dict[Key, np.ndarray] = {}
    for architecture, *_, own in scaled:
        for split in rows.splits[own]:
            trained.setdefault((architecture.starts_from_lasso, split.held.tobytes()), split.train)
    known = _importances_of(rows, trained, effort, rng)
    for found in known.values():
        found[hidden if np.delete(found, hidden).any() else []] = 0
    for architecture, network, scales, own in scaled:
        features, n_numbers = (
            np.array(architecture.input_features(rows.encoder)),
            len(rows.encoder.embedded),
        )
        is_level = (features >= n_numbers) & (features < rows.encoded.n_features)
        is_skip = np.zeros(len(features), dtype=bool)
        if "skip" in network.inputs.plain:
            is_skip[np.flatnonzero(features < n_numbers)[-n_numbers:]] = True
        for scale, settings, split in zip(
            scales.data, architecture.members, rows.splits[own], strict=True
        ):
            found = known[architecture.starts_from_lasso, split.held.tobytes()]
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
        own = rng.choice(trained, min(len(trained), MAX_TREE_ROWS), replace=False)
        by_trees = partial(importances, effort=effort, rng=copy.deepcopy(rng))
        jobs.append(partial(lasso_importances if key[0] else by_trees, rows, own))
        rng.integers(2**31)  # The copy draws this, as the trees' seed.
    return dict(zip(sets, side_by_side(jobs), strict=True))


def lasso_importances(rows: Prepared, own: np.ndarray) -> np.ndarray:
    """Return the size of each feature's coefficients. A category gets the mean of the others'."""
    X, target = (
        np.hstack([rows.encoded.skip[own], rows.encoded.flags[own]], dtype=float),
        rows.target[own],
    )
    signal = rows.target_transform.signal(target, target).astype(float)
    X, Y = ((part - part.mean(0)) / part.std(0).clip(min=1e-9) for part in (X, signal))
    found = np.zeros(X.shape[1])
    for y in Y.T if X.size else ():
        found += np.abs(Lasso(LASSO_PENALTY / np.sqrt(len(y)), tol=1e-2).fit(X, y).coef_)
    found = np.r_[found, np.full(rows.encoded.codes.shape[1], found.mean() if X.size else 1)]
    return found if found.any() else np.ones(len(found))


def importances(
    rows: Prepared, own: np.ndarray, effort: float, rng: np.random.Generator
) -> np.ndarray:
    """Return each feature's importance in extra trees, or all ones if no feature has any."""
    encoded, target = rows.encoded, rows.target[own]
    X = np.hstack([part[own] for part in (encoded.numbers, encoded.flags, encoded.codes)])
    trees = fit_extra_trees(
        X,
        rows.target_transform.signal(target, target),
        rows.weights[own],
        int(np.clip(effort * MAX_CELLS // X.size, MIN_TREES, MAX_TREES)),
        rng,
        max_features=1 / 3,
        min_samples_leaf=max(MIN_LEAF, len(own) // MAX_LEAVES),
    )
    found = np.sum([tree.compute_feature_importances() for tree in trees], axis=0).clip(min=0)
    return np.asarray(found) if found.any() else np.ones(len(found))
