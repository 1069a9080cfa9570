"""What happens at each step and after each epoch, and the state that a checkpoint stores."""

import copy
import math
import sys
import time
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np
from torch import Tensor

from sktabembed._nn.layers import BatchNorm, count_trained
from sktabembed._nn.members import load_weights, weights_of
from sktabembed._nn.network import NetworkGroup
from sktabembed._runtime import global_seed, import_uninterrupted
from sktabembed._training.batches import Batches, BatchIndex, TrainBatch
from sktabembed._training.compiled.layout import is_supported
from sktabembed._training.holdout import Holdout
from sktabembed._training.losses import MemberLoss, RowLoss
from sktabembed._training.observers import PROGRESS, reads_gradients
from sktabembed._training.schedule import Schedule
from sktabembed._training.settings import TrainSettings
from sktabembed._training.step import AutogradStep, State, Step
from sktabembed._training.stopping import KeepBest
from sktabembed._warnings import warn

# Below this many steps, summed over the members, compiling would cost more than it saves. The
# choice ignores whether the kernels are compiled, or one seed would give two different models.
MIN_COMPILED_STEPS = 1000
# With fewer seconds left than this, autograd is used unless the kernels are already compiled.
MIN_COMPILING_SECONDS = 5
# Importing this module compiles the kernels.
COMPILED = "sktabembed._training.compiled.step"
# The steps between updates of the moving average. It moves too slowly to need one at every step.
AVERAGING_INTERVAL = 4
# A loss that never comes below this multiple of the untrained network's has diverged.
BLOW_UP = 100
# Inside an epoch, a checkpoint is written after this many seconds.
INTERVAL = 60.0
# A checkpoint is skipped if writing would take more than this share of the time.
MAX_SHARE = 0.05
REPORTED = ("train_loss", "valid_loss", "valid_score")


class Trainer:
    """Trains ``network``. A moving average of its weights is what is validated and kept."""

    def __init__(
        self,
        network: NetworkGroup,
        batches: Batches,
        holdout: Holdout | None,
        row_loss: RowLoss,
        settings: TrainSettings,
    ) -> None:
        self.network, self.batches, self.settings = network, batches, settings
        self.averaged = copy.deepcopy(network) if settings.ema_decay else network
        self.retained = 1.0
        """The share of the average that its next update will keep."""
        self.stop_reason: str | None = None
        """Once set, the current batch is the last, and the epoch is closed as usual."""
        self.initial_loss: float | Tensor | None = None
        loss = MemberLoss(row_loss)
        self.step = self._compiled_step(row_loss) or self._autograd_step(loss)
        self.keeper = KeepBest(self.averaged, holdout, settings)
        self.schedule = Schedule(settings, batches, holdout.index.shape[1] if holdout else 0)
        self.written_at, self.writing_seconds = time.perf_counter(), 0.0
        self.net = import_uninterrupted("sktabembed._training.net").PackedNet(
            network,
            criterion=loss,
            lr=settings.learning_rate,
            max_epochs=settings.max_epochs,
            callbacks=settings.callbacks,
            train_split=None,
            device=None,
            verbose=1,  # A user's PrintLog prints only if this is set.
            trainer=self,
        )
        self.net.initialize()

    def run(self) -> dict[str, Any]:
        """Train, and return the fitted attributes that tell how. The ``keeper`` has the result."""
        network, settings = self.network, self.settings
        seed = settings.seed + self.schedule.step_
        with self.step.running(), ExitStack() as stack:
            # A cycle of references would hold the rows, on a GPU too, long after the fit.
            stack.callback(delattr, self.net, "trainer")
            draws = any(getattr(part, "draws_globally", False) for part in network.modules())
            if draws or network.device.type == "cuda":
                stack.enter_context(global_seed(seed, network.device))
            self._show_progress()
            self.net.partial_fit(self.batches)
        return {
            "history_": (history := self._history()),
            "n_iter_": len(history),
            "best_epochs_": np.array(self.keeper.kept_epochs_),
            "stop_reason_": self.stop_reason,
            "n_parameters_": count_trained(network),
            "n_members_": network.n_members,
            "max_epochs_": self.schedule.n_epochs,
            "batch_size_": self.batches.batch_size,
            "learning_rate_": settings.learning_rate,
            "weight_decay_": settings.weight_decay,
            "precision_": "bfloat16" if self.step.uses_bfloat16 else "float32",
            "training_step_": self.step.name,
        }

    def begin_epoch(self) -> None:
        self.schedule.double_if_worthwhile(self.net.history)
        # From this state, a fit that resumes inside the epoch shuffles the rows as this one does.
        self._shuffling_state = dict(self.batches.rng.bit_generator.state)

    def take_step(self, batch: BatchIndex) -> Tensor | None:
        """Queue a step. Return its loss only if it is the first, or if there are callbacks."""
        schedule, loss = self.schedule, None
        self.stop_reason = schedule.advance()
        self.step(batch, schedule.rate_)
        if self.initial_loss is None:
            self.initial_loss = loss = self.step.collect_loss()
        elif self.settings.callbacks:
            loss = self.step.collect_loss()
        if decay := self.settings.ema_decay:
            # Early on the average forgets faster, or it would be mostly the random start.
            self.retained *= min(decay, 1 - 10 / (9 + schedule.n_steps))
            if schedule.n_steps % AVERAGING_INTERVAL == 0:
                self._update_average()
        if schedule.step_ % len(self.batches) and not self.stop_reason:
            self._write_checkpoint(self._shuffling_state, INTERVAL)
        return loss

    def end_epoch(self) -> None:
        history, settings = self.net.history, self.settings
        history.record("learning_rate", self.schedule.rate_)
        self._record("train_loss", history[-1, "train_loss"])
        if not math.isfinite(history[-1, "train_loss"]):
            self._report_divergence()
        if settings.ema_decay:
            self._update_average()
            self.step.wait()
        for key, value in self.keeper.update(self.step.predict, len(history)).items():
            self._record(key, value)
        if self.keeper.holdout and self.keeper.has_stalled(len(history), settings.patience):
            self.stop_reason = self.stop_reason or "patience"
        self._write_checkpoint(dict(self.batches.rng.bit_generator.state), 0)
        self._show_progress()

    def check_final_loss(self) -> None:
        limit = BLOW_UP * max(abs(float(self.initial_loss or 0)), 1)
        # A later chunk of partial_fit may hold an outlier that the target's scale has not seen.
        if min(self.net.history[:, "train_loss"]) > limit and not self.schedule.earlier_steps:
            self._report_divergence()

    def optimizer_state(self) -> State:
        """Return what the next step depends on, besides the moving average."""
        self.step.wait()
        return {
            "weights": weights_of(self.network),
            "moments": self.step.state(),
            "n_steps": self.schedule.n_steps,
        }

    def load_optimizer_state(self, state: State) -> None:
        """Take what the ``state`` has. After a ``fit``, that is only a number of steps."""
        if "weights" in state:
            load_weights(self.network, state["weights"])
            self.step.load(state["moments"])
        self.schedule.earlier_steps = n_steps = state.get("n_steps", 0)
        for part in self.network.modules():
            if isinstance(part, BatchNorm):
                part.n_batches = n_steps

    def resume(self, state: State) -> None:
        """Resume from a checkpoint, which may be in the middle of an epoch."""
        load_weights(self.averaged, state["averaged"])
        load_weights(self.keeper.kept, state["kept"])
        self.load_optimizer_state(state)
        vars(self.schedule).update(state["schedule"], earlier_steps=0)
        vars(self.keeper).update(state["keeper"])
        for half, stored in zip(self.keeper.halves, state.get("halves", []), strict=False):
            vars(half).update(stored)
        self.batches.rng.bit_generator.state = state["order"]
        self.net.history.extend(row | {"batches": []} for row in state["history"])
        self.retained, self.initial_loss = state["averaging"]["retained_"], state["initial_loss"]
        self.stop_reason = state["net"]["stop_reason_"]

    def _write_checkpoint(self, shuffling_state: State, interval: float) -> None:
        """Write one if training is over, or if the last is at least ``interval`` seconds old."""
        started, wait = time.perf_counter(), max(interval, self.writing_seconds / MAX_SHARE)
        is_due = self.stop_reason or started - self.written_at >= wait
        if not (self.settings.write_checkpoint and is_due):
            return
        state = self.optimizer_state() | {
            "averaged": weights_of(self.averaged),
            "kept": weights_of(self.keeper.kept),
            "schedule": {name: getattr(self.schedule, name) for name in Schedule.STORED},
            "keeper": self.keeper.state(),
            "halves": [half.state() for half in self.keeper.halves],
            "order": shuffling_state,
            "history": self._history(),
            "averaging": {"retained_": self.retained},
            "initial_loss": float(self.initial_loss or 0),
            "net": {"stop_reason_": self.stop_reason},
        }
        self.settings.write_checkpoint(state)
        self.written_at = time.perf_counter()
        self.writing_seconds = self.written_at - started

    def _compiled_step(self, row_loss: RowLoss) -> Step | None:
        """Return the compiled step, if it can train this network and is worth compiling."""
        network, settings, batches = self.network, self.settings, self.batches
        n_steps = settings.earlier_steps + settings.n_epochs * len(batches)
        if not (
            network.device.type == "cpu"
            and all(map(is_supported, network.networks))
            and not (settings.needs_bfloat16 or settings.runs_users_code)
            and settings.max_gradient_norm is None
            and not any(map(reads_gradients, settings.callbacks))
            and network.n_members * n_steps >= MIN_COMPILED_STEPS
            and (settings.deadline.seconds_left >= MIN_COMPILING_SECONDS or COMPILED in sys.modules)
        ):
            return None
        compiled, failure = _compile()
        if compiled is None:
            warn(
                f"The training step could not be compiled ({failure}), so the fit uses torch's "
                "autograd, which is slower. Reinstalling llvmlite may help."
            )
            return None
        batch_size = min(batches.batch_size, batches.n_rows)
        options = settings, batch_size, settings.seed, bool(settings.callbacks)
        return compiled.CompiledStep(network, self.averaged, row_loss, *options)

    def _autograd_step(self, loss: MemberLoss) -> Step:
        network, settings = self.network, self.settings
        can_record = not (settings.runs_users_code or network.networks[0].retrieves)
        return AutogradStep(
            network,
            self.averaged,
            loss,
            settings,
            replays=network.device.type == "cuda" and can_record and not settings.callbacks,
            on_gradients=self._show_gradients if settings.callbacks else None,
        )

    def _show_progress(self) -> None:
        if self.settings.verbose and (progress := PROGRESS.get()):
            rows = self.net.history
            note = ", ".join(f"{k}={r[k]:.4g}" for r in rows[-1:] for k in REPORTED if k in r)
            progress.update("Epochs", len(rows), self.schedule.n_epochs, note)

    def _update_average(self) -> None:
        self.step.update_average(1 - self.retained)
        self.retained = 1.0

    def _show_gradients(self, batch: TrainBatch) -> None:
        parameters = list(self.network.named_parameters())
        self.net.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)

    def _record(self, key: str, value: float) -> None:
        """Record ``key``, and ``<key>_best``, which callbacks such as skorch's Checkpoint watch."""
        history, sign = self.net.history, -1 if key == "valid_score" else 1
        best = min((sign * row[key] for row in history[:-1]), default=math.inf)
        history.record(key, value)
        history.record(f"{key}_best", sign * value < best)

    def _history(self) -> list[dict[str, float]]:
        keys = ("epoch", *REPORTED, "learning_rate")
        closed = (row for row in self.net.history if "train_loss" in row)
        return [{key: row[key] for key in keys if key in row} for row in closed]

    def _report_divergence(self) -> None:
        history, rate = self.net.history, self.settings.learning_rate
        raise ValueError(
            f"Training diverged: the loss was {history[-1, 'train_loss']:.3g} in epoch "
            f"{len(history)}. Lower learning_rate (now {rate:g}); if scaling is None, scale the "
            "columns; if loss is your own, check that it stays finite."
        )


@cache
def _compile() -> tuple[Any, str]:
    """Return the compiled step's module, or else ``None`` and what went wrong."""
    try:
        return import_uninterrupted(COMPILED), ""
    except Exception as error:  # Such as a library that will not load, or source that is missing.
        return None, f"{type(error).__name__}: {error}".partition("\n")[0]
