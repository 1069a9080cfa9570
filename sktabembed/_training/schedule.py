"""Set the learning rate; lengthen the schedule while that pays, or fit it into a time limit."""

import math
from typing import Any

from skorch.callbacks import Callback

from sktabembed._clock import Deadline, now

# The rate rises over this many epochs, or over this share of a schedule that is too short for it.
WARM_UP_EPOCHS = 2
WARM_UP_SHARE = 0.1
# A backbone's own warm-up ends by this share of the schedule, before any doubling.
LONG_WARM_UP_SHARE = 0.3
DECAY_SHARE = 0.3
# partial_fit's schedule: steps of warm-up, steps until the decay, and the lowest share of the rate.
WARM_UP_STEPS, FLAT_STEPS, LOWEST_SHARE = 20, 200, 0.1
FULL_DECAY_STEPS = round(FLAT_STEPS / LOWEST_SHARE**2)
# A schedule is doubled if its latest half cut the validation loss by WORTHWHILE_GAIN. Beyond
# CHEAP_ROWS the required gain grows with the cube root of the rows, since epochs cost more.
WORTHWHILE_GAIN, CHEAP_ROWS, MAX_WORTHWHILE_GAIN = 0.08, 4500, 0.16
# The share of the time that must pass before the speed is estimated, since first steps are slow.
UNTIMED_SHARE = 0.05
# This share of the time is left for storing the model.
RESERVE = 0.03

SCHEDULES = ("trapezoid", "cosine", "constant")


def rate_factor(shape: str, progress: float, epochs: float) -> float:
    """Return the share of the peak rate after ``epochs``, at ``progress`` from 0 to 1."""
    if shape == "constant":
        return 1.0
    rise = min(1, max(epochs / WARM_UP_EPOCHS, progress / WARM_UP_SHARE))
    if shape == "cosine":
        return rise * (1 + math.cos(math.pi * progress)) / 2
    return rise * min(1, (1 - progress) / DECAY_SHARE)


def worthwhile_gain(n_rows: int) -> float:
    return float(min(WORTHWHILE_GAIN * max(1, n_rows / CHEAP_ROWS) ** (1 / 3), MAX_WORTHWHILE_GAIN))


def endless_factor(steps: float) -> float:
    """Return ``partial_fit``'s share of the peak rate, which decays as 1 / sqrt(steps)."""
    return min(1, steps / WARM_UP_STEPS, max(math.sqrt(FLAT_STEPS / steps), LOWEST_SHARE))


class Schedule(Callback):
    """Sets the learning rate over ``n_epochs``, or over as many steps as ``deadline`` allows.

    A trapezoid is flat until its decay, so it can be doubled just before that, up to the net's
    ``max_epochs``, and still be the schedule that the longer length would have had from the start.
    ``closing_steps`` is the cost of the last validations, as a number of steps. The shape
    ``"endless"`` is that of ``partial_fit``, and goes by the ``earlier_steps`` too. Unless the
    shape is constant, the rate is also ramped up over ``warm_up_steps``.
    """

    def __init__(
        self,
        shape: str,
        n_epochs: int,
        n_batches: int,
        deadline: Deadline,
        closing_steps: float,
        min_gain: float = WORTHWHILE_GAIN,
        warm_up_steps: int = 0,
    ) -> None:
        self.shape, self.n_epochs, self.n_batches = shape, n_epochs, n_batches
        self.deadline, self.closing_steps = deadline, closing_steps
        self.min_gain, self.warm_up_steps, self.earlier_steps = min_gain, warm_up_steps, 0

    def initialize(self) -> "Schedule":
        self.step_, self.progress_, self.rate_, self.time_limited_ = 0, 0.0, 0.0, False
        return self

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.started_, self.first_step_ = now(), self.step_

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        done = len(net.history) - 1
        last_chance = done == int((1 - DECAY_SHARE) * self.n_epochs) > 1
        if last_chance and 2 * self.n_epochs <= net.max_epochs and not self.time_limited_:
            keys = net.history[0].keys() & {"valid_loss", "later_loss"}
            if all(self._is_falling([row[key] for row in net.history[:done]]) for key in keys):
                self.n_epochs, self.progress_ = 2 * self.n_epochs, self.progress_ / 2

    def on_batch_begin(self, net: Any, **kwargs: Any) -> None:
        planned = self.n_epochs * self.n_batches - self.step_
        remaining = min(planned, self._affordable_steps())
        self.time_limited_ |= remaining < planned
        stride = (1 - self.progress_) / max(remaining, 1)
        # The middle of the step, so that neither the first rate nor the last is zero.
        middle = self.progress_ + stride / 2, (self.step_ + 0.5) / self.n_batches
        if self.shape == "endless":
            self.rate_ = net.lr * endless_factor(self.earlier_steps + self.step_ + 0.5)
        else:
            self.rate_ = net.lr * rate_factor(self.shape, *middle)
        if self.warm_up_steps and self.shape != "constant":
            by_steps = (self.earlier_steps + self.step_ + 0.5) / self.warm_up_steps
            by_share = 0 if self.shape == "endless" else middle[0] / LONG_WARM_UP_SHARE
            self.rate_ *= min(1, max(by_steps, by_share))
        net.rate_ = self.rate_
        self.step_ += 1
        self.progress_ += stride
        if remaining <= 1:
            net.stop_reason_ = "time_limit" if remaining < planned else "max_epochs"

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        net.history.record("learning_rate", self.rate_)

    def _is_falling(self, losses: list[float]) -> bool:
        earlier = min(losses[: len(losses) // 2])
        return earlier - min(losses) > self.min_gain * abs(earlier)

    def _affordable_steps(self) -> float:
        budget = (self.deadline.end - self.started_) * (1 - RESERVE)
        spent = now() - self.started_
        if spent >= budget:
            return 0
        if spent < UNTIMED_SHARE * budget or self.step_ == self.first_step_:
            return math.inf
        return (budget - spent) / spent * (self.step_ - self.first_step_) - self.closing_steps
