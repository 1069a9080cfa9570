"""The clock and the deadline that enforce ``time_limit``."""

import math
import time
from dataclasses import dataclass


def now() -> float:
    """Return the time in seconds, by a clock that worker processes share."""
    return time.time()


@dataclass(frozen=True)
class Deadline:
    """The time by which some work must finish. By default there is no limit."""

    end: float = math.inf

    @classmethod
    def after(cls, seconds: float | None) -> "Deadline":
        return cls() if seconds is None else cls(now() + seconds)

    @property
    def is_set(self) -> bool:
        return self.end < math.inf

    @property
    def seconds_left(self) -> float:
        return self.end - now()

    def share(self, share: float) -> "Deadline":
        """Return the time when this share of the time left will have passed."""
        return Deadline(self.end - (1 - share) * max(self.seconds_left, 0)) if self.is_set else self
