from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sktabembed._data.sources import named_in_errors
from sktabembed._data.splits import Split
from sktabembed._fitting import auto
from sktabembed._fitting.backbone_rows import row_identities, show_rows
from sktabembed._fitting.checkpoints import Checkpoint
from sktabembed._fitting.components import start_components
from sktabembed._fitting.config import FitConfig, resolve_auto
from sktabembed._fitting.curves import curve_for
from sktabembed._fitting.distillation import with_made_up_rows
from sktabembed._fitting.finishing.calibration import calibrate
from sktabembed._fitting.fitted import Fitted
from sktabembed._fitting.input_scales import start_input_scales
from sktabembed._fitting.preparation import streamed_rows
from sktabembed._fitting.prepared import Prepared
from sktabembed._fitting.recency import cut_derived_links, recent_rows
from sktabembed._fitting.seeds import Seeds
from sktabembed._model.devices import explain_memory_errors
from sktabembed._model.model import Model
from sktabembed._model.pack import Pack
from sktabembed._nn.group import NetworkGroup
from sktabembed._nn.layers import count_trained
from sktabembed._runtime import default_modes, torch_threads
from sktabembed._training.batches import DeviceRows, Shuffled
from sktabembed._training.holdout import Holdout
from sktabembed._training.losses import RowLoss, row_loss_of
from sktabembed._training.schedule import DECAY_SHARE
from sktabembed._training.settings import TrainSettings
from sktabembed._training.spill import Batches, Spill, Streamed
from sktabembed._training.step import OptimizerSettings
from sktabembed._training.trainer import Trainer, TrainResult

# A backtest asks for a shorter schedule if its loss ends this far above its lowest.
CLEAR_RISE, MIN_SCHEDULE_FACTOR = 0.03, 0.25


def fit_packs(
    config: FitConfig, rows: Prepared, seeds: Seeds, checkpoint: Checkpoint | None = None
) -> tuple[list[Fitted], dict[str, Any]]:
    """Train the ``config.packs`` side by side, each member on its own split of ``rows``.

    Also return the fitted attributes that tell how training went.
    """
    objective, config = config.task.objective, with_rates(config, rows.n_all_trained)
    shown, members = _training_rows(config, rows, seeds.network)
    with training_context():
        config, group = new_networks(config, rows, seeds.network)
        start_input_scales(config.packs, group, rows, seeds.network, config.time_limit)
        identities = row_identities(rows) if group.networks[0].retrieves else None
        on_device = DeviceRows(
            shown.encoded, shown.target, shown.weights, config.device, identities, shown.views
        ).for_members([split.view for split in rows.splits])
        huber_delta = objective.huber_delta(rows.target[: rows.n_trained])
        row_loss = row_loss_of(objective, rows.target_transform, huber_delta, config.device)
        holdout = _holdout(config, rows, on_device, row_loss, group.slices)
        later = None
        if rows.later is not None:
            watched = [Split(s.train, rows.later, view=s.view) for s in rows.splits]
            later = _holdout(
                config, replace(rows, splits=watched), on_device, row_loss, group.slices
            )
        n_rows = max(len(split.train) for split in rows.splits)
        in_memory = Shuffled(on_device, members, int(config.batch_size), seeds.batches, n_rows)
        with _with_streamed_rows(in_memory, rows, seeds.sample) as batches:
            can_grow = holdout is not None and config.schedule == "trapezoid"
            is_plain = rows.has_random_holdouts and rows.given.timeline is None
            fits_detail = is_plain and not config.task.has_classes
            first, longest = auto.auto_epochs(
                config.architecture.defaults,
                rows.n_all_trained,
                len(batches),
                can_grow,
                fits_detail,
            )
            if (factor := config.schedule_factor) is not None:
                longest = min(longest, round(first * max(factor, 1)))
                if rows.given.timeline and rows.given.timeline.is_declared:
                    first = longest = max(round(first * factor), auto.MIN_EPOCHS)
            settings = replace(
                train_settings(config, seeds.network),
                n_epochs=resolve_auto(config.max_epochs, first),
                max_epochs=resolve_auto(config.max_epochs, longest),
                keeps_best_epoch=rows.given.holdout is not None,
                cross_fits_epochs=config.cross_fits_epochs,
                write_checkpoint=None if checkpoint is None else checkpoint.write,
            )
            trainer = Trainer(group, batches, holdout, row_loss, settings, later)
            if checkpoint is not None:
                checkpoint.record(config)
                checkpoint.resume(trainer)
            trained = trainer.run()
        fitted, crossed = [], trained.validation_outputs
        for architecture, network, own in zip(
            config.packs, trained.network.networks, group.slices, strict=True
        ):
            pack = Pack(rows.encoder, rows.target_transform, architecture, network.freeze())
            own_rows = replace(rows, splits=rows.splits[own])
            holdout = _holdout(
                replace(config, scoring=None), own_rows, on_device, row_loss, [slice(None)]
            )
            outputs = None if crossed is None else crossed[own]
            out_of_fold = calibrate(pack, config, own_rows, holdout, outputs, seeds.batches)
            factor = None if later is None else _schedule_factor(trained, settings.n_epochs)
            fitted.append(Fitted(pack, out_of_fold, own_rows.splits, factor))
    return fitted, report_of(config, trained)


def _training_rows(
    config: FitConfig, rows: Prepared, seed: int
) -> tuple[Prepared, list[np.ndarray]]:
    """Return the rows with any that are made up, and the positions that each member trains on."""
    owners = [pack for pack in config.packs for _ in pack.members]
    members = [
        recent_rows(rows, split.train) if pack.is_recent else split.train
        for pack, split in zip(owners, rows.splits, strict=True)
    ]
    students = [i for i, pack in enumerate(owners) if pack.is_distilled]
    shown, made_up = with_made_up_rows(rows, [rows.splits[i] for i in students], seed)
    for i, own in zip(students, made_up, strict=True):
        members[i] = own
    return shown, members


def _schedule_factor(trained: TrainResult, first: int) -> float:
    """Return the length of schedule that suits the later rows, as a multiple of the ``first``."""
    losses = np.array([row["later_loss"] for row in trained.history])
    if losses[-1] - losses.min() <= CLEAR_RISE * abs(losses.min()):
        return trained.n_epochs / first
    best = min(float(losses.argmin() + 1) / (1 - DECAY_SHARE), trained.n_epochs)
    return max(best / first, MIN_SCHEDULE_FACTOR)


@contextmanager
def training_context() -> Iterator[None]:
    """Turn gradients on, whatever the caller's mode, and explain a lack of memory."""
    with torch.inference_mode(False), torch.enable_grad(), default_modes(), explain_memory_errors():
        yield


def with_rates(config: FitConfig, n_rows: int) -> FitConfig:
    """Resolve ``"auto"`` in the batch size, the learning rate and the weight decay."""
    defaults, rate = config.architecture.defaults, config.architecture.defaults.learning_rate
    if config.task.has_classes or config.task.objective.link == "log":
        rate = defaults.log_learning_rate or rate
    batch_size = max(auto.auto_batch_size(n_rows), defaults.min_batch_size)
    return replace(
        config,
        batch_size=resolve_auto(config.batch_size, batch_size),
        learning_rate=resolve_auto(config.learning_rate, rate),
        weight_decay=resolve_auto(config.weight_decay, defaults.weight_decay),
    )


@torch_threads(1)
def new_networks(config: FitConfig, rows: Prepared, seed: int) -> tuple[FitConfig, NetworkGroup]:
    """Return the config with its packs' sizes decided for these rows, and their networks."""
    packs, networks, start = [], [], 0
    for number, given in enumerate(config.packs):
        own = replace(rows, splits=rows.splits[start : (start := start + given.n_members)])
        packs.append(architecture := replace(given, custom={}))
        if given.takes_logarithm and config.task.objective.loss == "squared_error":
            architecture.curve = curve_for(rows.target[: rows.n_trained])
        sample = own.sample(config.scaling, seed + 10 * number)
        network = architecture.fit(rows.encoder, rows.target_transform.n_outputs, sample).float()
        show_rows(architecture, network, own, seed)
        start_components(network, own, seed)
        if architecture.is_recent:
            cut_derived_links(architecture, network, rows)
        network.autocasts = config.allows_bfloat16
        networks.append(network.to(config.device, torch.float32))
    return replace(config, packs=packs), NetworkGroup(networks)


def train_settings(config: FitConfig, seed: int) -> TrainSettings:
    """Return the settings for one epoch. ``config`` must have been through ``with_rates``."""
    architecture, defaults = config.packs[0], config.architecture.defaults
    return TrainSettings(
        n_epochs=1,
        max_epochs=1,
        learning_rate=float(config.learning_rate),
        optimizer=OptimizerSettings(
            embedding_rate=getattr(architecture.embedding, "learning_rate_factor", 1.0),
            weight_decay=float(config.weight_decay),
            beta_2=float(config.beta_2),
            max_gradient_norm=defaults.max_gradient_norm,
        ),
        schedule=config.schedule,
        warm_up_steps=defaults.warm_up_steps,
        ema_decay=config.ema_decay,
        patience=config.patience,
        deadline=config.deadline,
        verbose=bool(config.verbose),
        callbacks=config.callbacks,
        runs_users_code=bool(architecture.custom or callable(config.task.objective.loss)),
        needs_bfloat16=config.precision == "bfloat16",
        seed=seed,
    )


def report_of(config: FitConfig, trained: TrainResult) -> dict[str, Any]:
    """Return the fitted attributes: the training record and the resolved ``"auto"`` values."""
    is_compiled = trained.step == "compiled"
    return {
        "history_": trained.history,
        "best_epochs_": np.array(trained.kept_epochs),
        "n_iter_": len(trained.history),
        "stop_reason_": trained.stop_reason,
        "n_parameters_": count_trained(trained.network),
        "n_members_": trained.network.n_members,
        "d_embedding_": config.packs[0].d,
        "max_epochs_": trained.n_epochs,
        "batch_size_": config.batch_size,
        "learning_rate_": config.learning_rate,
        "weight_decay_": config.weight_decay,
        "precision_": "bfloat16" if config.allows_bfloat16 and not is_compiled else "float32",
        "training_step_": trained.step,
    }


@contextmanager
def _with_streamed_rows(
    in_memory: Shuffled, rows: Prepared, rng: np.random.Generator
) -> Iterator[Batches]:
    """Add the batches of the rows that are not in memory, from a temporary file."""
    if not rows.given.n_streamed:
        yield in_memory
        return
    with closing(Spill(rng)) as spill:
        for data, folds in streamed_rows(rows.given.stream):
            with named_in_errors(data.origin):
                spill.add(*rows.encode(data, folds))
        spill.flush()
        yield Streamed(in_memory, spill)


def _holdout(
    config: FitConfig, rows: Prepared, on_device: DeviceRows, row_loss: RowLoss, packs: list[slice]
) -> Holdout | None:
    if not rows.has_holdout:
        return None
    held, transform = [split.held for split in rows.splits], rows.target_transform
    scoring = rows.scoring(config.scoring, held)
    factors = [split.held_factors for split in rows.splits]
    return Holdout(
        on_device.for_members([split.view for split in rows.splits]),
        held,
        transform,
        row_loss,
        scoring,
        config.task.calibrates,
        factors,
        rows.units,
        packs,
    )


def fit_named_packs(
    config: FitConfig, rows: Prepared, seeds: Seeds, checkpoint: Checkpoint | None = None
) -> tuple[dict[str, Fitted], dict[str, Any]]:
    fitted, report = fit_packs(config, rows, seeds, checkpoint)
    return {f"networks {number}": one for number, one in enumerate(fitted, 1)}, report


def weights_report(model: Model) -> dict[str, Any]:
    """Return the fitted attributes that tell how a model's members are weighted."""
    pairs = list(zip(model.weights, model.packs, strict=True))
    return {
        "member_weights_": np.concatenate([w * pack.member_weights for w, pack in pairs]),
        "neighbor_weight_": float(sum(w * p.neighbors.weight for w, p in pairs if p.neighbors)),
    }
