"""Start an MLP's input scales from the feature importances of a few extra trees.

A network that starts with all features alike fits the noise in the useless ones before it has
learnt to scale them down.
"""

import copy
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch

from sktabembed._features.derived.screening import FULL_SECONDS
from sktabembed._fitting.forests import fit_extra_trees
from sktabembed._fitting.prepared import Prepared
from sktabembed._model.architecture import Architecture
from sktabembed._nn.group import NetworkGroup

LOWEST, HIGHEST = 0.05, 4.0
# A member's trees read this many rows at most, and there are fewer trees if the rows are wide.
MAX_TREE_ROWS, MAX_CELLS = 3000, 1_000_000
MIN_TREES, MAX_TREES = 2, 16
MIN_LEAF, MAX_LEAVES = 5, 150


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
    trained: dict[bytes, np.ndarray] = {}
    for *_, own in scaled:
        for split in rows.splits[own]:
            trained.setdefault(split.held.tobytes(), split.train)
    known = dict(zip(trained, _side_by_side(rows, trained.values(), effort, rng), strict=True))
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
            found = known[split.held.tobytes()]
            # The more features there are, the more of them are likely to be useless.
            gains = found ** (settings.importance_power * np.log2(len(found) + 1) / 5)
            gains = (gains / np.sqrt(np.mean(gains**2))).clip(LOWEST, HIGHEST)
            gains = np.append(gains, np.ones(architecture.n_components))[features]
            gains[is_skip] *= settings.skip_scale
            gains[is_level] *= settings.level_scale
            scale[:, 0] = torch.from_numpy(gains).to(scale)


def _side_by_side(
    rows: Prepared, sets: Iterable[np.ndarray], effort: float, rng: np.random.Generator
) -> list[np.ndarray]:
    """Return the importances for each set of rows. Trees grow without the interpreter's lock."""
    with ThreadPoolExecutor(torch.get_num_threads(), "sktabembed") as pool:
        futures = []
        for trained in sets:
            own = rng.choice(trained, min(len(trained), MAX_TREE_ROWS), replace=False)
            futures.append(pool.submit(importances, rows, own, effort, copy.deepcopy(rng)))
            rng.integers(2**31)  # The copy draws this, as the trees' seed.
        return [future.result() for future in futures]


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
