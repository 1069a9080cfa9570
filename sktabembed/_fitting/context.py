"""What a candidate runs with (seeds, a deadline, a device, observers), and what it gives back."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from sklearn.utils import check_random_state

from sktabembed._clock import Deadline
from sktabembed._data.splits import Split
from sktabembed._fitting.checkpoints import Checkpoint
from sktabembed._fitting.rows import Prepared
from sktabembed._model.devices import choose_precision
from sktabembed._model.model import Predictor


class Seeds:
    """A separate generator for each purpose, so that changing the network keeps the same splits."""

    def __init__(self, entropy: int) -> None:
        self.entropy = entropy
        self.splits, self.batches, seeds, self.sample = np.random.default_rng(entropy).spawn(4)
        self.network = int(seeds.integers(2**31))
        """The seed of the starting weights and the dropout."""


def draw_entropy(random_state: Any) -> int:
    if random_state is None:  # Fresh entropy: NumPy's global generator is not ours to advance.
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise ValueError(f"random_state={random_state!r} is not a seed: {error}") from error


class OutOfTime(Exception):
    """Raised when a candidate cannot fit every fold before its deadline."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        """How much longer it would have needed, or 0 if it cannot tell."""


@dataclass(frozen=True)
class FitContext:
    seeds: Seeds
    device: torch.device
    precision: str = "auto"
    deadline: Deadline = field(default_factory=Deadline)
    time_limit: float | None = None
    """The seconds that this work began with. Steps that cannot be cut short scale down to it."""
    verbose: int | str = 0
    callbacks: Sequence[Any] = ()
    checkpoint: Checkpoint | None = None
    may_give_up: bool = False
    """Whether a candidate may stop for lack of time, or must do the least that gives a model."""

    @property
    def allows_bfloat16(self) -> bool:
        return choose_precision(self.precision, self.device) == "bfloat16"

    def aside(self, entropy: int, deadline: Deadline) -> "FitContext":
        """Return the context of a side fit or of one candidate, which nothing observes."""
        limit = max(deadline.seconds_left, 1e-3) if deadline.is_set else None
        return FitContext(Seeds(entropy), self.device, self.precision, deadline, limit)

    def require_time(self, seconds: float) -> None:
        """Raise ``OutOfTime`` if the work may be given up and less than ``seconds`` is left."""
        if self.may_give_up and self.deadline.seconds_left < seconds:
            raise OutOfTime(seconds)


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    out_of_fold: np.ndarray
    """A standardised prediction for each prepared row, or NaN if no split holds the row out."""
    splits: list[Split]
    """Those of its members or folds."""
    cross_fitted: np.ndarray | None = None
    """For networks, ``out_of_fold`` from epochs that other rows chose."""


class Candidate(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def features(self) -> str:
        """Which derived features it gets: ``"screened"``, ``"unscreened"`` or ``"plain"`` none."""

    def fit(self, rows: Prepared, context: FitContext) -> Fitted: ...
