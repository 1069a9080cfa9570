"""One step of AdamW on one batch."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from sktabembed._nn.inputs import Batch
from sktabembed._nn.members import member_gradients
from sktabembed._nn.network import NetworkGroup, side_stream
from sktabembed._runtime import import_uninterrupted
from sktabembed._training.batches import BatchIndex, TrainBatch
from sktabembed._training.losses import MemberLoss

BETA_1 = 0.9
# Steps before a CUDA graph is recorded, by which batch norm's momentum is fixed.
PLAIN_STEPS = 12

State = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    embedding_rate: float
    """The embedding's learning rate, as a multiple of the others'."""
    weight_decay: float
    beta_2: float
    max_gradient_norm: float | None
    """The norm that each member's gradient is clipped to."""


class Step(ABC):
    """Updates, in place, the tensors of a network and of its moving average.

    The work may be queued. The tensors can be read after ``wait``, or any method that returns a
    value.
    """

    name: str
    optimizer: torch.optim.Optimizer
    moments: dict[str, dict[str, Tensor]]
    """The optimiser's state by parameter name, in the form that torch's AdamW has."""
    outputs: Tensor | None = None
    """The network's outputs on the last batch, if there are callbacks."""

    @abstractmethod
    def __call__(self, batch: BatchIndex, rate: float) -> None:
        """Take a step at this learning rate."""

    @abstractmethod
    def collect_loss(self) -> Tensor:
        """Return the members' mean loss, summed over the steps since the last call."""

    @abstractmethod
    def update_average(self, share: float) -> None:
        """Move the average this share of the way to the network."""

    @abstractmethod
    def predict(self, batch: Batch) -> Tensor:
        """Predict with the moving average of the network's weights, without dropout."""

    @abstractmethod
    def running(self) -> AbstractContextManager[Any]:
        """Hold what the steps need, such as threads, while training lasts."""

    def wait(self) -> None:  # noqa: B027
        """Finish the queued work. torch does so by itself whenever a value is read."""

    def state(self) -> State:
        self.wait()
        return {
            name: {key: value.cpu().numpy().copy() for key, value in moments.items()}
            for name, moments in self.moments.items()
        }

    def load(self, state: State) -> None:
        for name in self.moments.keys() & state.keys():
            for key, value in self.moments[name].items():
                value.copy_(torch.tensor(state[name][key]))


def adamw_for(
    network: NetworkGroup, settings: OptimizerSettings, moments: State, *, replays: bool = False
) -> torch.optim.Optimizer:
    device, groups = network.device, network.parameter_groups(settings.embedding_rate)
    for group in groups:
        group["weight_decay"] = settings.weight_decay * group["decays"]
        if replays:  # A CUDA graph would freeze a learning rate that is a plain number.
            group |= {"lr": torch.zeros((), device=device), "capturable": True}
    fused = (device.type in ("cpu", "cuda") and torch.__version__ >= "2.4") or None
    import_uninterrupted("torch._dynamo")  # torch imports it when the first optimiser is made.
    optimizer = torch.optim.AdamW(groups, betas=(BETA_1, settings.beta_2), fused=fused)
    optimizer.state.update((p, moments[name]) for name, p in network.named_parameters())
    return optimizer


class AutogradStep(Step):
    """A step by torch's autograd, which serves any network, loss and device.

    With ``replays``, it is recorded as a CUDA graph, since launching its small kernels one by one
    takes longer. ``on_gradients`` is called before each update.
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
        self.moments = {
            name: {key: torch.zeros_like(p) for key in ("exp_avg", "exp_avg_sq")}
            | {"step": torch.zeros((), device=p.device if p.is_cuda else "cpu")}
            for name, p in network.named_parameters()
        }
        self.optimizer = adamw_for(network, settings, self.moments, replays=replays)
        self._states = [list(part.state_dict().values()) for part in (averaged, network)]
        # One running sum: a small tensor kept from each step would fragment the heap without end.
        self._total = torch.zeros((), device=network.device)
        self._rate: float | None = None
        self._n_steps = 0
        self._graphs: dict[int, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        """For each batch size, the recorded step and the tensors that it reads its batch from."""

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            yield
        finally:
            self._graphs.clear()  # They hold memory on the device.

    def __call__(self, batch: BatchIndex, rate: float) -> None:
        if rate != self._rate:
            self._set_rate(rate)
        self._n_steps += 1
        is_replayed = self.replays and self._n_steps > PLAIN_STEPS
        (self._replay if is_replayed else self._descend)(batch.rows.take(batch.positions))

    def collect_loss(self) -> Tensor:
        total = self._total.clone()
        self._total.zero_()
        return total

    def update_average(self, share: float) -> None:
        floats = ([t for t in tensors if t.is_floating_point()] for tensors in self._states)
        torch._foreach_lerp_(next(floats), next(floats), share)
        for averaged, current in zip(*self._states, strict=True):
            if not averaged.is_floating_point():  # Such as a counter in a user's module.
                averaged.copy_(current)

    def predict(self, batch: Batch) -> Tensor:
        outputs: Tensor = self.averaged.eval()(batch)
        return outputs

    def _set_rate(self, rate: float) -> None:
        self._rate = rate
        for group in self.optimizer.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate * group["factor"])
            else:
                group["lr"] = rate * group["factor"]

    def _replay(self, batch: TrainBatch) -> None:
        size, tensors = batch.target.shape[1], [*batch.inputs, batch.target, batch.weights]
        with torch.cuda.device(device := self.network.device):
            if size not in self._graphs:
                graph, fixed = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
                # Another thread may predict on this device meanwhile.
                with torch.cuda.graph(graph, None, side_stream(device, 0), "thread_local"):
                    self._descend(TrainBatch(Batch(*fixed[:4]), *fixed[4:]))
                self._graphs[size] = graph, fixed
            graph, fixed = self._graphs[size]
            for place, tensor in zip(fixed, tensors, strict=True):
                place.copy_(tensor)
            graph.replay()

    def _descend(self, batch: TrainBatch) -> None:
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
        self._total.add_(losses.detach().mean())

    def _clip_gradients(self, limit: float) -> None:
        for member in self.network.members:
            gradients = member_gradients(*member)
            norm = torch.stack(torch._foreach_norm(gradients)).norm()
            torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))
