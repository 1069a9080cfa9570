"""The skorch net that trains a packed network."""

import time
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from skorch import NeuralNet
from torch import Tensor

from sktabembed._training.batches import BatchIndex
from sktabembed._training.step import Step


class _Finished(Exception):
    """Leaves skorch's loop, which has no other way out than a KeyboardInterrupt."""


class PackedNet(NeuralNet):
    """skorch's loop and callbacks, around ready-made batches and a ``Step``.

    ``observed`` means that there are user callbacks, which need a record of each batch.

    Attributes
    ----------
    rate_ : float
        The learning rate of the next step, which the schedule sets.
    stop_reason_ : str or None
        Once set, the current batch is the last, and the epoch is closed as usual.
    n_skipped_ : int
        How many batches of the next epoch were trained on before a checkpoint.
    """

    stop_reason_: str | None = None
    n_skipped_ = 0
    initial_loss_: Any = None
    rate_ = 0.0

    def __init__(self, *args: Any, step: Step, observed: bool, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.step, self.observed = step, observed

    def get_default_callbacks(self) -> list[Any]:
        return []

    def initialize_optimizer(self, triggered_directly: Any = None) -> "PackedNet":
        self.optimizer_ = self.step.optimizer if self.observed else None
        return self

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> tuple[Any, None]:
        return X, None

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        return dataset

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **_: Any) -> "PackedNet":
        """Train as skorch does, but let Ctrl-C through to the caller."""
        self.notify("on_train_begin", X=X, y=y)
        with suppress(_Finished):
            self.fit_loop(X, y)
        self.notify("on_train_end", X=X, y=y)
        return self

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        if self.stop_reason_:
            raise _Finished
        super().on_epoch_begin(net, **kwargs)

    def on_batch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        if self.observed:
            super().on_batch_begin(net, **kwargs)

    def run_single_epoch(
        self, iterator: Any, training: bool, prefix: str, step_fn: Any, **fit_params: Any
    ) -> None:
        """Run one epoch. The loss is fetched only at its end, unless there are user callbacks."""
        if iterator is None:
            return
        started, total, count = time.perf_counter(), torch.zeros((), device=self.module_.device), 0
        if self.observed or not self.module_.training:
            self.module_.train()
        for index in islice(iterator, self.n_skipped_, None):
            batch = index.rows.take(index.positions) if self.observed else None
            self.notify("on_batch_begin", batch=batch, training=True)
            step, count = step_fn(index), count + 1
            if step["loss"] is not None:
                total.add_(step["loss"])
            if batch is not None:
                self.history.record_batch("train_loss", step["loss"].item())
                self.history.record_batch("train_batch_size", batch.target.shape[1])
            self.notify("on_batch_end", batch=batch, training=True, **step)
            if self.stop_reason_:
                break
        self.n_skipped_ = 0
        self.history.record("train_loss", (total.item() + self.step.collect_loss().item()) / count)
        self.history.record("train_batch_count", count)
        self.history.record("dur", time.perf_counter() - started)

    def train_step(self, batch: BatchIndex, **fit_params: Any) -> dict[str, Tensor | None]:
        """Queue a step. Its loss is fetched only for the first step, or for user callbacks."""
        self.step(batch, self.rate_)
        loss = self.step.collect_loss() if self.observed or self.initial_loss_ is None else None
        if self.initial_loss_ is None:
            self.initial_loss_ = loss
        return {"loss": loss, "y_pred": self.step.outputs}
