"""Decide when a checkpoint is written."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from skorch.callbacks import Callback

from sktabembed._training.schedule import Schedule
from sktabembed._training.step import State

# Inside an epoch, a checkpoint is written after this many seconds.
INTERVAL = 60.0
# Between epochs, one is skipped if writing would take more than this share of the time.
MAX_SHARE = 0.05


class Checkpointing(Callback):
    """Call ``write`` regularly, with the state that ``rng`` had when the current epoch began.

    From that state, a resumed fit shuffles the epoch's rows as this one did.
    """

    def __init__(
        self, write: Callable[[State], None], rng: np.random.Generator, schedule: Schedule
    ) -> None:
        self.write, self.rng, self.schedule = write, rng, schedule

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.written_, self.cost_ = time.perf_counter(), 0.0

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.order_ = dict(self.rng.bit_generator.state)

    def on_batch_end(self, net: Any, **kwargs: Any) -> None:
        inside = self.schedule.step_ % self.schedule.n_batches and not net.stop_reason_
        if inside and time.perf_counter() - self.written_ >= max(INTERVAL, self.cost_ / MAX_SHARE):
            self._write(self.order_)

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        if net.stop_reason_ or time.perf_counter() - self.written_ >= self.cost_ / MAX_SHARE:
            self._write(dict(self.rng.bit_generator.state))

    def _write(self, order: State) -> None:
        started = time.perf_counter()
        self.write(order)
        self.written_ = time.perf_counter()
        self.cost_ = self.written_ - started
