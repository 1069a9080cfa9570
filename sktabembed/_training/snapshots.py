"""Everything that training changes, as plain data; and a callback that hands it over regularly."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import nn

from sktabembed._training.schedule import Schedule

State = dict[str, Any]

# Inside an epoch, a checkpoint is written after this many seconds.
INTERVAL = 60.0
# Between epochs, one is skipped if writing would take more than this share of the time.
MAX_SHARE = 0.05


def moments_of(module: nn.Module, optimizer: torch.optim.Optimizer) -> State:
    """Return the optimiser's state by the parameters' names, which outlast their grouping."""
    return {
        name: {key: value.cpu().numpy().copy() for key, value in optimizer.state[p].items()}
        for name, p in module.named_parameters()
        if p in optimizer.state
    }


def load_moments(module: nn.Module, optimizer: torch.optim.Optimizer, moments: State) -> None:
    for name, parameter in module.named_parameters():
        if name in moments:
            state = {key: torch.tensor(array) for key, array in moments[name].items()}
            optimizer.state[parameter] = {k: t.to(parameter.device) for k, t in state.items()}


class Checkpointing(Callback):
    """Call ``write`` with the state of the generator that the open epoch's order is drawn from."""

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
