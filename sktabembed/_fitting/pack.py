"""Train one pack: several members, side by side in one batched network."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktabembed._columns.table import Table
from sktabembed._data.indexing import as_indexable
from sktabembed._fitting import auto
from sktabembed._fitting.backbone_rows import row_identities, show_rows
from sktabembed._fitting.checkpoints import Checkpoint
from sktabembed._fitting.config import FitConfig, resolve_auto
from sktabembed._fitting.input_scales import start_input_scales
from sktabembed._fitting.intervals import fit_intervals
from sktabembed._fitting.preparation import Prepared, streamed_rows
from sktabembed._fitting.seeds import Seeds
from sktabembed._fitting.totals import balanced
from sktabembed._model.architecture import Architecture
from sktabembed._model.devices import explain_memory_errors
from sktabembed._model.intervals import Intervals
from sktabembed._model.model import Model
from sktabembed._model.modes import default_modes
from sktabembed._nn.layers import count_trained
from sktabembed._nn.links import apply_link
from sktabembed._nn.network import Network
from sktabembed._sources.base import named_in_errors
from sktabembed._storage.state import model_from_state, model_to_state
from sktabembed._training.batches import DeviceRows, Shuffled
from sktabembed._training.holdout import Holdout
from sktabembed._training.losses import RowLoss, row_loss_of
from sktabembed._training.neighbors import fit_neighbors
from sktabembed._training.scoring import Scoring, find_scorer, with_classes
from sktabembed._training.settings import TrainSettings
from sktabembed._training.spill import Batches, Spill, Streamed
from sktabembed._training.step import OptimizerSettings
from sktabembed._training.trainer import Trainer, TrainResult


@dataclass(frozen=True)
class FitResult:
    model: Model
    report: dict[str, Any]
    """How training went and what ``"auto"`` came to, under the fitted attributes' names."""
    table: Table
    """The columns as they were given."""
    progress: dict[str, Any] | None = None
    """What the next call of ``partial_fit`` goes on from."""
    held_out: np.ndarray | None = None
    """With ``predicts_held``: as ``Model.pooled``, for each member's holdout: ``(m, n, d_out)``."""


def fit_pack(
    config: FitConfig, rows: Prepared, seeds: Seeds, checkpoint: Checkpoint | None = None
) -> FitResult:
    """Build a network, train each member on its own split of ``rows``, and return the model."""
    objective, given = config.task.objective, rows.given
    batch_size = batch_size_for(config, rows.n_all_trained)
    members = [split.train for split in rows.splits]
    with training_context():
        architecture, network = new_network(config, rows, seeds.network)
        start_input_scales(architecture, network, rows, seeds.network, config.time_limit)
        identities = row_identities(rows) if network.retrieves else None
        on_device = DeviceRows(rows.encoded, rows.target, rows.weights, config.device, identities)
        huber_delta = objective.huber_delta(rows.target[: rows.n_trained])
        row_loss = row_loss_of(objective, rows.target_transform, huber_delta, config.device)
        holdout = _holdout(config, rows, on_device, row_loss)
        in_memory = Shuffled(on_device, members, batch_size, seeds.batches)
        with _with_streamed_rows(in_memory, rows, seeds.sample) as batches:
            can_grow = holdout is not None and config.schedule == "trapezoid"
            first, longest = auto.auto_epochs(
                architecture.defaults, rows.n_all_trained, len(batches), can_grow
            )
            settings = replace(
                train_settings(config, architecture, seeds.network),
                n_epochs=resolve_auto(config.max_epochs, first),
                max_epochs=resolve_auto(config.max_epochs, longest),
                keeps_best_epoch=given.holdout is not None,
                # Members' losses are comparable only if each holdout is a random sample of rows.
                weigh_members=rows.has_random_holdouts,
                predicts_means=objective.loss in ("squared_error", "log_loss"),
                shrinks_predictions=rows.has_random_holdouts and objective.loss == "squared_error",
                predicts_held=config.predicts_held,
                write_checkpoint=None if checkpoint is None else checkpoint.write,
            )
            trainer = Trainer(network, batches, holdout, row_loss, settings)
            if checkpoint is not None and checkpoint.training:
                checkpoint.resume(trainer)
            trained = trainer.run()
        model = Model(
            rows.encoder,
            rows.target_transform,
            architecture,
            trained.network.freeze(),
            trained.member_weights,
            trained.temperature,
            target_names=given.data.target_names,
            n_fitted_rows=int(rows.n_all_trained),
        )
        votes = None
        if config.n_neighbors and holdout is not None:
            count = int(config.n_neighbors)
            model.neighbors, votes = fit_neighbors(model, holdout, members, count, seeds.batches)
        if objective.link == "log":
            model.target_transform = balanced(model, rows)
        if holdout is not None and not (config.task.has_classes or config.predicts_held):
            pooled = _held_out(model, holdout.outputs(model.network), votes)
            model.intervals = _intervals(model, rows, pooled, objective.power)
    report = report_of(config, model, trained, settings, batch_size)
    held_out = _held_out(model, trained.held_outputs, votes)
    return FitResult(as_stored(model), report, given.data.table, held_out=held_out)


def _held_out(model: Model, outputs: Tensor | None, votes: Tensor | None) -> np.ndarray | None:
    if outputs is None:
        return None
    linked = apply_link(outputs / model.temperature, model.target_transform.link)
    if model.neighbors is not None and votes is not None:
        linked = linked.lerp(votes, model.neighbors.weight)
    return linked[:, :, 0].cpu().numpy()


def _intervals(model: Model, rows: Prepared, pooled: Any, power: float) -> Intervals | None:
    """Calibrate on what the members that hold a row out predict together."""
    totals, weights = np.zeros((len(rows.target), pooled.shape[2])), np.zeros(len(rows.target))
    for split, own, weight in zip(rows.splits, pooled, model.member_weights + 1e-9, strict=True):
        totals[split.held] += weight * own[: len(split.held)]
        weights[split.held] += weight
    means = totals / np.where(weights > 0, weights, np.nan)[:, None]
    return fit_intervals(rows, model.target_transform, means, power)


@contextmanager
def training_context() -> Iterator[None]:
    """Turn gradients on, whatever the caller's mode, and explain a lack of memory."""
    with torch.inference_mode(False), torch.enable_grad(), default_modes(), explain_memory_errors():
        yield


def batch_size_for(config: FitConfig, n_rows: int) -> int:
    usual = max(auto.auto_batch_size(n_rows), config.architecture.defaults.min_batch_size)
    return int(resolve_auto(config.batch_size, usual))


def new_network(config: FitConfig, rows: Prepared, seed: int) -> tuple[Architecture, Network]:
    """Return a copy of the architecture that is settled for these rows, and its network."""
    architecture = replace(config.architecture, n_members=len(rows.splits), plan={}, custom={})
    sample = rows.sample(config.scaling, seed)
    network = architecture.fit(rows.encoder, rows.target_transform.n_outputs, sample)
    show_rows(architecture, network.float(), rows, seed)
    network.input_scale_rate = config.input_scale_rate
    network.autocasts = config.allows_bfloat16
    return architecture, network.to(config.device, torch.float32)


def train_settings(config: FitConfig, architecture: Architecture, seed: int) -> TrainSettings:
    """Return the settings for one epoch, with ``"auto"`` resolved by the backbone's defaults."""
    defaults, rate = architecture.defaults, architecture.defaults.learning_rate
    if config.task.has_classes or config.task.objective.link == "log":
        rate = defaults.log_learning_rate or rate
    return TrainSettings(
        n_epochs=1,
        max_epochs=1,
        learning_rate=resolve_auto(config.learning_rate, rate),
        optimizer=OptimizerSettings(
            embedding_rate=getattr(architecture.embedding, "learning_rate_factor", 1.0),
            weight_decay=resolve_auto(config.weight_decay, defaults.weight_decay),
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


def as_stored(model: Model) -> Model:
    """Rebuild it from its stored state, so that it predicts the same before and after pickling."""
    return model_from_state(model_to_state(model), model.network.device)


def report_of(
    config: FitConfig, model: Model, trained: TrainResult, settings: TrainSettings, batch_size: int
) -> dict[str, Any]:
    is_compiled = trained.step == "compiled"
    return {
        "history_": trained.history,
        "best_epochs_": np.array(trained.kept_epochs),
        "n_iter_": len(trained.history),
        "stop_reason_": trained.stop_reason,
        "column_roles_": {column.name: column.role for column in model.encoder.columns},
        "member_weights_": model.member_weights.copy(),
        "neighbor_weight_": model.neighbors.weight if model.neighbors else 0.0,
        "n_parameters_": count_trained(model.network),
        "n_members_": model.network.n_members,
        "d_embedding_": model.architecture.d,
        "max_epochs_": trained.n_epochs,
        "batch_size_": batch_size,
        "learning_rate_": settings.learning_rate,
        "weight_decay_": settings.optimizer.weight_decay,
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


def scoring_of(scoring: Any, rows: Prepared, held: list[np.ndarray]) -> Scoring | None:
    """Set the parameter ``scoring`` up for these sets of held-out rows."""
    if (scorer := find_scorer(scoring)) is None:
        return None
    source = rows.given.holdout or rows.given.data
    weights = source.given_weights if source.is_weighted else None
    X = source.table.to_pandas() if source.X is None else as_indexable(source.X)
    scorer = with_classes(scorer, scoring, rows.target_transform)
    return Scoring(scorer, X, source.y, weights, [rows.origins[own] for own in held], source.offset)


def _holdout(
    config: FitConfig, rows: Prepared, on_device: DeviceRows, row_loss: RowLoss
) -> Holdout | None:
    if not rows.has_holdout:
        return None
    held, transform = [split.held for split in rows.splits], rows.target_transform
    scoring = scoring_of(config.scoring, rows, held)
    factors = [split.held_factors for split in rows.splits]
    return Holdout(on_device, held, transform, row_loss, scoring, config.task.calibrates, factors)
