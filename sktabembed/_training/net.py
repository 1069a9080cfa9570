"""The skorch net that trains a packed network."""

import time
from contextlib import suppress
from itertools import islice
from typing import Any

import torch
from skorch import NeuralNet
from torch import Tensor, nn

from sktabembed._nn.members import member_gradients
from sktabembed._training.batches import Labelled
from sktabembed._training.losses import RowLoss
from sktabembed._training.replay import Replayed


class MemberLoss(nn.Module):
    """The weighted mean loss of each member, over its rows and heads."""

    def __init__(self, row_loss: RowLoss) -> None:
        super().__init__()
        self.row_loss = row_loss

    def forward(self, outputs: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        return (self.row_loss(outputs, target[:, :, None]) * weights[..., None]).mean((1, 2))


class _Finished(Exception):
    """Leaves skorch's loop, which has no other way out than a KeyboardInterrupt."""


class PackedNet(NeuralNet):
    """Takes batches that are ready made, and lets a callback end the fit by setting a reason.

    Attributes
    ----------
    stop_reason_ : str or None
        Once set, the current batch is the last, and the epoch is closed as usual.
    n_skipped_ : int
        How many batches of the next epoch were trained on before a checkpoint.
    """

    stop_reason_: str | None = None
    n_skipped_ = 0
    initial_loss_: Any = None
    _rate: float | None = None
    _outputs: Tensor | None = None

    def __init__(
        self,
        *args: Any,
        embedding_rate: float,
        weight_decay: float,
        max_gradient_norm: float | None,
        observed: bool,
        replays: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        self.embedding_rate = embedding_rate
        self.weight_decay = weight_decay
        self.max_gradient_norm = max_gradient_norm
        self.observed = observed
        self.replays = replays

    def get_default_callbacks(self) -> list[Any]:
        return []

    def initialize_optimizer(self, triggered_directly: Any = None) -> "PackedNet":
        groups = self.module_.parameter_groups(self.embedding_rate)
        device = self.module_.device
        for group in groups:
            group["weight_decay"] = self.weight_decay * group["decays"]
            if self.replays:  # A recording would keep a plain number as it was.
                group |= {"lr": torch.zeros((), device=device), "capturable": True}
        fused = device.type in ("cpu", "cuda") or None
        settings = self.get_params_for("optimizer")
        self.optimizer_ = self.optimizer(groups, lr=self.lr, fused=fused, **settings)
        return self

    def set_rate(self, rate: float) -> None:
        if rate == self._rate:
            return
        self._rate = rate
        for group in self.optimizer_.param_groups:
            if self.replays:
                group["lr"].fill_(rate * group["factor"])
            else:
                group["lr"] = rate * group["factor"]

    def get_split_datasets(self, X: Any, y: Any = None, **fit_params: Any) -> tuple[Any, None]:
        return X, None

    def get_iterator(self, dataset: Any, training: bool = False) -> Any:
        return dataset

    def partial_fit(self, X: Any, y: Any = None, classes: Any = None, **_: Any) -> "PackedNet":
        """Train as skorch does, but let Ctrl-C through to the caller."""
        self.notify("on_train_begin", X=X, y=y)
        self._descend = Replayed(self._step, self.module_.device) if self.replays else self._step
        try:
            with suppress(_Finished):
                self.fit_loop(X, y)
        finally:
            del self._descend  # Its recordings hold memory on the device.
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
        """Unlike skorch's, wait for the device once an epoch, unless a user's callback watches."""
        if iterator is None:
            return
        # One running sum: a small tensor kept from each step would fragment the heap without end.
        started, total, count = time.perf_counter(), torch.zeros((), device=self.module_.device), 0
        self.module_.train()
        for batch in islice(iterator, self.n_skipped_, None):
            self.notify("on_batch_begin", batch=batch, training=True)
            step = step_fn(batch)
            total, count = total.add_(step["loss"]), count + 1
            if self.initial_loss_ is None:
                self.initial_loss_ = step["loss"]
            if self.observed:
                self.history.record_batch("train_loss", step["loss"].item())
                self.history.record_batch("train_batch_size", batch.target.shape[1])
            self.notify("on_batch_end", batch=batch, training=True, **step)
            if self.stop_reason_:
                break
        self.n_skipped_ = 0
        self.history.record("train_loss", total.item() / count)
        self.history.record("train_batch_count", count)
        self.history.record("dur", time.perf_counter() - started)

    def train_step(self, batch: Labelled, **fit_params: Any) -> dict[str, Tensor | None]:
        return {"loss": self._descend(batch), "y_pred": self._outputs}

    def _step(self, batch: Labelled) -> Tensor:
        outputs = self.module_(batch.inputs)
        losses = self.criterion_(outputs, batch.target, batch.weights)
        penalties = self.module_.penalty(outputs.shape[1])
        # A sum, so that each member gets the gradient that it would get alone.
        (losses if penalties is None else losses + penalties).sum().backward()
        if self.max_gradient_norm is not None:
            self._clip_gradients(self.max_gradient_norm)
        if self.observed:
            self._outputs = outputs.detach()
            parameters = list(self.module_.named_parameters())
            self.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)
        self.optimizer_.step()
        self.optimizer_.zero_grad()
        return losses.detach().mean()

    def _clip_gradients(self, limit: float) -> None:
        for member in range(self.module_.n_members):
            gradients = member_gradients(self.module_, member)
            norm = torch.stack(torch._foreach_norm(gradients)).norm()
            torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))
