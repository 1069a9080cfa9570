"""Put the net and its callbacks together, and train."""

import copy
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from skorch.history import History
from torch import Tensor

from sktabembed._nn.group import NetworkGroup
from sktabembed._nn.layers import BatchNorm
from sktabembed._nn.members import load_weights, weights_of
from sktabembed._runtime import global_seed
from sktabembed._training.averaging import Averaging
from sktabembed._training.batches import TrainBatch
from sktabembed._training.choice import choose_step
from sktabembed._training.holdout import Holdout
from sktabembed._training.losses import MemberLoss, RowLoss
from sktabembed._training.net import PackedNet
from sktabembed._training.observers import REPORTED, Progress
from sktabembed._training.schedule import Schedule, worthwhile_gain
from sktabembed._training.settings import TrainSettings
from sktabembed._training.snapshots import Checkpointing
from sktabembed._training.spill import Batches
from sktabembed._training.step import State
from sktabembed._training.stopping import DivergenceCheck, KeepBest, LaterLoss, Patience

# The callbacks' attributes that a checkpoint stores, besides the weights.
RESUMED = {
    "schedule": ("n_epochs", "step_", "progress_", "rate_", "time_limited_"),
    "averaging": ("retained_",),
    "keeper": (
        "best_losses_",
        "best_scores_",
        "best_row_losses_",
        "kept_epochs_",
        "improved_epochs_",
        "good_epochs_",
    ),
    "net": ("stop_reason_",),
}


@dataclass(frozen=True)
class TrainResult:
    network: NetworkGroup
    n_epochs: int
    history: list[dict[str, float]]
    kept_epochs: list[int]
    stop_reason: str
    step: str
    """The name of the ``Step`` that ran."""
    validation_outputs: Tensor | None = None
    """With ``cross_fits_epochs``, each member's outputs for its holdout: ``(m, n, 1, d_out)``."""


class Trainer:
    """Runs the epochs: the net takes the steps, and callbacks do all the rest."""

    def __init__(
        self,
        network: NetworkGroup,
        batches: Batches,
        holdout: Holdout | None,
        row_loss: RowLoss,
        settings: TrainSettings,
        later: Holdout | None = None,
    ) -> None:
        """The loss on the ``later`` rows of a backtest can only keep the schedule from growing."""
        self.later = later
        self.network, self.batches, self.holdout = network, batches, holdout
        self.settings = settings
        self.averaged = copy.deepcopy(network) if settings.ema_decay else network
        loss = MemberLoss(row_loss)
        self.step = choose_step(
            network, self.averaged, loss, batches, settings, self._show_gradients
        )
        self.averaging = Averaging(self.step, settings.ema_decay)
        self.keeper = KeepBest(self.averaged, self.step.predict, holdout, settings)
        # A fit ends with about three validation passes, each a third of a step's cost for a row.
        closing = 0 if holdout is None else len(batches) * holdout.index.shape[1] / batches.n_rows
        self.schedule = Schedule(
            settings.schedule,
            settings.n_epochs,
            len(batches),
            settings.deadline,
            closing,
            worthwhile_gain(batches.n_rows),
            settings.warm_up_steps,
        )
        self.progress = Progress(self.schedule)
        self.net = PackedNet(
            network,
            criterion=loss,
            lr=settings.learning_rate,
            max_epochs=settings.max_epochs,
            callbacks=self._callbacks(),
            train_split=None,
            device=None,
            verbose=int(bool(settings.callbacks)),  # A user's PrintLog prints only if this is set.
            step=self.step,
            observed=bool(settings.callbacks),
        ).initialize()

    def run(self) -> TrainResult:
        network = self.network
        seed = self.settings.seed + self.schedule.step_
        try:
            self.step.open()
            draws_globally = any(own.needs_global_seed for own in network.networks)
            with global_seed(seed, network.device) if draws_globally else nullcontext():
                self.net.partial_fit(self.batches)
        finally:
            self.step.close()
            self.progress.close()
        return TrainResult(
            network=self.keeper.kept,
            n_epochs=self.schedule.n_epochs,
            history=self._history(),
            kept_epochs=self.keeper.kept_epochs_.tolist(),
            stop_reason=str(self.net.stop_reason_),
            step=self.step.name,
            validation_outputs=self.keeper.crossed.outputs if self.keeper.crossed else None,
        )

    def optimizer_state(self) -> State:
        """Return what the next step depends on, besides the moving average."""
        self.step.wait()
        return {
            "weights": weights_of(self.network),
            "moments": self.step.state(),
            "n_steps": self.schedule.earlier_steps + self.schedule.step_,
        }

    def load_optimizer_state(self, state: State) -> None:
        load_weights(self.network, state["weights"])
        self.step.load(state["moments"])
        self.start_at_step(state["n_steps"])

    def start_at_step(self, n_steps: int) -> None:
        self.schedule.earlier_steps = self.averaging.step_ = n_steps
        for part in self.network.modules():
            if isinstance(part, BatchNorm):
                part.n_batches = n_steps

    def resume(self, state: State) -> None:
        """Resume from a checkpoint, which may be in the middle of an epoch."""
        load_weights(self.averaged, state["averaged"])
        load_weights(self.keeper.kept, state["kept"])
        self.load_optimizer_state(state)
        self.schedule.earlier_steps = 0
        for part in RESUMED:
            vars(getattr(self, part)).update(state[part])
        self.batches.rng.bit_generator.state = state["order"]
        self.net.history = History(row | {"batches": []} for row in state["history"])
        self.net.initial_loss_ = state["initial_loss"]
        self.net.n_skipped_ = self.schedule.step_ % len(self.batches)

    def _show_gradients(self, batch: TrainBatch) -> None:
        parameters = list(self.network.named_parameters())
        self.net.notify("on_grad_computed", named_parameters=parameters, batch=batch, training=True)

    def _write_checkpoint(self, order: State) -> None:
        assert self.settings.write_checkpoint is not None
        state = self.optimizer_state() | {
            "averaged": weights_of(self.averaged),
            "kept": weights_of(self.keeper.kept),
            "order": order,
            "initial_loss": float(self.net.initial_loss_),
            "history": self._history(),
        }
        for part, names in RESUMED.items():
            state[part] = {name: getattr(getattr(self, part), name) for name in names}
        self.settings.write_checkpoint(state)

    def _history(self) -> list[dict[str, float]]:
        keys = ("epoch", *REPORTED, "later_loss", "learning_rate")
        closed = (row for row in self.net.history if "train_loss" in row)
        return [{key: row[key] for key in keys if key in row} for row in closed]

    def _callbacks(self) -> list[Any]:
        settings = self.settings
        own: list[Any] = [
            self.schedule,
            DivergenceCheck(self.schedule),
            self.averaging,
            self.keeper,
        ]
        if self.later is not None:
            own.append(LaterLoss(self.later, self.step.predict))
        if self.holdout is not None and settings.patience is not None:
            own.append(Patience(self.keeper, settings.patience))
        if settings.write_checkpoint is not None:
            own.append(Checkpointing(self._write_checkpoint, self.batches.rng, self.schedule))
        return own + [self.progress] * settings.verbose + settings.callbacks
