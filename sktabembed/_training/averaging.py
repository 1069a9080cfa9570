"""A moving average of the weights, which is what is validated and kept."""

import copy
from typing import Any

import torch
from skorch.callbacks import Callback

from sktabembed._nn.network import Network

# The average moves so slowly that updating it at every step would only cost time.
INTERVAL = 4


class Averaging(Callback):
    """Keep ``self.network`` at the moving average; without ``decay`` it is the live network."""

    def __init__(self, live: Network, decay: float | None) -> None:
        self.live, self.decay = live, decay
        self.network = copy.deepcopy(live) if decay else live

    def initialize(self) -> "Averaging":
        self.step_, self.retained_ = 0, 1.0
        states = (network.state_dict().values() for network in (self.network, self.live))
        pairs = list(zip(*states, strict=True))
        self.counters_ = [pair for pair in pairs if not pair[0].is_floating_point()]
        floats = [pair for pair in pairs if pair[0].is_floating_point()]
        self.averaged_, self.current_ = map(list, zip(*floats, strict=True))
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
            for averaged, current in self.counters_:
                averaged.copy_(current)

    def _update(self) -> None:
        torch._foreach_lerp_(self.averaged_, self.current_, 1 - self.retained_)
        self.retained_ = 1.0
