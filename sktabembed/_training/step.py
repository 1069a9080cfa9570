"""One step of AdamW on one batch."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor

from sktabembed._nn.members import member_gradients
from sktabembed._nn.network import Network
from sktabembed._training.batches import TrainBatch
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
    """Each member's gradient is shortened to this length."""


class Step(Protocol):
    """Updates the network's own tensors in place."""

    optimizer: torch.optim.Optimizer
    outputs: Tensor | None
    """The network's outputs on the last batch, if a callback watches."""

    def __call__(self, batch: TrainBatch, rate: float) -> Tensor:
        """Take a step at this learning rate, and return the members' mean loss before it."""

    def state(self) -> State:
        """Return AdamW's moments, by parameter name."""

    def load(self, state: State) -> None: ...

    def close(self) -> None:
        """Give back what the steps held."""


class AutogradStep:
    """A step by torch's autograd, which serves any network, loss and device.

    With ``replays``, it is recorded as a CUDA graph. ``on_gradients`` is called before each update.
    """

    def __init__(
        self,
        network: Network,
        loss: MemberLoss,
        settings: OptimizerSettings,
        *,
        replays: bool = False,
        on_gradients: Callable[[TrainBatch], None] | None = None,
    ) -> None:
        self.network, self.loss, self.settings = network, loss, settings
        self.on_gradients, self.outputs = on_gradients, None
        device, groups = network.device, network.parameter_groups(settings.embedding_rate)
        for group in groups:
            group["weight_decay"] = settings.weight_decay * group["decays"]
            if replays:  # A recording would keep a plain number as it was.
                group |= {"lr": torch.zeros((), device=device), "capturable": True}
        fused = (device.type in ("cpu", "cuda") and torch.__version__ >= "2.4") or None
        self.optimizer: torch.optim.Optimizer = torch.optim.AdamW(
            groups, betas=(BETA_1, settings.beta_2), fused=fused
        )
        self._replayed = Replayed(self._descend, device) if replays else None
        self._rate: float | None = None

    def __call__(self, batch: TrainBatch, rate: float) -> Tensor:
        if rate != self._rate:
            self._set_rate(rate)
        return (self._replayed or self._descend)(batch)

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
        outputs = self.network(batch.inputs)
        losses = self.loss(outputs, batch.target, batch.weights)
        penalties = self.network.penalty(outputs.shape[1])
        # A sum, so that each member gets the gradient that it would get alone.
        (losses if penalties is None else losses + penalties).sum().backward()
        if self.settings.max_gradient_norm is not None:
            self._clip_gradients(self.settings.max_gradient_norm)
        if self.on_gradients is not None:
            self.outputs = outputs.detach()
            self.on_gradients(batch)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses.detach().mean()

    def _clip_gradients(self, limit: float) -> None:
        for member in range(self.network.n_members):
            gradients = member_gradients(self.network, member)
            norm = torch.stack(torch._foreach_norm(gradients)).norm()
            torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))
