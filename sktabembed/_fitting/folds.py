"""What the candidates of an ensemble are given, and what they give back."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sktabembed._data.splits import Split
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.preparation import Prepared
from sktabembed._model.blend import Member


class OutOfTime(Exception):
    """A candidate cannot give every fold a model before its deadline."""


@dataclass(frozen=True)
class Job:
    config: FitConfig
    """The settings of the default network, with the ensemble's ``cv`` and device."""
    rows: Prepared
    seed: int
    deadline: float | None
    """By ``time.time``, which other processes share."""
    is_optional: bool = True
    """Whether it may give up. If not, it does the least that gives a model."""

    @property
    def seconds_left(self) -> float:
        return math.inf if self.deadline is None else self.deadline - time.time()

    def give_up_without(self, seconds: float) -> None:
        if self.is_optional and self.seconds_left < seconds:
            raise OutOfTime


@dataclass(frozen=True)
class Fitted:
    member: Member
    out_of_fold: np.ndarray
    """For each of the prepared rows, as ``Model.pooled`` gives it; NaN if no fold holds it out."""


class Candidate(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def uses_derived(self) -> bool: ...
    def fit(self, job: Job) -> Fitted: ...


def out_of_fold(rows: Prepared, parts: Iterable[tuple[Split, np.ndarray]]) -> np.ndarray:
    """Average, for each row, the predictions of the models that held it out."""
    totals = np.zeros((len(rows.target), rows.target_transform.n_outputs))
    counts = np.zeros(len(totals))
    for split, predictions in parts:
        np.add.at(totals, split.held, predictions[: len(split.held)])
        np.add.at(counts, split.held, 1)
    return (totals / np.where(counts > 0, counts, np.nan)[:, None]).astype(np.float32)
