"""The interface of an ensemble's candidates, and the job that each is given."""

from dataclasses import dataclass
from typing import Protocol

from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.fitted import Fitted
from sktabembed._fitting.prepared import Prepared


class OutOfTime(Exception):
    """Raised when a candidate cannot fit every fold before its deadline."""


@dataclass(frozen=True)
class Job:
    config: FitConfig
    """The settings of the default network, with the ensemble's ``cv`` and this job's deadline."""
    rows: Prepared
    seed: int
    is_optional: bool = True
    """Whether the candidate may give up. If not, it does the minimum needed for a model."""

    @property
    def has_deadline(self) -> bool:
        return self.config.deadline.is_set

    @property
    def seconds_left(self) -> float:
        return self.config.deadline.seconds_left

    def require_time(self, seconds: float) -> None:
        """Raise ``OutOfTime`` if the job is optional and less than ``seconds`` is left."""
        if self.is_optional and self.seconds_left < seconds:
            raise OutOfTime


class Candidate(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def uses_derived(self) -> bool: ...
    def fit(self, job: Job) -> Fitted: ...
