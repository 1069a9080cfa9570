"""Set the learning rate; lengthen the schedule while that pays, or fit it into a time limit."""

import math

from sktabembed._clock import now
from sktabembed._training.batches import Batches
from sktabembed._training.settings import TrainSettings

# The rate rises over this many epochs, or over this share of a schedule that is too short for it.
WARM_UP_EPOCHS = 2
WARM_UP_SHARE = 0.1
# A backbone's longer warm-up ends by this share of the schedule, before any doubling.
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


class Schedule:
    """Gives the learning rate over ``n_epochs``, or over as many steps as the deadline allows.

    A trapezoid is flat until its decay, so it can be doubled just before that, up to
    ``max_epochs``, and still be the schedule that the longer length would have had from the start.
    The shape ``"endless"`` is that of ``partial_fit``, and counts the ``earlier_steps`` too.
    """

    STORED = ("n_epochs", "step_", "progress_", "rate_", "time_limited_")

    def __init__(self, settings: TrainSettings, batches: Batches, n_held_rows: int) -> None:
        self.settings, self.n_epochs, self.n_batches = settings, settings.n_epochs, len(batches)
        self.min_gain, self.earlier_steps = settings.min_gain or worthwhile_gain(batches.n_rows), 0
        # A fit ends with about three validation passes, each a third of a step's cost for a row.
        self.closing_steps = len(batches) * n_held_rows / batches.n_rows
        self.step_, self.progress_, self.rate_, self.time_limited_ = 0, 0.0, 0.0, False

    @property
    def n_steps(self) -> int:
        return self.earlier_steps + self.step_

    def start_clock(self) -> None:
        self.started_, self.first_step_ = now(), self.step_

    def double_if_worthwhile(self, history: list[dict[str, float]]) -> None:
        """Call this before each epoch, with the ``history`` of the earlier ones."""
        last_chance = len(history) == int((1 - DECAY_SHARE) * self.n_epochs) > 1
        may_grow = 2 * self.n_epochs <= self.settings.max_epochs and not self.time_limited_
        if last_chance and may_grow and self._is_falling([row["valid_loss"] for row in history]):
            self.n_epochs, self.progress_ = 2 * self.n_epochs, self.progress_ / 2

    def advance(self) -> str | None:
        """Set ``rate_`` for the next step. If that step is the last, return the reason."""
        shape, peak = self.settings.schedule, self.settings.learning_rate
        planned = self.n_epochs * self.n_batches - self.step_
        remaining = min(planned, self._affordable_steps())
        self.time_limited_ |= remaining < planned
        stride = (1 - self.progress_) / max(remaining, 1)
        # The middle of the step, so that neither the first rate nor the last is zero.
        progress, steps = self.progress_ + stride / 2, self.n_steps + 0.5
        if shape == "endless":
            decay = max(math.sqrt(FLAT_STEPS / steps), LOWEST_SHARE)
            self.rate_ = peak * min(1, steps / WARM_UP_STEPS, decay)
        else:
            self.rate_ = peak * rate_factor(shape, progress, (self.step_ + 0.5) / self.n_batches)
        if self.settings.warm_up_steps and shape != "constant":
            by_share = 0 if shape == "endless" else progress / LONG_WARM_UP_SHARE
            self.rate_ *= min(1, max(steps / self.settings.warm_up_steps, by_share))
        self.step_ += 1
        self.progress_ += stride
        return None if remaining > 1 else "time_limit" if remaining < planned else "max_epochs"

    def _is_falling(self, losses: list[float]) -> bool:
        earlier = min(losses[: len(losses) // 2])
        return earlier - min(losses) > self.min_gain * abs(earlier)

    def _affordable_steps(self) -> float:
        budget = (self.settings.deadline.end - self.started_) * (1 - RESERVE)
        spent = now() - self.started_
        if spent >= budget:
            return 0
        if spent < UNTIMED_SHARE * budget or self.step_ == self.first_step_:
            return math.inf
        return (budget - spent) / spent * (self.step_ - self.first_step_) - self.closing_steps
