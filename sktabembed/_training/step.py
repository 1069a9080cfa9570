"""One step of the optimiser on one batch."""

import threading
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
from sktabembed._training.muon import muon_weights

BETA_1 = 0.9
# Steps before a CUDA graph is recorded, by which batch norm's momentum is fixed.
PLAIN_STEPS = 12
# A process can capture only one CUDA graph at a time.
_CAPTURE_LOCK = threading.Lock()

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
    uses_bfloat16: bool
    optimizer: torch.optim.Optimizer
    moments: dict[str, dict[str, Tensor]]
    """The optimiser's state by parameter name, in AdamW's form. Muon uses only ``exp_avg``."""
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
    network: NetworkGroup, settings: OptimizerSettings, moments: State
) -> torch.optim.Optimizer:
    device, rate = network.device, settings.embedding_rate
    groups = [group for pack in network.networks for group in pack.parameter_groups(rate)]
    for group in groups:
        group["weight_decay"] = settings.weight_decay * group["decays"]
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
        self.uses_bfloat16 = any(pack.autocasts for pack in network.networks)
        self.moments = {
            name: {key: torch.zeros_like(p) for key in ("exp_avg", "exp_avg_sq")}
            | {"step": torch.zeros((), device=p.device if p.is_cuda else "cpu")}
            for name, p in network.named_parameters()
        }
        self.optimizer = adamw_for(network, settings, self.moments)
        if replays:  # A CUDA graph would freeze a rate that is a number. One kernel sets all these.
            groups = self.optimizer.param_groups
            self._factors = torch.tensor([group["factor"] for group in groups]).to(network.device)
            self._rates = torch.zeros_like(self._factors)
            for group, rate in zip(groups, self._rates, strict=True):
                group |= {"lr": rate, "capturable": True}
        self._muon = {w: m for pack in network.networks for w, m in muon_weights(pack).items()}
        self._states = [list(part.state_dict().values()) for part in (averaged, network)]
        # One running sum: a small tensor kept from each step would fragment the heap without end.
        self._total = torch.zeros((), device=network.device)
        self._rate: float | None = None
        self._n_steps = 0
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}
        """By rows and batch size, a recorded step and the tensors that it reads its batch from."""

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
        if self.replays and self._n_steps > PLAIN_STEPS:
            self._replay(batch)
        else:
            self._descend(batch.rows.take(batch.positions))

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
        return self.averaged.eval()(batch)

    def _set_rate(self, rate: float) -> None:
        self._rate = rate
        if self.replays:
            torch.mul(self._factors, rate, out=self._rates)
            return
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group["factor"]

    def _replay(self, batch: BatchIndex) -> None:
        """Replay the step. If the rows are resident, the graph also gathers them."""
        rows, tensors = batch.rows if batch.rows.is_resident else None, [batch.positions]
        if rows is None:
            inputs, target, weights, _ = batch.rows.take(batch.positions)
            tensors = [*inputs, target, weights]
        with torch.cuda.device(device := self.network.device):
            if (key := (rows, batch.positions.shape[1])) not in self._graphs:
                graph, fixed = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in tensors]
                # In this mode, another thread may predict on the device meanwhile.
                capture = torch.cuda.graph(graph, None, side_stream(device, 0), "thread_local")
                with _CAPTURE_LOCK, capture:
                    self._descend(
                        rows.take(*fixed) if rows else TrainBatch(Batch(*fixed[:4]), *fixed[4:])
                    )
                self._graphs[key] = graph, fixed
            graph, fixed = self._graphs[key]
            for place, tensor in zip(fixed, tensors, strict=True):
                place.copy_(tensor)
            graph.replay()

    def _descend(self, batch: TrainBatch) -> None:
        outputs = self.network(batch.inputs, batch.identities)
        # A sum, so that each member gets the gradient that it would get alone.
        loss = self.loss(outputs, batch.target, batch.weights).sum()
        penalty = self.network.penalty(outputs.shape[1])
        (loss if penalty is None else loss + penalty).backward()
        if self.settings.max_gradient_norm is not None:
            self._clip_gradients(self.settings.max_gradient_norm)
        if self.on_gradients is not None:
            self.outputs = outputs.detach()
            self.on_gradients(batch)
        self._step_muon()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self._total.add_(loss.detach(), alpha=1 / len(outputs))

    def _step_muon(self) -> None:
        """Update Muon's weights, and take away their gradients so that AdamW skips them."""
        for group in self.optimizer.param_groups if self._muon else ():
            for weight in filter(self._muon.__contains__, group["params"]):
                state, rates = self.optimizer.state[weight], (group["lr"], group["weight_decay"])
                self._muon[weight].update(weight, weight.grad, state["exp_avg"], *rates)
                state["step"] += 1
                weight.grad = None

    def _clip_gradients(self, limit: float) -> None:
        for member in self.network.members:
            gradients = member_gradients(*member)
            norm = torch.stack(torch._foreach_norm(gradients)).norm()
            torch._foreach_mul_(gradients, (limit / (norm + 1e-6)).clamp(max=1))
