"""Find the rows that are copies of others, as oversampling or a faulty join makes them."""

import numpy as np
import pandas as pd

# Rows merely look alike if this share of the sets of alike rows have more than one target.
MIN_MIXED_SHARE = 0.1
# They are also alike by chance if independent columns would give this many such rows.
MIN_EXPECTED_ROWS = 0.05


def find_copies(columns: list[np.ndarray], y: np.ndarray) -> np.ndarray | None:
    """Give a row and its copies one number, or return ``None`` if there are no copies.

    Rows that merely look alike are no copies: new rows will look like them too, and a model should
    learn what it can from that.
    """
    n_rows = len(y)
    kinds, log_chance = np.zeros(n_rows, dtype=np.int64), np.zeros(n_rows)
    for values in columns:
        codes = pd.factorize(values)[0] + 1
        kinds = _refined(kinds, codes)
        if kinds.max() + 1 == n_rows:
            return None
        log_chance += np.log(np.bincount(codes)[codes] / n_rows)
    copies = kinds
    for target in y.reshape(n_rows, -1).T:
        copies = _refined(copies, pd.factorize(target)[0])
    n_targets = np.bincount(kinds[np.unique(copies, return_index=True)[1]])
    if np.mean(n_targets[np.bincount(kinds) > 1] > 1) >= MIN_MIXED_SHARE:
        return None
    is_chance = log_chance > np.log(MIN_EXPECTED_ROWS / n_rows)
    copies = _refined(copies, np.arange(1, n_rows + 1) * is_chance)
    return None if copies.max() + 1 == n_rows else copies


def _refined(kinds: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return np.asarray(pd.factorize(kinds * (codes.max() + 1) + codes)[0])
