"""The ``Step`` that runs the kernel, with the members shared out among threads."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktabembed._nn.group import NetworkGroup
from sktabembed._nn.inputs import Batch
from sktabembed._training.batches import BatchIndex
from sktabembed._training.compiled import kernels, layout, losses
from sktabembed._training.compiled.packs import FlatPack
from sktabembed._training.compiled.threads import Lanes
from sktabembed._training.losses import RowLoss
from sktabembed._training.step import OptimizerSettings, State, adamw_for

# Steps are collected up to this many multiplications for a member, or this many cells in all.
# A member then takes them in one call, while its weights stay in the processor's cache.
MAX_PRODUCTS, MAX_CELLS = 2e8, 4e6
# After a wait, this share of that is collected, since the lanes are idle until it is gathered.
FIRST_SHARE = 1 / 8
# How many calls a member may be behind. More keeps the lanes busy, and holds more batches.
MAX_BEHIND = 2


class CompiledStep:
    """Steps are queued, as on a GPU: a member goes on to its next batches without the others.

    ``max_rows`` is the most rows of a batch to train on or to predict.
    """

    name = "compiled"

    def __init__(
        self,
        network: NetworkGroup,
        averaged: NetworkGroup,
        row_loss: RowLoss,
        settings: OptimizerSettings,
        *,
        max_rows: int,
        seed: int,
    ) -> None:
        self.network, self.row_loss, self.settings, self.seed = network, row_loss, settings, seed
        pairs = zip(network.networks, averaged.networks, strict=True)
        packs = [FlatPack(live, mean, settings, max_rows, seed) for live, mean in pairs]
        self.packs, m = packs, network.n_members
        self.members = [(pack, i) for pack in packs for i in range(len(pack.values))]
        self.lanes = Lanes(min(m, torch.get_num_threads()))
        costs = [pack.values.shape[1] for pack, _ in self.members]
        # The cheapest come last, so that the lanes finish at nearly the same time.
        self.order = np.argsort(np.negative(costs), kind="stable").tolist()
        self.rooms = layout.new_rooms([pack.fields for pack in packs], max_rows, self.lanes.count)
        self.jobs = np.tile(np.concatenate([pack.jobs for pack in packs]), (self.lanes.count, 1))
        """For each lane, a job for each member."""
        layout.fill(self.jobs.T, {}, self.rooms)
        n_cells = sum(
            packs[0].fields[key] for key in ("n_features", "n_skip", "n_flags", "n_codes")
        )
        self.max_queued_rows = min(MAX_PRODUCTS / max(costs), MAX_CELLS / m / n_cells)
        self.wanted_rows = FIRST_SHARE * self.max_queued_rows
        self.batches: list[BatchIndex] = []
        """Those that are queued, with their ``rates``."""
        self.rates: list[float] = []
        self.shares = [0.0]
        """How far the average moves before the first of them, and after each."""
        self.losses, self.n_steps = np.zeros(m), 0
        self.outputs: Tensor | None = None

    @cached_property
    def optimizer(self) -> torch.optim.Optimizer:
        """A view of the moments, for callbacks that log or save them."""
        optimizer = adamw_for(self.network, self.settings)
        optimizer.state.update(zip(self.network.parameters(), self._moments(), strict=True))
        return optimizer

    def open(self) -> None:
        self.lanes.open()

    def __call__(self, batch: BatchIndex, rate: float) -> None:
        is_full = len(self.batches) * batch.positions.shape[1] >= self.wanted_rows
        if self.batches and (is_full or batch.rows is not self.batches[0].rows):
            self._start_queued()
            self.wanted_rows = self.max_queued_rows
        if "optimizer" in vars(self):  # A callback watches.
            self.outputs = self._predict(batch.rows.take(batch.positions).inputs, averaged=False)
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
        return self._predict(batch, averaged=True)

    def wait(self) -> None:
        self._start_queued()
        self.lanes.wait()
        self.wanted_rows = FIRST_SHARE * self.max_queued_rows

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
        self.lanes.close()

    def _moments(self) -> list[dict[str, Tensor]]:
        return [state for pack in self.packs for state in pack.adam_states(self.n_steps)]

    def _start_queued(self) -> None:
        if not self.batches and not self.shares[0]:
            return
        sizes = [batch.positions.shape[1] for batch in self.batches]
        steps = range(self.n_steps + 1, self.n_steps + len(sizes) + 1)
        starts = [
            [hash((self.seed, n, i)) % (len(pack.noise) // 2) for n in steps]
            for i, (pack, _) in enumerate(self.members)
        ]
        shared: dict[str, Any] = {
            "row_edges": np.cumsum([0, *sizes], dtype=np.int64),
            "earlier_steps": self.n_steps,
            "rates": np.array(self.rates, dtype=np.float32),
            "average_shares": np.array(self.shares, dtype=np.float32),
        }
        own = {"noise_starts": np.array(starts, dtype=np.int64)}
        if self.batches:
            index = torch.cat([batch.positions for batch in self.batches], dim=1)
            rows = self.batches[0].rows.take(index)
            shared |= _loss_fields(self.row_loss, rows.target)
            own |= _arrays(
                **rows.inputs._asdict(), target=rows.target.float(), weights=rows.weights
            )
        self.batches, self.rates, self.shares = [], [], [0.0]
        self.n_steps += len(sizes)
        self._start(self.jobs.copy(), shared, own)
        self.lanes.wait(MAX_BEHIND * len(self.members))

    def _predict(self, batch: Batch, *, averaged: bool) -> Tensor:
        self._start_queued()
        (m, n), jobs = batch.codes.shape[:2], self.jobs.copy()
        outputs = np.empty((m, n, self.packs[0].fields["n_outputs"]), dtype=np.float32)
        shared = {"row_edges": np.array([0, n], np.int64), "noise_starts": np.zeros(1, np.int64)}
        jobs["dropout"], jobs["parameters"] = 0, jobs["averages" if averaged else "parameters"]
        self._start(jobs, shared, _arrays(**batch._asdict()) | {"outputs": outputs})
        self.lanes.wait()
        return torch.from_numpy(outputs[:, :, None])

    def _start(self, jobs: np.ndarray, shared: dict[str, Any], own: dict[str, np.ndarray]) -> None:
        """Fill in all the jobs at once, so that a lane needs the GIL only for a moment."""
        layout.fill(jobs, shared | {"n_steps": len(shared["row_edges"]) - 1}, own)
        first, (by_lane, by_member) = jobs.ctypes.data, jobs.strides

        def run(member: int, arrays: Any, lane: int) -> None:
            """The task holds the ``arrays`` that its job points into."""
            self.losses[member] += kernels.run(first + lane * by_lane + member * by_member)

        self.lanes.add([(i, partial(run, i, (jobs, shared, own))) for i in self.order])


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
