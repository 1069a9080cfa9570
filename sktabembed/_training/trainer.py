"""Put the net and its callbacks together, and train."""

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from sktabembed._model.randomness import global_seed
from sktabembed._nn.network import Network
from sktabembed._training.averaging import Averaging
from sktabembed._training.batches import Shuffled
from sktabembed._training.combining import ensemble_temperature, member_weights
from sktabembed._training.holdout import Holdout
from sktabembed._training.losses import RowLoss
from sktabembed._training.net import MemberLoss, PackedNet
from sktabembed._training.observers import REPORTED, Progress
from sktabembed._training.schedule import Schedule
from sktabembed._training.stopping import DivergenceCheck, KeepBest, Patience


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Training parameters, with every ``"auto"`` but that of ``patience`` resolved."""

    n_epochs: int
    max_epochs: int
    """What the schedule may grow to."""
    learning_rate: float
    embedding_rate: float
    weight_decay: float
    beta_2: float
    max_gradient_norm: float | None
    schedule: str
    ema_decay: float | None
    patience: int | str | None
    exact: bool
    """Whether a member keeps exactly its best epoch."""
    weigh_members: bool
    deadline: float | None
    verbose: bool
    callbacks: list[Any]
    runs_users_code: bool
    """Whether a step calls a user's own module, loss or callback."""
    seed: int


@dataclass(frozen=True)
class Outcome:
    network: Network
    temperature: float
    member_weights: np.ndarray
    n_epochs: int
    history: list[dict[str, float]]
    kept_epochs: list[int]
    stop_reason: str


def train(
    network: Network,
    batches: Shuffled,
    holdout: Holdout | None,
    row_loss: RowLoss,
    settings: Settings,
) -> Outcome:
    averaging = Averaging(network, settings.ema_decay)
    keeper = KeepBest(averaging.network, holdout, settings.exact)
    # Two or three passes over the holdout end a fit, each at about a third of a step's cost a row.
    closing = 0 if holdout is None else len(batches) * holdout.index.shape[1] / batches.n_rows
    schedule = Schedule(
        settings.schedule, settings.n_epochs, len(batches), settings.deadline, closing
    )
    callbacks = [schedule, DivergenceCheck(), averaging, keeper]
    if holdout is not None and settings.patience is not None:
        callbacks.append(Patience(keeper, settings.patience))
    progress = Progress(schedule)
    net = PackedNet(
        network,
        criterion=MemberLoss(row_loss),
        optimizer=torch.optim.AdamW,
        optimizer__betas=(0.9, settings.beta_2),
        lr=settings.learning_rate,
        max_epochs=settings.max_epochs,
        callbacks=callbacks + [progress] * settings.verbose + settings.callbacks,
        train_split=None,
        device=None,
        verbose=int(bool(settings.callbacks)),  # A user's PrintLog prints only if this is set.
        embedding_rate=settings.embedding_rate,
        weight_decay=settings.weight_decay,
        max_gradient_norm=settings.max_gradient_norm,
        observed=bool(settings.callbacks),
        replays=network.device.type == "cuda" and not settings.runs_users_code,
    )
    seeded = (
        global_seed(settings.seed, network.device) if network.needs_global_seed else nullcontext()
    )
    try:
        with seeded:
            net.fit(batches)
    finally:
        progress.close()
    temperature, weights = 1.0, np.full(network.n_members, 1 / network.n_members)
    if holdout is not None:
        verdict = holdout.judge(keeper.kept, scored=False)
        temperature = ensemble_temperature(keeper.kept, holdout, verdict)
        weights = member_weights(verdict) if settings.weigh_members else weights
    keys = ("epoch", *REPORTED, "learning_rate")
    history = [{key: row[key] for key in keys if key in row} for row in net.history]
    return Outcome(
        network=keeper.kept,
        temperature=temperature,
        member_weights=weights,
        n_epochs=schedule.n_epochs,
        history=history,
        kept_epochs=keeper.kept_epochs_.tolist(),
        stop_reason=str(net.stop_reason_),
    )
