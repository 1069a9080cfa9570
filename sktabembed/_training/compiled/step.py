"""The ``Step`` that runs the kernels, with a thread for each group of members."""

from functools import cached_property, partial
from typing import cast

import numpy as np
import torch
from torch import Tensor

from sktabembed._nn.inputs import Batch
from sktabembed._nn.mlp import PackedMLP
from sktabembed._nn.network import Network
from sktabembed._training.batches import TrainBatch
from sktabembed._training.compiled import kernels, layout
from sktabembed._training.compiled.threads import Lanes, small_gemm_limit
from sktabembed._training.losses import RowLoss
from sktabembed._training.step import BETA_1, OptimizerSettings, State, adamw_for

# The loss is taken on a multiple of this many rows. torch rounds a remainder differently, which
# would let a member's gradient depend on how many members share its thread.
ROW_MULTIPLE = 32
# A row's gradient below this is dropped, since its products would be slow denormal numbers.
MIN_GRADIENT = 1e-12


class CompiledStep:
    """A step that queues its work, as a GPU does, so that threads do not wait for each other.

    Only the loss's gradient with respect to the outputs comes from autograd. ``max_rows`` is the
    largest batch to train on or to predict.
    """

    name = "compiled"

    def __init__(
        self,
        network: Network,
        averaged: Network,
        row_loss: RowLoss,
        settings: OptimizerSettings,
        *,
        max_rows: int,
        seed: int,
    ) -> None:
        m = network.n_members
        self.network, self.row_loss, self.settings, self.seed = network, row_loss, settings, seed
        self.values = layout.flatten(network)
        self.averages = self.values if averaged is network else layout.flatten(averaged)
        self.moments = layout.floats(m, 2, self.values.shape[1])
        self.sizes = layout.sizes_of(network, small_gemm_limit())
        self.edges = layout.parameter_edges(network)
        self.factors = _factors(network, settings)
        self.dropout = np.resize(cast(PackedMLP, network.backbone).dropout.rate, m).astype(float)
        n_periodic = getattr(network.embedding, "n_periodic", [0] * m)
        self.tapes = [layout.new_tape(self.sizes, max_rows, count) for count in n_periodic]
        self.lanes = Lanes(min(m, torch.get_num_threads()))
        self.members = np.array_split(np.arange(m), self.lanes.count)
        """The members that each thread trains."""
        self.scratches = [
            layout.new_scratch(self.sizes, max_rows, self.values.shape[1]) for _ in self.members
        ]
        # Dropout masks are slices of this noise, as in ``_nn.layers.Dropout``.
        size = 2 * len(self.tapes[0].slopes) + 4096
        self.noise = np.random.default_rng(seed).integers(2**16, size=size, dtype=np.uint16)
        self.losses, self.n_steps = np.zeros(m), 0
        self.outputs: Tensor | None = None
        self._is_closed = False

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        """A view of the moments, for callbacks that log or save them."""
        optimizer = adamw_for(self.network, self.settings)
        optimizer.state.update(zip(self.network.parameters(), self._moments(), strict=True))
        return optimizer

    def open(self) -> None:
        self._is_closed = False
        self.lanes.open()

    def __call__(self, batch: TrainBatch, rate: float) -> None:
        self.n_steps += 1
        m, n = batch.weights.shape
        rows = -(-n // ROW_MULTIPLE) * ROW_MULTIPLE
        outputs = np.zeros((m, rows, self.sizes.widths[-1]), dtype=np.float32)
        target = np.zeros((m, rows, batch.target.shape[2]), dtype=batch.target.numpy().dtype)
        shares = np.zeros((m, rows), dtype=np.float32)
        target[:, :n], shares[:, :n] = batch.target.numpy(), batch.weights.numpy() / n
        self.outputs = torch.from_numpy(outputs[:, :n, None])
        inputs = _arrays(batch.inputs)
        self.lanes.run(partial(self._descend, inputs, target, shares, outputs, rate, self.n_steps))
        if "optimizer" in vars(self):
            for group in self.optimizer.param_groups:
                group["lr"] = rate * group["factor"]
            for moments in self.optimizer.state.values():
                moments["step"].fill_(self.n_steps)

    def collect_loss(self) -> Tensor:
        self.lanes.wait()
        total = self.losses.mean()
        self.losses[:] = 0
        return torch.tensor(total)

    def update_average(self, share: float) -> None:
        def move(lane: int) -> None:
            for i in self.members[lane]:
                kernels.move_towards(self.averages[i], self.values[i], share)

        self.lanes.run(move)

    def predict(self, batch: Batch) -> Tensor:
        inputs = _arrays(batch)
        outputs = np.empty((*batch.codes.shape[:2], self.sizes.widths[-1]), dtype=np.float32)

        def run(lane: int) -> None:
            for i in self.members[lane]:
                rows, tape = tuple(part[i] for part in inputs), self.tapes[i]
                kernels.forward(
                    self.averages[i], self.sizes, rows, self.noise, 0.0, tape, outputs[i]
                )

        self.lanes.run(run)
        self.wait()
        return torch.from_numpy(outputs[:, :, None])

    def wait(self) -> None:
        self.lanes.wait()

    def state(self) -> State:
        self.wait()
        names = (name for name, _ in self.network.named_parameters())
        return {
            name: {key: value.numpy().copy() for key, value in moments.items()}
            for name, moments in zip(names, self._moments(), strict=True)
        }

    def load(self, state: State) -> None:
        names = (name for name, _ in self.network.named_parameters())
        for name, moments in zip(names, self._moments(), strict=True):
            for key, value in moments.items():
                value.copy_(torch.tensor(state[name][key]))
            self.n_steps = int(moments["step"])

    def close(self) -> None:
        self._is_closed = True
        self.lanes.close()

    def _moments(self) -> list[dict[str, Tensor]]:
        """Return each parameter's state in the form that torch's AdamW has."""
        means, squares = (layout.views_of(self.moments[:, i], self.network) for i in (0, 1))
        return [
            {"step": torch.tensor(float(self.n_steps)).float(), "exp_avg": a, "exp_avg_sq": b}
            for a, b in zip(means, squares, strict=True)
        ]

    def _descend(
        self,
        inputs: list[np.ndarray],
        target: np.ndarray,
        shares: np.ndarray,
        outputs: np.ndarray,
        rate: float,
        n_steps: int,
        lane: int,
    ) -> None:
        """Take one step for each of a lane's members."""
        members, scratch, n = self.members[lane].tolist(), self.scratches[lane], inputs[0].shape[1]
        for i in members:
            start = hash((self.seed, n_steps, i)) % (len(self.noise) // 2)
            rows, noise, tape = tuple(part[i] for part in inputs), self.noise[start:], self.tapes[i]
            kernels.forward(
                self.values[i], self.sizes, rows, noise, self.dropout[i], tape, outputs[i, :n]
            )
        own = slice(members[0], members[-1] + 1)
        losses, grad_outputs = self._differentiate(outputs[own], target[own], shares[own])
        self.losses[own] += losses
        betas = BETA_1, self.settings.beta_2
        # Backwards, since the last member's tape is the one that is still in the cache.
        for i, grad_own in zip(members[::-1], grad_outputs[::-1], strict=True):
            if self._is_closed:
                return
            values, factors = self.values[i], self.factors
            kernels.backward(values, self.sizes, inputs[0][i], self.tapes[i], grad_own[:n], scratch)
            kernels.adamw(
                values, scratch.gradient, self.moments[i], self.edges, factors, rate, betas, n_steps
            )

    def _differentiate(
        self, outputs: np.ndarray, target: np.ndarray, shares: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each member's loss, and its gradient with respect to the outputs."""
        leaf = torch.from_numpy(outputs).requires_grad_()
        row_losses = self.row_loss(leaf, torch.from_numpy(target))
        gradient = torch.autograd.grad(row_losses, leaf, torch.from_numpy(shares))[0].numpy()
        with np.errstate(all="ignore"):  # A loss that is not finite is reported after the epoch.
            losses = (row_losses.detach().numpy() * shares).sum(1)
        gradient = np.where(np.abs(gradient) < MIN_GRADIENT, np.float32(0), gradient)
        return losses, np.ascontiguousarray(gradient)


def _factors(network: Network, settings: OptimizerSettings) -> np.ndarray:
    """Return each parameter's factor on the learning rate, and its weight decay."""
    factors = {
        parameter: (group["factor"], settings.weight_decay * group["decays"])
        for group in network.parameter_groups(settings.embedding_rate)
        for parameter in group["params"]
    }
    return np.array([factors[parameter] for parameter in network.parameters()], dtype=float)


def _arrays(batch: Batch) -> list[np.ndarray]:
    return [np.ascontiguousarray(part.numpy()) for part in batch]
