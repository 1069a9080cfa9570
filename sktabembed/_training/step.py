"""One step of AdamW on one batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from sktabembed._nn.group import NetworkGroup
from sktabembed._nn.inputs import Batch
from sktabembed._nn.members import member_gradients
from sktabembed._training.batches import BatchIndex, TrainBatch
from sktabembed._training.losses import MemberLoss
from sktabembed._training.replay import Replayed

BETA_1 = 0.9

State = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    embedding_rate: float
    """The embedding's learning rate, as a multiple of the others'."""
    weight_decay: float
    beta_2: float
    max_gradient_norm: float | None
    """The norm that each member's gradient is clipped to."""


class Step(Protocol):
    """Updates, in place, the tensors of a network and of its moving average.

    The work may be queued. The tensors can be read after ``wait``, or any method that returns a
    value.
    """

    name: str
    outputs: Tensor | None
    """The network's outputs on the last batch, if a callback watches."""

    @property
    def optimizer(self) -> torch.optim.Optimizer: ...

    def __call__(self, batch: BatchIndex, rate: float) -> None:
        """Take a step at this learning rate."""

    def collect_loss(self) -> Tensor:
        """Return the members' mean loss, summed over the steps since the last call."""

    def update_average(self, share: float) -> None:
        """Move the average this share of the way to the network."""

    def predict(self, batch: Batch) -> Tensor:
        """Predict with the moving average of the network's weights, without dropout."""

    def wait(self) -> None: ...

    def state(self) -> State:
        """Return AdamW's moments, by parameter name."""

    def load(self, state: State) -> None: ...

    def open(self) -> None:
        """Acquire what the steps need, such as threads. ``close`` releases it."""

    def close(self) -> None: ...


def adamw_for(
    network: NetworkGroup, settings: OptimizerSettings, *, replays: bool = False
) -> torch.optim.Optimizer:
    device, groups = network.device, network.parameter_groups(settings.embedding_rate)
    for group in groups:
        group["weight_decay"] = settings.weight_decay * group["decays"]
        if replays:  # A CUDA graph would freeze a learning rate that is a plain number.
            group |= {"lr": torch.zeros((), device=device), "capturable": True}
    fused = (device.type in ("cpu", "cuda") and torch.__version__ >= "2.4") or None
    return torch.optim.AdamW(groups, betas=(BETA_1, settings.beta_2), fused=fused)


class AutogradStep:
    """A step by torch's autograd, which serves any network, loss and device.

    With ``replays``, it is recorded as a CUDA graph. ``on_gradients`` is called before each update.
    """

    name = "autograd"

    def __init__(
        self,
        network: NetworkGroup,
        averaged: NetworkGroup,
        loss: MemberLoss,
        settings: OptimizerSettings,
        *,
        replays: bool = False,
        on_gradients: Callable[[TrainBatch], None] | None = None,
    ) -> None:
        self.network, self.loss, self.settings = network, loss, settings
        self.averaged, self.replays, self.on_gradients = averaged, replays, on_gradients
        self.outputs: Tensor | None = None
        self.optimizer = adamw_for(network, settings, replays=replays)
        self._states = [list(own.state_dict().values()) for own in (averaged, network)]
        # One running sum: a small tensor kept from each step would fragment the heap without end.
        self._total = torch.zeros((), device=network.device)
        self._replayed: Replayed | None = None
        self._rate: float | None = None

    def open(self) -> None:
        self._replayed = Replayed(self._descend, self.network.device) if self.replays else None

    def __call__(self, batch: BatchIndex, rate: float) -> None:
        if rate != self._rate:
            self._set_rate(rate)
        self._total.add_((self._replayed or self._descend)(batch.rows.take(batch.positions)))

    def collect_loss(self) -> Tensor:
        total, self._total = self._total, torch.zeros_like(self._total)
        return total

    def update_average(self, share: float) -> None:
        floats = ([tensor for tensor in own if tensor.is_floating_point()] for own in self._states)
        torch._foreach_lerp_(next(floats), next(floats), share)
        for averaged, current in zip(*self._states, strict=True):
            if not averaged.is_floating_point():  # Such as a counter in a user's module.
                averaged.copy_(current)

    def predict(self, batch: Batch) -> Tensor:
        outputs: Tensor = self.averaged.eval()(batch)
        return outputs

    def wait(self) -> None:
        """Do nothing: torch waits for the device whenever a value is read."""

    def state(self) -> State:
        moments = self.optimizer.state
        return {
            name: {key: value.cpu().numpy().copy() for key, value in moments[p].items()}
            for name, p in self.network.named_parameters()
            if p in moments
        }

    def load(self, state: State) -> None:
        for name, p in self.network.named_parameters():
            if name in state:
                moments = {key: torch.tensor(a).to(p.device) for key, a in state[name].items()}
                self.optimizer.state[p] = moments

    def close(self) -> None:
        self._replayed = None  # Its recordings hold memory on the device.

    def _set_rate(self, rate: float) -> None:
        self._rate = rate
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate * group["factor"])
            else:
                group["lr"] = rate * group["factor"]

    def _descend(self, batch: TrainBatch) -> Tensor:
        outputs = self.network(batch.inputs, batch.identities)
        losses = self.loss(outputs, batch.target, batch.weights)
        penalty = self.network.penalty(outputs.shape[1])
        # A sum, so that each member gets the gradient that it would get alone.
        (losses.sum() if penalty is None else losses.sum() + penalty).backward()
        if self.settings.max_gradient_norm is not None:
            self._clip_gradients(self.settings.max_gradient_norm)
        if self.on_gradients is not None:
            self.outputs = outputs.detach()
            self.on_gradients(batch)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses.detach().mean()

    def _clip_gradients(self, limit: float) -> None:
        for member in self.network.members:
            gradients = member_gradients(*member)
            norm = torch.stack(torch._foreach_norm(gradients)).norm()
            torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))
