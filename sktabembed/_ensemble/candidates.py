"""The interface of an ensemble's candidates, and the job that each is given."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.fitted import Fitted
from sktabembed._fitting.preparation import prepare
from sktabembed._fitting.prepared import Prepared


class OutOfTime(Exception):
    """Raised when a candidate cannot fit every fold before its deadline."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        """How much longer it would have needed, or 0 if it cannot tell."""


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
            raise OutOfTime(seconds)


class Candidate(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def features(self) -> str:
        """Which derived features it gets: ``"screened"``, ``"unscreened"`` or ``"plain"`` none."""

    def fit(self, job: Job) -> Fitted: ...


def with_features(config: FitConfig, rows: Prepared, features: str, seed: int) -> Prepared:
    """Return the same rows and splits, with a candidate's kind of ``features``."""
    if features == "screened" or (features == "plain" and not rows.encoder.is_derived.any()):
        return rows
    kinds = () if features == "plain" else config.derived_features
    config = replace(config, derived_features=kinds, adds_unscreened=features == "unscreened")
    rng = np.random.default_rng(seed)
    return prepare(config, rows.given, rows.given_splits, rng, transform=rows.target_transform)
