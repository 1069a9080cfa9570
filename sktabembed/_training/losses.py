"""Losses. Each maps outputs ``(..., d_out)`` and standardised targets to a value a row."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sktabembed._nn.network import MAX_LOG
from sktabembed._targets.objective import Objective
from sktabembed._targets.transforms import TargetTransform, ValueTransform

# The floor on gamma targets, since a tiny positive amount may round to 0 in float32.
MIN_AMOUNT = 1e-30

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


def gamma(outputs: Tensor, target: Tensor) -> Tensor:
    """Half the gamma deviance of the mean ``exp(outputs)``."""
    log_ratio = target.clamp(min=MIN_AMOUNT).log() - outputs
    return (log_ratio.clamp(max=MAX_LOG).exp() - log_ratio - 1).mean(-1)


def tweedie(outputs: Tensor, target: Tensor, power: float) -> Tensor:
    """Half the Tweedie deviance of the mean ``exp(outputs)``, for a power between 1 and 2."""
    a, b = 1 - power, 2 - power
    falling, rising = ((c * outputs).clamp(max=MAX_LOG).exp() / c for c in (a, b))
    return (target**b / (a * b) - target * falling + rising).mean(-1)


def pinball(outputs: Tensor, target: Tensor, levels: Tensor) -> Tensor:
    error = target[..., None] - outputs.unflatten(-1, (-1, len(levels))).sort(-1).values
    return torch.maximum(levels * error, (levels - 1) * error).mean((-2, -1))


def log_loss(outputs: Tensor, target: Tensor) -> Tensor:
    if target.is_floating_point():
        both = torch.broadcast_tensors(outputs, target)
        return F.binary_cross_entropy_with_logits(both[0], both[1], reduction="none").mean(-1)
    return -outputs.log_softmax(-1).gather(-1, target.expand(*outputs.shape[:-1], 1))[..., 0]


def users_loss(outputs: Tensor, target: Tensor, function: RowLoss) -> Tensor:
    """Return each row's loss from the user's ``function(prediction, target)``.

    Its arguments have the shape ``(n_rows, n_outputs)``, or ``(n_rows,)`` for one output.
    """
    shape = outputs.shape[:-1]
    arguments = (x.expand(*shape, -1).flatten(0, -2).squeeze(1) for x in (outputs, target))
    losses = function(*arguments)
    if not isinstance(losses, Tensor) or losses.shape[:1] != (shape.numel(),):
        raise ValueError(
            "A callable loss must return a tensor with one value for each row, so that rows can "
            "be weighted. Leave out the mean, or pass reduction='none'."
        )
    return losses.reshape(*shape, -1).mean(-1)


def row_loss_of(
    objective: Objective,
    transform: TargetTransform,
    huber_delta: np.ndarray | None,
    device: torch.device,
) -> RowLoss:
    loss = objective.loss
    if callable(loss):
        wrapped = partial(users_loss, function=loss)
        if not objective.in_target_units:
            return wrapped
        assert isinstance(transform, ValueTransform)
        scaling = transform.encode(np.zeros((1, transform.n_outputs)))[0], transform.scale
        zero, scale = (torch.tensor(part, dtype=torch.float32, device=device) for part in scaling)
        # Subtracting the standardised zero keeps a target of 0 exact.
        return lambda outputs, target: wrapped((outputs - zero) * scale, (target - zero) * scale)
    if loss == "tweedie":
        return partial(tweedie, power=objective.power)
    if loss == "quantile":
        return partial(pinball, levels=torch.tensor(objective.quantiles, device=device))
    if loss == "huber":
        return partial(huber, delta=torch.tensor(huber_delta, dtype=torch.float32, device=device))
    plain = (squared_error, absolute_error, poisson, gamma, log_loss)
    return next(function for function in plain if function.__name__ == loss)


class MemberLoss(nn.Module):
    """The weighted mean loss of each member, over its rows and heads."""

    def __init__(self, row_loss: RowLoss) -> None:
        super().__init__()
        self.row_loss = row_loss

    def forward(self, outputs: Tensor, target: Tensor, weights: Tensor) -> Tensor:
        return (self.row_loss(outputs, target[:, :, None]) * weights[..., None]).mean((1, 2))
