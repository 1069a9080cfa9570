"""Detect duplicated rows, such as those from oversampling or a faulty join."""

import numpy as np
import pandas as pd

# The check needs MIN_DISTINCT distinct rows, and is too slow above MAX_COMPARED_ROWS.
MIN_DISTINCT, MAX_COMPARED_ROWS = 50, 200_000
MIN_SHARE = 0.25


def copied_share(columns: list[np.ndarray], y: np.ndarray) -> float:
    """Return the share of rows that repeat an earlier one, or 0 if it is small or may be chance."""
    n_rows = len(y)
    if n_rows > MAX_COMPARED_ROWS:
        return 0.0
    kinds, chance = np.zeros(n_rows, dtype=np.int64), 1.0
    for values in columns:
        codes = pd.factorize(values)[0] + 1
        kinds = _refined(kinds, codes)
        if kinds.max() >= (1 - MIN_SHARE) * n_rows:
            return 0.0
        chance *= np.sum((np.bincount(codes) / n_rows) ** 2)
    n_distinct = kinds.max() + 1
    for target in y.reshape(n_rows, -1).T:
        kinds = _refined(kinds, pd.factorize(target)[0])
    # Rows that are equal only by chance would sometimes have different targets.
    same_targets = kinds.max() + 1 <= 1.02 * n_distinct
    is_clear = same_targets and n_distinct >= MIN_DISTINCT and chance * n_rows < MIN_SHARE / 10
    return float(1 - n_distinct / n_rows) if is_clear else 0.0


def _refined(kinds: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.asarray(pd.factorize(kinds * (codes.max() + 1) + codes)[0])
