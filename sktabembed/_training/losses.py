"""Losses. Each maps outputs ``(..., d_out)`` and coded targets to one value a row, ``(...)``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sktabembed._nn.links import MAX_LOG
from sktabembed._parameters import as_list, check_number, refuse

RowLoss = Callable[[Tensor, Tensor], Tensor]


def squared_error(outputs: Tensor, target: Tensor) -> Tensor:
    return (outputs - target).square().mean(-1)


def absolute_error(outputs: Tensor, target: Tensor) -> Tensor:
    return (outputs - target).abs().mean(-1)


def huber(outputs: Tensor, target: Tensor, delta: Tensor) -> Tensor:
    error = (outputs - target).abs()
    inner = error.minimum(delta)
    return (inner * (error - inner / 2)).mean(-1)


def poisson(outputs: Tensor, target: Tensor) -> Tensor:
    """Half the Poisson deviance of the mean ``exp(outputs)``."""
    mean = outputs.clamp(max=MAX_LOG).exp()
    return (mean - target * outputs + torch.xlogy(target, target) - target).mean(-1)


def pinball(outputs: Tensor, target: Tensor, levels: Tensor) -> Tensor:
    error = target[..., None] - outputs.unflatten(-1, (-1, len(levels))).sort(-1).values
    return torch.maximum(levels * error, (levels - 1) * error).mean((-2, -1))


def log_loss(outputs: Tensor, target: Tensor) -> Tensor:
    if target.is_floating_point():
        both = torch.broadcast_tensors(outputs, target)
        return F.binary_cross_entropy_with_logits(both[0], both[1], reduction="none").mean(-1)
    return -outputs.log_softmax(-1).gather(-1, target.expand(*outputs.shape[:-1], 1))[..., 0]


def users_loss(outputs: Tensor, target: Tensor, function: RowLoss) -> Tensor:
    """Call ``function(prediction, target)`` on plain rows, without a last axis of length one."""
    shape = outputs.shape[:-1]
    arguments = (x.expand(*shape, -1).flatten(0, -2).squeeze(1) for x in (outputs, target))
    losses = function(*arguments)
    if not isinstance(losses, Tensor) or losses.shape[:1] != (shape.numel(),):
        raise ValueError(
            "A callable loss must return a tensor with one value for each row, so that rows can "
            "be weighted. Leave out the mean, or pass reduction='none'."
        )
    return losses.reshape(*shape, -1).mean(-1)


@dataclass(frozen=True)
class Objective:
    """A checked ``loss`` parameter."""

    loss: Any
    quantiles: Sequence[float] = ()

    @classmethod
    def for_regression(cls, loss: Any, quantile: Any) -> "Objective":
        _check_loss(loss, ["squared_error", "absolute_error", "huber", "poisson", "quantile"])
        if loss != "quantile":
            if quantile is not None:
                raise ValueError(f"quantile={quantile!r} needs loss='quantile'; got {loss!r}.")
            return cls(loss)
        levels = as_list(quantile) or [quantile]
        for level in levels:
            check_number("With loss='quantile', quantile", level, positive=True, below=1)
        if levels != sorted(set(levels)):
            refuse("quantile", quantile, "in increasing order")
        return cls(loss, [float(level) for level in levels])

    @classmethod
    def for_classification(cls, loss: Any) -> "Objective":
        _check_loss(loss, ["log_loss"])
        return cls(loss)

    @property
    def link(self) -> str:
        if len(self.quantiles) > 1:
            return "sorted"
        return "log" if self.loss == "poisson" else "identity"

    @property
    def n_quantiles(self) -> int:
        return max(1, len(self.quantiles))

    @property
    def is_robust(self) -> bool:
        return self.loss in ("absolute_error", "huber", "quantile")

    def bend(self, target: np.ndarray) -> np.ndarray | None:
        """Return where Huber's loss turns linear, for these coded training targets."""
        if self.loss != "huber":
            return None
        # Outliers inflate the standard deviation, so it is the median deviation.
        deviation = np.median(np.abs(target - np.median(target, axis=0)), axis=0)
        return np.where(deviation > 0, deviation, 1)

    def row_loss(self, bend: np.ndarray | None, device: torch.device) -> RowLoss:
        if callable(self.loss):
            return partial(users_loss, function=self.loss)
        if self.loss == "quantile":
            return partial(pinball, levels=torch.tensor(self.quantiles, device=device))
        if self.loss == "huber":
            return partial(huber, delta=torch.tensor(bend, dtype=torch.float32, device=device))
        plain = (squared_error, absolute_error, poisson, log_loss)
        return next(function for function in plain if function.__name__ == self.loss)


def _check_loss(loss: Any, names: list[str]) -> None:
    if not callable(loss) and not (isinstance(loss, str) and loss in names):
        refuse("loss", loss, "a callable", names)
