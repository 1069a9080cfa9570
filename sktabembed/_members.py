"""Settings that vary among a pack's members, since varied networks give a better average."""

from itertools import cycle, islice
from typing import NamedTuple


class MemberSettings(NamedTuple):
    """One member's values for ``"auto"`` parameters. Fitted models and checkpoints store them."""

    slope: float
    """The thresholds' starting slope, in multiples of half the number of thresholds."""
    periodic: float
    """The share of the embedding's units that are periodic."""
    frequency: float
    """The standard deviation of the periodic units' starting frequencies, at 1,000 rows."""
    dropout: float
    importance_power: float
    """With 32 features, an input's scale starts at its feature's importance to this power."""
    skip_scale: float
    """A factor on the starting scale of the skip inputs. Higher values favour linear fits."""
    level_scale: float
    """The same factor for flags and categories, which have fewer inputs than an embedded number."""


MEMBERS = (
    MemberSettings(0.75, 0, 0.5, 0.1, 0.5, 3, 2),
    MemberSettings(4, 1 / 4, 2, 0.02, 0.5, 1, 1),
    MemberSettings(0.2, 1 / 3, 0.5, 0.2, 1, 3, 1),
    MemberSettings(1.5, 0, 0.5, 0.05, 0.25, 3, 2),
    MemberSettings(9, 1 / 4, 1.2, 0.1, 0.5, 1, 2),
    MemberSettings(0.75, 1 / 4, 2.5, 0.02, 0.75, 3, 1),
    MemberSettings(4, 0, 0.5, 0.25, 0.5, 3, 1),
    MemberSettings(0.2, 1 / 4, 2, 0.1, 0.5, 3, 2),
)


def first_members(count: int) -> list[MemberSettings]:
    """Return the settings of the first ``count`` members, cycling through ``MEMBERS``."""
    return list(islice(cycle(MEMBERS), count))
