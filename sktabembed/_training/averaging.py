"""A moving average of the weights, which is what is validated and kept."""

from typing import Any

from skorch.callbacks import Callback

from sktabembed._training.step import Step

# The steps between updates of the average. It moves too slowly to need one at every step.
INTERVAL = 4


class Averaging(Callback):
    """Tell ``step`` when, and how far, to move its average towards the live network."""

    def __init__(self, step: Step, decay: float | None) -> None:
        self.step, self.decay = step, decay

    def initialize(self) -> "Averaging":
        self.step_, self.retained_ = 0, 1.0
        return self

    def on_batch_end(self, net: Any, **kwargs: Any) -> None:
        if self.decay:
            self.step_ += 1
            # Early on it forgets faster, or it would be mostly the random start.
            self.retained_ *= min(self.decay, 1 - 10 / (9 + self.step_))
            if self.step_ % INTERVAL == 0:
                self._update()

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if self.decay:
            self._update()
            self.step.wait()

    def _update(self) -> None:
        self.step.update_average(1 - self.retained_)
        self.retained_ = 1.0
