"""The skorch net that runs a ``Trainer``'s epochs, and tells the user's callbacks of them."""

import time
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from skorch import NeuralNet

from sktabembed._training.trainer import Trainer


class _Finished(Exception):
    """Leaves skorch's loop, which has no other way out than a KeyboardInterrupt."""


class PackedNet(NeuralNet):
    """skorch's loop, on ready-made batches. The ``trainer`` acts before any callback does."""

    def __init__(self, *args: Any, trainer: Trainer, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.trainer = trainer

    def get_default_callbacks(self) -> list[Any]:
        return []

    def initialize_optimizer(self, triggered_directly: Any = None) -> "PackedNet":
        self.optimizer_ = self.trainer.step.optimizer if self.callbacks else None
        return self

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> tuple[Any, None]:
        return X, None

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        return dataset

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **_: Any) -> "PackedNet":
        """Train as skorch does, but let Ctrl-C through to the caller."""
        self.trainer.schedule.start_clock()
        self.notify("on_train_begin", X=X, y=y)
        with suppress(_Finished):
            self.fit_loop(X, y)
        self.trainer.check_final_loss()
        self.notify("on_train_end", X=X, y=y)
        return self

    def on_epoch_begin(self, net: NeuralNet, **kwargs: Any) -> None:
        if self.trainer.stop_reason:
            raise _Finished
        self.trainer.begin_epoch()
        super().on_epoch_begin(net, **kwargs)

    def on_epoch_end(self, net: NeuralNet, **kwargs: Any) -> None:
        self.trainer.end_epoch()

    def run_single_epoch(self, iterator: Any, training: bool, **_: Any) -> None:
        """Train for an epoch. Only with callbacks is the loss fetched after each batch."""
        if not training:
            return
        trainer, step = self.trainer, self.trainer.step
        started, total, count = time.perf_counter(), torch.zeros((), device=self.module_.device), 0
        if self.callbacks or not self.module_.training:
            self.module_.train()
        # A fit that resumes inside an epoch skips the batches that it has already trained on.
        for index in islice(iterator, trainer.schedule.step_ % len(trainer.batches), None):
            if self.callbacks:
                batch = index.rows.take(index.positions)
                self.notify("on_batch_begin", batch=batch, training=True)
            loss, count = trainer.take_step(index), count + 1
            if loss is not None:
                total.add_(loss)
            if self.callbacks and loss is not None:
                self.history.record_batch("train_loss", loss.item())
                self.history.record_batch("train_batch_size", batch.target.shape[1])
                outcome = {"loss": loss, "y_pred": step.outputs}
                self.notify("on_batch_end", batch=batch, training=True, **outcome)
            if trainer.stop_reason:
                break
        self.history.record("train_loss", (total.item() + step.collect_loss().item()) / count)
        self.history.record("train_batch_count", count)
        self.history.record("dur", time.perf_counter() - started)
