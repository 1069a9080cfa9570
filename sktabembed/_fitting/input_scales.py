"""Start an MLP's input scales from the feature importances of a few extra trees.

A network that starts with all features alike fits the noise in the useless ones before it has
learnt to scale them down.
"""

from collections.abc import Sequence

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
    hidden, known = np.flatnonzero(np.concatenate(rows.encoder.feature_signs)), {}
    for architecture, network, own in zip(packs, group.networks, group.slices, strict=True):
        scales = getattr(network.backbone, "input_scale", None)
        if not isinstance(scales, torch.Tensor) or network.inputs.mixer is not None:
            continue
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
            if (key := split.held.tobytes()) not in known:
                known[key] = found = importances(rows, split.train, effort, rng)
                found[hidden if np.delete(found, hidden).any() else []] = 0
            # The more features there are, the more of them are likely to be useless.
            gains = known[key] ** (settings.importance_power * np.log2(len(known[key]) + 1) / 5)
            gains = (gains / np.sqrt(np.mean(gains**2))).clip(LOWEST, HIGHEST)
            gains = np.append(gains, np.ones(architecture.n_components))[features]
            gains[is_skip] *= settings.skip_scale
            gains[is_level] *= settings.level_scale
            scale[:, 0] = torch.from_numpy(gains).to(scale)


def importances(
    rows: Prepared, trained: np.ndarray, effort: float, rng: np.random.Generator
) -> np.ndarray:
    """Return each feature's importance in extra trees, or all ones if no feature has any."""
    own = rng.choice(trained, min(len(trained), MAX_TREE_ROWS), replace=False)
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
