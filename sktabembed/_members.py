"""How the members of a pack differ. An average gains most from networks that err differently."""

from itertools import cycle, islice
from typing import NamedTuple


class MemberSettings(NamedTuple):
    """What ``"auto"`` comes to for one member. A fitted model and a checkpoint store these."""

    slope: float
    """The thresholds' starting slope, as a multiple of half their number."""
    periodic: float
    """The share of the embedding's units that are periodic."""
    frequency: float
    """The standard deviation of their starting frequencies, for a table of 1,000 rows."""
    dropout: float
    importance_power: float
    """An input's scale starts at this power of its feature's importance, among 32 features."""
    skip_scale: float
    """A factor on the starting scale of the skip, which favours straight lines."""
    level_scale: float
    """A factor on that of flags and categories, which have fewer inputs than an embedded number."""


MEMBERS = (
    MemberSettings(0.75, 0, 0.5, 0.1, 0.5, 3, 2),
    MemberSettings(4, 1 / 4, 2, 0.02, 0.5, 1, 1),
    MemberSettings(0.2, 1 / 3, 0.5, 0.2, 1, 3, 1),
    MemberSettings(1.5, 0, 0.5, 0.05, 0.25, 3, 2),
    MemberSettings(9, 1 / 4, 1.2, 0.1, 0.5, 1, 2),
    MemberSettings(0.75, 1 / 4, 2.5, 0.02, 0.75, 3, 1),
    MemberSettings(4, 0, 0.5, 0.25, 0.5, 3, 1),
    MemberSettings(0.2, 1 / 4, 2, 0.1, 0.5, 3, 2),
    MemberSettings(1.5, 1 / 3, 0.5, 0.02, 0.5, 1, 1),
    MemberSettings(9, 0, 0.5, 0.2, 1, 3, 1),
    MemberSettings(0.75, 1 / 4, 1.2, 0.05, 0.25, 3, 2),
    MemberSettings(4, 1 / 4, 2.5, 0.1, 0.5, 1, 2),
    MemberSettings(0.2, 0, 0.5, 0.02, 0.75, 3, 1),
    MemberSettings(1.5, 1 / 4, 2, 0.25, 0.5, 3, 1),
    MemberSettings(9, 1 / 3, 0.5, 0.1, 0.5, 3, 2),
    MemberSettings(0.75, 0, 0.5, 0.02, 0.5, 1, 1),
    MemberSettings(4, 1 / 4, 1.2, 0.2, 1, 3, 1),
    MemberSettings(0.2, 1 / 4, 2.5, 0.05, 0.25, 3, 2),
    MemberSettings(1.5, 0, 0.5, 0.1, 0.5, 1, 2),
    MemberSettings(9, 1 / 4, 2, 0.02, 0.75, 3, 1),
    MemberSettings(0.75, 1 / 3, 0.5, 0.25, 0.5, 3, 1),
    MemberSettings(4, 0, 0.5, 0.1, 0.5, 3, 2),
    MemberSettings(0.2, 1 / 4, 1.2, 0.02, 0.5, 1, 1),
    MemberSettings(1.5, 1 / 4, 2.5, 0.2, 1, 3, 1),
)


def first_members(count: int) -> list[MemberSettings]:
    """Return the settings of so many members. Beyond the end of the list it starts again."""
    return list(islice(cycle(MEMBERS), count))
