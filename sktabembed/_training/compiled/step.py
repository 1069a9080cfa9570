"""The ``Step`` that runs the kernel, with a thread for each group of members."""

from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from sktabembed._nn.inputs import Batch
from sktabembed._nn.mlp import PackedMLP
from sktabembed._nn.network import Network
from sktabembed._training.batches import BatchIndex
from sktabembed._training.compiled import kernels, layout, losses
from sktabembed._training.compiled.threads import Lanes
from sktabembed._training.losses import RowLoss
from sktabembed._training.step import BETA_1, OptimizerSettings, State, adamw_for

# Steps are collected up to this many multiplications for a member, or this many cells in all.
# A member then takes them in one call, while its weights stay in the processor's cache.
MAX_PRODUCTS, MAX_CELLS = 2e8, 4e6


class CompiledStep:
    """Steps are queued, as on a GPU: a thread goes on to its next batches without the others.

    ``max_rows`` is the most rows of a batch to train on or to predict.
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
        self.moments = layout.zeros(m, 2, self.values.shape[1])
        self.dropout = np.resize(cast(PackedMLP, network.backbone).dropout.rate, m)
        self.n_periodic = getattr(network.embedding, "n_periodic", [0] * m)
        self.lanes = Lanes(min(m, torch.get_num_threads()))
        self.members = np.array_split(np.arange(m), self.lanes.count)
        """Those of each lane."""
        self.shape = layout.describe(network)
        # Dropout masks are windows on this, as in ``_nn.layers.Dropout``.
        size = 2 * max_rows * self.shape["widths"][1:-1].sum() + 4096
        self.noise = np.random.default_rng(seed).integers(2**16, size=size, dtype=np.uint16)
        shared = {"factors": _factors(network, settings), "noise": self.noise}
        shared |= {"beta_1": BETA_1, "beta_2": settings.beta_2}
        self.fields = [
            self.shape | shared | layout.new_room(self.shape, max_rows) for _ in self.members
        ]
        self.jobs = [np.zeros(1, layout.JOB) for _ in self.members]
        for job, fields in zip(self.jobs, self.fields, strict=True):
            layout.fill(job, fields)
        n_features = sum(self.shape[key] for key in ("n_features", "n_skip", "n_flags", "n_codes"))
        self.max_queued_rows = min(MAX_PRODUCTS / self.values.shape[1], MAX_CELLS / m / n_features)
        self.batches: list[BatchIndex] = []
        """Those that are queued, with their ``rates``."""
        self.rates: list[float] = []
        self.shares = [0.0]
        """How far the average moves before the first of them, and after each."""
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

    def __call__(self, batch: BatchIndex, rate: float) -> None:
        is_full = len(self.batches) * batch.positions.shape[1] >= self.max_queued_rows
        if self.batches and (is_full or batch.rows is not self.batches[0].rows):
            self._start_queued()
        if "optimizer" in vars(self):  # A callback watches.
            self.outputs = self._predict(batch.rows.take(batch.positions).inputs, self.values)
            for group in self.optimizer.param_groups:
                group["lr"] = rate * group["factor"]
            for moments in self.optimizer.state.values():
                moments["step"].fill_(self.n_steps + 1)
        self.batches.append(batch)
        self.rates.append(rate)
        self.shares.append(0.0)

    def collect_loss(self) -> Tensor:
        self.wait()
        total = self.losses.mean()
        self.losses[:] = 0
        return torch.tensor(total)

    def update_average(self, share: float) -> None:
        self.shares[-1] = 1 - (1 - share) * (1 - self.shares[-1])

    def predict(self, batch: Batch) -> Tensor:
        return self._predict(batch, self.averages)

    def wait(self) -> None:
        self._start_queued()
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
            {
                "step": torch.tensor(self.n_steps, dtype=torch.float32, device="cpu"),
                "exp_avg": a,
                "exp_avg_sq": b,
            }
            for a, b in zip(means, squares, strict=True)
        ]

    def _start_queued(self) -> None:
        if not self.batches and not self.shares[0]:
            return
        sizes = [batch.positions.shape[1] for batch in self.batches]
        steps, half = range(self.n_steps + 1, self.n_steps + len(sizes) + 1), len(self.noise) // 2
        starts = [[hash((self.seed, n, i)) % half for n in steps] for i in range(len(self.values))]
        shared = {
            "outputs": 0,
            "row_edges": np.cumsum([0, *sizes], dtype=np.int64),
            "earlier_steps": self.n_steps,
            "rates": np.array(self.rates, dtype=np.float32),
            "average_shares": np.array(self.shares, dtype=np.float32),
        }
        own = {"parameters": self.values, "averages": self.averages, "dropout": self.dropout}
        own |= {"means": self.moments[:, 0], "squares": self.moments[:, 1]}
        own |= {"noise_starts": np.array(starts, dtype=np.int64)}
        if self.batches:
            rows = self.batches[0].rows.take(torch.cat([b.positions for b in self.batches], dim=1))
            shared |= _loss_fields(self.row_loss, rows.target)
            own |= _arrays(
                **rows.inputs._asdict(), target=rows.target.float(), weights=rows.weights
            )
        self.batches, self.rates, self.shares = [], [], [0.0]
        self.n_steps += len(sizes)
        self.lanes.run(partial(self._run, shared, own))

    def _predict(self, batch: Batch, parameters: np.ndarray) -> Tensor:
        self._start_queued()
        m, n = batch.codes.shape[:2]
        outputs = np.empty((m, n, self.shape["n_outputs"]), dtype=np.float32)
        shared = {"row_edges": np.array([0, n], np.int64), "noise_starts": np.zeros(1, np.int64)}
        own = _arrays(**batch._asdict()) | {"parameters": parameters, "outputs": outputs}
        self.lanes.run(partial(self._run, shared | {"dropout": 0}, own))
        self.lanes.wait()
        return torch.from_numpy(outputs[:, :, None])

    def _run(self, shared: dict[str, Any], own: dict[str, np.ndarray], lane: int) -> None:
        """Run the kernel for each of a lane's members. ``own`` has a row for each member."""
        job = self.jobs[lane]
        layout.fill(job, shared | {"n_steps": len(shared["row_edges"]) - 1})
        for i in self.members[lane]:
            if self._is_closed:
                return
            member = {"n_tanh": self.shape["n_units"] - self.n_periodic[i], "total_loss": 0}
            layout.fill(job, member | {name: array[i] for name, array in own.items()})
            kernels.run.ctypes(job.ctypes.data)
            self.losses[i] += job["total_loss"][0]


def _factors(network: Network, settings: OptimizerSettings) -> np.ndarray:
    """Return each parameter's factor on the learning rate, and its weight decay."""
    factors = {
        parameter: (group["factor"], settings.weight_decay * group["decays"])
        for group in network.parameter_groups(settings.embedding_rate)
        for parameter in group["params"]
    }
    return np.array([factors[parameter] for parameter in network.parameters()], dtype=np.float32)


def _loss_fields(row_loss: RowLoss, target: Tensor) -> dict[str, Any]:
    """Describe one of the functions in ``_training.losses``, with its parameter if it has one."""
    name, n_targets = getattr(row_loss, "func", row_loss).__name__, target.shape[2]
    if name in losses.NAMES:
        loss = losses.NAMES.index(name)
    else:
        loss = losses.LOGISTIC if target.is_floating_point() else losses.SOFTMAX
    parameters = np.ravel([*getattr(row_loss, "keywords", {}).values()] or 0).astype(np.float32)
    parameters = np.resize(parameters, max(parameters.size, n_targets))
    return {"loss": loss, "loss_parameters": parameters, "n_targets": n_targets}


def _arrays(**tensors: Tensor) -> dict[str, np.ndarray]:
    return {name: np.ascontiguousarray(tensor.numpy()) for name, tensor in tensors.items()}
