"""The offsets of a time zone from UTC."""

from datetime import tzinfo

import numpy as np
import pandas as pd

# The years 1900 and 2100 in Unix seconds. Clocks are taken not to change outside them.
EARLIEST, LATEST = -2_208_988_800, 4_102_444_800
# Clocks change at most once in this many seconds, which is about six days.
STEP = 2**19


def utc_offsets(seconds: np.ndarray, zone: tzinfo | str) -> np.ndarray:
    """Return the seconds by which the zone's clock is ahead of UTC at these Unix times."""
    instants = pd.DatetimeIndex(np.floor(seconds).clip(EARLIEST, LATEST).astype("datetime64[s]"))
    local = instants.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    return np.asarray((local - instants).total_seconds())


def clock_changes(zone: tzinfo | str) -> tuple[list[float], list[float]]:
    """Return the Unix times at which the zone's offsets begin, and those offsets."""
    times = np.arange(EARLIEST, LATEST, STEP, dtype=np.float64)
    offsets = utc_offsets(times, zone)
    changed = np.flatnonzero(np.diff(offsets))
    before = times[changed]
    for step in 2 ** np.arange(STEP.bit_length() - 1)[::-1]:
        before += step * (utc_offsets(before + step, zone) == offsets[changed])
    return np.r_[EARLIEST, before + 1].tolist(), offsets[np.r_[0, changed + 1]].tolist()
