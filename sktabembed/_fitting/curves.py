"""Decide whether, and over which range, a network models the logarithm of the target."""

import numpy as np

MIN_SKEW = 0.5
# Predictions may go this many standard deviations below the lowest target. Above, they may go to
# HEADROOM times the targets' range, which keeps an outlying row from exploding.
MARGIN, HEADROOM = 0.1, 1.25
# partial_fit gives the curve up if this share of a chunk is out of its reach.
MAX_UNREACHED = 0.05


def curve_for(target: np.ndarray) -> list[float]:
    """Return an ``Architecture.curve`` for a standardised target, or none if it is not skewed."""
    if target.shape[1] > 1 or np.mean(target.astype(np.float64) ** 3) < MIN_SKEW:
        return []
    depth = MARGIN + max(-float(target.min()), 0)
    return [depth, float(np.log(HEADROOM * (1 + target.max() / depth)))]


def reaches(curve: list[float], target: np.ndarray) -> bool:
    depth, ceiling = curve
    is_beyond = (target < -depth) | (target > depth * np.expm1(ceiling))
    return bool(is_beyond.mean() <= MAX_UNREACHED)
