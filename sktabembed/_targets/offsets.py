"""A known part of each row's prediction, such as the logarithm of a policy's years.

No network sees it. Under a log link, the deviance of ``y`` with an offset ``o`` is that of the rate
``y / exp(o)`` with the weight ``exp((2 - power) * o)``. The other losses depend on ``y - o`` alone.
"""

from typing import Any

import numpy as np

from sktabembed._targets.reading import check_complete, read_row_numbers

# The largest offset under a log link. A larger one means that the user forgot the logarithm.
MAX_LOG_OFFSET = 50


def read_offset(offset: Any, n_rows: int, link: str, argument: str = "offset") -> np.ndarray:
    """Check an offset and return it as floats. Under a log link, ``-inf`` is zero exposure."""
    values = read_row_numbers(offset, n_rows, argument)
    is_empty = np.isneginf(values) & (link == "log")
    check_complete(~(np.isfinite(values) | is_empty), argument, "missing or infinite")
    if link == "log" and (far := values[~is_empty & (np.abs(values) > MAX_LOG_OFFSET)]).size:
        raise ValueError(
            f"{argument} has the value {far[0]:g}, and under this loss it is a logarithm. Pass "
            "np.log(exposure)."
        )
    return values


def add_offset(values: np.ndarray, offset: np.ndarray | None, link: str) -> np.ndarray:
    """Turn predictions for an offset of 0 into those for ``offset``."""
    if offset is None:
        return values
    return np.asarray(values.T * np.exp(offset) if link == "log" else values.T + offset).T


def remove_offset(y: np.ndarray, offset: np.ndarray, link: str, suffix: str = "") -> np.ndarray:
    """Return the targets that go with an offset of 0."""
    is_empty = np.isneginf(offset)
    if (rows := np.flatnonzero(is_empty & y.reshape(len(y), -1).any(axis=1))).size:
        raise ValueError(
            f"offset{suffix} is -inf, which is no exposure, in {rows.size} rows whose y{suffix} is "
            f"positive, first at position {rows[0]}. Drop them, or give them some exposure."
        )
    if is_empty.all():
        raise ValueError(f"offset{suffix} is -inf in every row. Give some row an exposure.")
    return add_offset(y, -np.where(is_empty, 0, offset), link)


def offset_weights(offset: np.ndarray, power: float) -> np.ndarray:
    """Return the factors on the rows' weights, for a loss of this variance power."""
    return np.exp((2 - power) * offset) if power else np.ones(len(offset))
