"""Start an MLP's input scales from the feature importances of a few extra trees.

A network that starts with all features alike fits the noise in the useless ones before it has
learnt to scale them down.
"""

import numpy as np
import torch

from sktabembed._features.derived.screening import FULL_SECONDS
from sktabembed._fitting.forests import fit_extra_trees
from sktabembed._fitting.prepared import Prepared
from sktabembed._model.architecture import Architecture
from sktabembed._nn.network import Network

LOWEST, HIGHEST = 0.05, 4.0
# A member's trees read this many rows at most, and there are fewer trees if the rows are wide.
MAX_TREE_ROWS, MAX_CELLS = 3000, 1_000_000
MIN_TREES, MAX_TREES = 2, 16
MIN_LEAF, MAX_LEAVES = 5, 150


def start_input_scales(
    architecture: Architecture,
    network: Network,
    rows: Prepared,
    seed: int,
    time_limit: float | None,
) -> None:
    """Set the backbone's ``input_scale``, if it has one, from each member's own training rows."""
    scales = getattr(network.backbone, "input_scale", None)
    if not isinstance(scales, torch.Tensor) or network.inputs.mixer is not None:
        return
    features = np.array(architecture.input_features(rows.encoder))
    n_numbers = len(rows.encoder.embedded)
    is_skip = np.zeros(len(features), dtype=bool)
    if "skip" in network.inputs.plain:
        is_skip[np.flatnonzero(features < n_numbers)[-n_numbers:]] = True
    # The backbone does not see the constrained features.
    hidden = np.flatnonzero(np.concatenate(rows.encoder.feature_signs))
    rng = np.random.default_rng(seed)
    effort = min(1, (time_limit or FULL_SECONDS) / FULL_SECONDS)
    for member, split in enumerate(rows.splits):
        settings = architecture.members[member]
        found = importances(rows, split.train, effort, rng)
        if np.delete(found, hidden).any():
            found[hidden] = 0
        # The more features there are, the more of them are likely to be useless.
        gains = found ** (settings.importance_power * np.log2(len(found) + 1) / 5)
        gains = (gains / np.sqrt(np.mean(gains**2))).clip(LOWEST, HIGHEST)[features]
        gains[is_skip] *= settings.skip_scale
        gains[features >= n_numbers] *= settings.level_scale
        scales.data[member, :, 0] = torch.from_numpy(gains).to(scales)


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
