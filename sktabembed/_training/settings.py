"""What a ``Trainer`` is told to do."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sktabembed._clock import Deadline
from sktabembed._training.step import OptimizerSettings, State


@dataclass(frozen=True, kw_only=True)
class TrainSettings(OptimizerSettings):
    """Training parameters, with every ``"auto"`` but that of ``patience`` resolved."""

    n_epochs: int
    """The length that the schedule starts with."""
    max_epochs: int
    """The most epochs that the schedule may grow to."""
    min_gain: float | None = None
    """The fall in the validation loss for which it doubles, if not the usual one."""
    earlier_steps: int = 0
    """How many steps earlier calls of ``partial_fit`` have taken."""
    learning_rate: float
    schedule: str
    warm_up_steps: int = 0
    """Unless the schedule is constant, the rate also rises over this many steps."""
    ema_decay: float | None
    patience: int | str | None
    keeps_best_epoch: bool = False
    """Whether a member keeps its best epoch, rather than a later one that is about as good."""
    deadline: Deadline
    verbose: bool
    callbacks: list[Any]
    runs_users_code: bool
    """Whether a step calls a user's module or loss."""
    needs_bfloat16: bool
    """Whether the user explicitly asked for bfloat16."""
    seed: int
    write_checkpoint: Callable[[State], None] | None = None
