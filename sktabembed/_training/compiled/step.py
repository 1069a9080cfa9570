"""The ``Step`` that runs the kernel, with the members shared out among threads."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from threading import Condition
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktabembed._model.pack import rows_at_once
from sktabembed._nn.inputs import Batch
from sktabembed._nn.network import NetworkGroup
from sktabembed._runtime import torch_threads
from sktabembed._training.batches import BatchIndex
from sktabembed._training.compiled import kernels, layout, products
from sktabembed._training.losses import RowLoss
from sktabembed._training.step import OptimizerSettings, Step, adamw_for

# Steps are collected up to this many multiplications for a member, or this many inputs in all.
# A member then takes them in one call, while its weights stay in the processor's cache.
MAX_PRODUCTS, MAX_VALUES = 2e8, 4e6
# After a wait, this share of that is collected, since the threads are idle until it is gathered.
FIRST_SHARE = 1 / 8
# How many calls a member may be behind. More keeps the threads busy, and holds more batches.
MAX_BEHIND = 2
# Smaller batches stay in float32. They come from small tables, whose targets may be nearly exact.
MIN_BFLOAT16_ROWS = 512

# A member, and a function of the number of the thread that calls it.
Task = tuple[int, Callable[[int], None]]


class CompiledStep(Step):
    """Steps are queued, as on a GPU: a member goes on to its next batches without the others.

    Callbacks see the ``optimizer`` and the ``outputs`` only of a step that ``is_watched``.
    """

    name = "compiled"

    def __init__(
        self,
        network: NetworkGroup,
        averaged: NetworkGroup,
        row_loss: RowLoss,
        settings: OptimizerSettings,
        batch_size: int,
        seed: int,
        is_watched: bool = False,
    ) -> None:
        self.row_loss, self.seed, self.is_watched = row_loss, seed, is_watched
        max_rows = max(batch_size, rows_at_once(network.device))
        pairs = zip(network.networks, averaged.networks, strict=True)
        packs = [layout.FlatPack(live, mean, settings, max_rows, seed) for live, mean in pairs]
        self.packs, self.max_rows, m = packs, max_rows, network.n_members
        self.members = [(pack, i) for pack in packs for i in range(len(pack.values))]
        self.workers = Workers(min(m, torch.get_num_threads()))
        costs = [pack.values.shape[1] for pack, _ in self.members]
        # The cheapest come last, so that the threads finish at nearly the same time.
        self.order = np.argsort(np.negative(costs), kind="stable").tolist()
        self.buffers = layout.new_buffers(packs, max_rows, self.workers.count)
        self.jobs = np.tile(np.concatenate([pack.jobs for pack in packs]), (self.workers.count, 1))
        """For each thread, a job for each member."""
        self.uses_bfloat16 = (
            products.HAS_QUICK_BFLOAT16
            and batch_size >= MIN_BFLOAT16_ROWS
            and all(pack.autocasts for pack in network.networks)
        )
        layout.fill(self.jobs.T, {"uses_bfloat16": self.uses_bfloat16}, self.buffers)
        n_inputs = sum(
            packs[0].fields[key] for key in ("n_features", "n_skip", "n_flags", "n_codes")
        )
        self.max_queued_rows = min(MAX_PRODUCTS / max(costs), MAX_VALUES / m / n_inputs)
        self.wanted_rows = FIRST_SHARE * self.max_queued_rows
        self.batches: list[BatchIndex] = []
        """Those that are queued, with their ``rates``."""
        self.rates: list[float] = []
        self.shares = [0.0]
        """How far the average moves before the first of them, and after each."""
        self.losses, self.step_count = np.zeros(m), np.zeros((), np.float64)
        count = torch.from_numpy(self.step_count)
        self.moments = {
            f"packs.{i}.{name}": {"step": count, "exp_avg": mean, "exp_avg_sq": square}
            for i, pack in enumerate(packs)
            for name, mean, square in pack.moments
        }
        if is_watched:
            self.optimizer = adamw_for(network, settings, self.moments)

    def running(self) -> AbstractContextManager[Any]:
        return self.workers.running()

    def __call__(self, batch: BatchIndex, rate: float) -> None:
        is_full = len(self.batches) * batch.positions.shape[1] >= self.wanted_rows
        if self.batches and (is_full or batch.rows is not self.batches[0].rows):
            self._start_queued()
            self.wanted_rows = self.max_queued_rows
        if self.is_watched:
            self.outputs = self.predict(batch.rows.take(batch.positions).inputs, averaged=False)
            for group in self.optimizer.param_groups:
                group["lr"] = rate * group["factor"]
        self.step_count += 1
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

    def wait(self) -> None:
        self._start_queued()
        self.workers.wait()
        self.wanted_rows = FIRST_SHARE * self.max_queued_rows

    def _start_queued(self) -> None:
        if not self.batches and not self.shares[0]:
            return
        sizes = [batch.positions.shape[1] for batch in self.batches]
        earlier = int(self.step_count) - len(sizes)
        steps = range(earlier + 1, earlier + len(sizes) + 1)
        starts = [
            [hash((self.seed, n, i)) % (len(pack.noise) // 2) for n in steps]
            for i, (pack, _) in enumerate(self.members)
        ]
        shared: dict[str, Any] = {
            "row_edges": np.cumsum([0, *sizes], dtype=np.int64),
            "earlier_steps": earlier,
            "rates": np.array(self.rates, dtype=np.float32),
            "average_shares": np.array(self.shares, dtype=np.float32),
        }
        by_member = {"noise_starts": np.array(starts, dtype=np.int64)}
        if self.batches:
            index = torch.cat([batch.positions for batch in self.batches], dim=1)
            rows = self.batches[0].rows.take(index)
            shared |= _loss_fields(self.row_loss, rows.target, self.packs[0].fields["n_outputs"])
            labels = {"target": rows.target.float(), "weights": rows.weights[..., None]}
            by_member |= self._checked(rows.inputs._asdict() | labels, max(sizes))
        self.batches, self.rates, self.shares = [], [], [0.0]
        self._start(self.jobs.copy(), shared, by_member)
        self.workers.wait(MAX_BEHIND * len(self.members))

    def predict(self, batch: Batch, *, averaged: bool = True) -> Tensor:
        self._start_queued()
        (m, n), jobs = batch.codes.shape[:2], self.jobs.copy()
        outputs = np.empty((m, n, self.packs[0].fields["n_outputs"]), dtype=np.float32)
        shared = {"row_edges": np.array([0, n], np.int64), "noise_starts": np.zeros(1, np.int64)}
        jobs["parameters"] = jobs["averages" if averaged else "parameters"]
        jobs["dropout"] = jobs["uses_bfloat16"] = 0
        self._start(jobs, shared, self._checked(batch._asdict(), n) | {"outputs": outputs})
        self.workers.wait()
        return torch.from_numpy(outputs[:, :, None])

    def _checked(self, tensors: dict[str, Tensor], batch_size: int) -> dict[str, np.ndarray]:
        arrays = {name: np.ascontiguousarray(tensor.numpy()) for name, tensor in tensors.items()}
        if batch_size > self.max_rows:
            raise ValueError(f"The kernel cannot read {batch_size} rows at once.")
        for pack in self.packs:
            layout.check_rows(pack.fields, arrays, len(self.members))
        return arrays

    def _start(
        self, jobs: np.ndarray, shared: dict[str, Any], by_member: dict[str, np.ndarray]
    ) -> None:
        """Fill in all the jobs at once, so that a thread needs the GIL only for a moment."""
        layout.fill(jobs, shared | {"n_steps": len(shared["row_edges"]) - 1}, by_member)
        first, (thread_stride, member_stride) = jobs.ctypes.data, jobs.strides

        def run(member: int, arrays: Any, thread: int) -> None:
            """The task holds the ``arrays`` that its job points into."""
            job = first + thread * thread_stride + member * member_stride
            pack, i = self.members[member]
            # A member with Muon comes back after each step. Any other takes them all in one call.
            rates = shared["rates"].tolist() if pack.muon and "rates" in shared else []
            for step, rate in enumerate(rates):
                self.losses[member] += kernels.run(job, step, step + 1)
                pack.step_muon(i, self.buffers["gradient"][thread], rate)
            self.losses[member] += kernels.run(job, len(rates), len(shared["row_edges"]))

        self.workers.add([(i, partial(run, i, (jobs, shared, by_member))) for i in self.order])


def _loss_fields(row_loss: RowLoss, target: Tensor, n_outputs: int) -> dict[str, Any]:
    """Describe one of the functions in ``_training.losses``, with its parameter if it has one."""
    name, n_targets = getattr(row_loss, "func", row_loss).__name__, target.shape[2]
    if name in kernels.LOSSES:
        loss = kernels.LOSSES.index(name)
    else:
        loss = kernels.LOGISTIC if target.is_floating_point() else kernels.SOFTMAX
    parameters = np.ravel([*getattr(row_loss, "keywords", {}).values()] or 0).astype(np.float32)
    if n_outputs % n_targets or (loss == kernels.SOFTMAX and target.max() >= n_outputs):
        raise ValueError(f"The kernel cannot read these targets for {n_outputs} outputs.")
    parameters = np.resize(parameters, n_outputs)
    return {"loss": loss, "loss_parameters": parameters, "n_targets": n_targets}


class Workers:
    """A free thread takes the first task whose member is free, so each member's are done in order.

    Thread 0 is the caller's, which works whenever it would otherwise wait. Meanwhile torch
    uses one thread in each: its pool would fight them for the cores.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._waiting: list[Task] = []
        self._busy: set[int] = set()
        self._changed = Condition()
        self._error: Exception | None = None
        self._is_running = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Start the other threads. At the end, drop the tasks that have not begun."""
        with torch_threads(1), ThreadPoolExecutor(self.count, "sktabembed") as pool:
            try:
                self._is_running = True
                for thread in range(1, self.count):
                    pool.submit(torch_threads(1)(self._work), thread, lambda: not self._is_running)
                yield
            finally:
                with self._changed:
                    self._is_running = False
                    self._waiting.clear()
                    self._changed.notify_all()

    def add(self, tasks: Iterable[Task]) -> None:
        with self._changed:
            self._waiting += tasks
            self._changed.notify_all()

    def wait(self, n_left: int = 0) -> None:
        """Work until no more than ``n_left`` tasks are undone, and raise what any of them raised.

        Without other threads to do them, none is left.
        """
        n_left *= self._is_running and self.count > 1
        self._work(0, lambda: len(self._waiting) + len(self._busy) <= n_left)
        if self._error is not None:
            raise self._error

    def _work(self, thread: int, is_done: Callable[[], bool]) -> None:
        while task := self._take(is_done):
            member, call = task
            try:
                call(thread)
            except Exception as error:
                self._error = error
            finally:
                with self._changed:
                    self._busy.remove(member)
                    self._changed.notify_all()

    def _take(self, is_done: Callable[[], bool]) -> Task | None:
        with self._changed:
            while not is_done():
                for i, (member, _) in enumerate(self._waiting):
                    if member not in self._busy:
                        self._busy.add(member)
                        return self._waiting.pop(i)
                self._changed.wait()
        return None
