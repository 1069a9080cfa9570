"""Set the learning rate at each step, and fit the whole schedule into a time limit."""

import math
import time
from typing import Any

from skorch.callbacks import Callback

WARM_UP = 0.05
# The pace is not trusted before this share of the time has gone: first steps are always slow.
SETTLING = 0.05
# This share of the time is left for the last validation and for storing the model.
RESERVE = 0.03


def cosine(progress: float) -> float:
    """Rise linearly to 1, then fall to 0 along half a cosine."""
    if progress < WARM_UP:
        return progress / WARM_UP
    return 0.5 + 0.5 * math.cos(math.pi * (progress - WARM_UP) / (1 - WARM_UP))


def constant(progress: float) -> float:
    return 1.0


SCHEDULES = {"cosine": cosine, "constant": constant}


class Schedule(Callback):
    """Move from 0 to 1 in ``n_steps``, or in as many as there is time for before ``deadline``."""

    def __init__(self, shape: str, n_steps: int, deadline: float | None) -> None:
        self.shape, self.n_steps, self.deadline = shape, n_steps, deadline

    def initialize(self) -> "Schedule":
        self.step_, self.progress_, self.rate_, self.hurried_ = 0, 0.0, 0.0, False
        self.started_ = time.perf_counter()
        return self

    def on_batch_begin(self, net: Any, **kwargs: Any) -> None:
        planned = self.n_steps - self.step_
        remaining = min(planned, self._affordable_steps())
        self.hurried_ |= remaining < planned
        stride = (1 - self.progress_) / max(remaining, 1)
        # The middle of the step, so that neither the first rate nor the last is zero.
        self.rate_ = net.lr * SCHEDULES[self.shape](self.progress_ + stride / 2)
        for group in net.optimizer_.param_groups:
            group["lr"] = self.rate_ * group["factor"]
        self.step_ += 1
        self.progress_ += stride
        if remaining <= 1 and self.hurried_:
            net.stop_reason_ = "time_limit"

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        net.history.record("learning_rate", self.rate_)

    def _affordable_steps(self) -> float:
        if self.deadline is None:
            return math.inf
        budget = (self.deadline - self.started_) * (1 - RESERVE)
        spent = time.perf_counter() - self.started_
        if spent >= budget:
            return 0
        if spent < SETTLING * budget or not self.step_:
            return math.inf
        return (budget - spent) / spent * self.step_
