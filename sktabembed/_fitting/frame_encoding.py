"""Fit the features of a ``FrameEncoder``, and encode its training rows out of fold."""

from typing import Any

import numpy as np

from sktabembed._features.encoder import TableEncoder
from sktabembed._features.level_statistics import LevelSums
from sktabembed._features.steps import N_FOLDS
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.opening import open_fit
from sktabembed._fitting.prepared import Prepared
from sktabembed._fitting.seeds import Seeds, draw_entropy

UNUSED = dict.fromkeys(["sample_weight", "X_val", "y_val", "sample_weight_val"])


def fit_encoding(
    config: FitConfig, X: Any, y: Any, groups: Any
) -> tuple[TableEncoder, list[np.ndarray], np.ndarray]:
    """Return the encoder, each category's number for each level, and the numbers for ``X``."""
    arguments = {"X": X, "y": y, "groups": groups, "in_memory": True, **UNUSED}
    seeds = Seeds(draw_entropy(config.random_state))
    _, rows = open_fit(config, seeds, arguments, lambda own, _: own)
    pairs = list(zip(rows.encoded.codes.T, rows.encoder.frequencies, strict=True))
    ranks = [_level_ranks(rows, codes, len(shares)) for codes, shares in pairs]
    levels = [own[rows.folds, codes] for own, (codes, _) in zip(ranks, pairs, strict=True)]
    crossed = np.column_stack([rows.encoded.numbers, rows.encoded.flags, *levels])
    return rows.encoder, [own[-1] for own in ranks], crossed.astype(np.float32)


def _level_ranks(rows: Prepared, codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Rank the levels by their effect on the target: without each fold, then with all the rows."""
    signal = rows.target_transform.signal(rows.target, rows.target)
    sums = LevelSums(signal.shape[1])
    sums.add(n_levels, codes, signal, rows.weights, rows.folds)
    effects = np.stack([sums.statistics(without=fold) for fold in (*range(N_FOLDS), None)])
    direction = np.linalg.svd(effects[-1], full_matrices=False)[2][0]
    line = effects @ (direction * np.sign(direction[np.abs(direction).argmax()]))
    return np.asarray(line.argsort(kind="stable").argsort(), dtype=np.float32)
