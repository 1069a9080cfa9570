"""A pack of networks as a candidate, and the training of several packs in one loop."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate, cycle, islice
from typing import Any

import numpy as np
import torch

from sktabembed._data.sources import named_in_errors
from sktabembed._data.splits import Split
from sktabembed._fitting.candidates.calibration import calibrate
from sktabembed._fitting.candidates.row_sources import RowSource, training_rows
from sktabembed._fitting.candidates.starts import new_network, row_identities, start_input_scales
from sktabembed._fitting.context import FitContext, Fitted
from sktabembed._fitting.preparation import streamed_rows
from sktabembed._fitting.rows import Prepared
from sktabembed._model.architecture import Architecture
from sktabembed._model.devices import explain_memory_errors
from sktabembed._model.pack import Pack
from sktabembed._nn.network import NetworkGroup
from sktabembed._runtime import default_modes
from sktabembed._targets.objective import Objective
from sktabembed._training.batches import Batches, DeviceRows, Shuffled, Spill, Streamed
from sktabembed._training.holdout import Holdout
from sktabembed._training.losses import row_loss_of
from sktabembed._training.settings import TrainSettings
from sktabembed._training.trainer import Trainer

# A target is modelled on a logarithm from this skewness. Predictions may then go MARGIN standard
# deviations below the lowest target, and up to HEADROOM times its range, so that none explodes.
MIN_SKEW, MARGIN, HEADROOM = 0.5, 0.1, 1.25


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a pack is trained, with the meanings of the estimators' parameters."""

    objective: Objective
    scoring: Any
    n_epochs: int
    """The length that the schedule starts with."""
    max_epochs: int
    """The length that it may grow to."""
    min_gain: float | None
    """The fall in the validation loss for which it doubles, if not the usual one."""
    batch_size: int
    learning_rate: float
    weight_decay: float
    beta_2: float
    schedule: str
    ema_decay: float | None
    patience: int | str | None
    cross_fits_epochs: bool
    """Whether the blend and the finishing steps, too, go by ``Fitted.cross_fitted``."""


@dataclass(frozen=True)
class Networks:
    name: str
    architecture: Architecture
    preferred: Mapping[str, Any] = field(default_factory=dict)
    """Fields of ``Training`` that it has in place of the usual ones, unless the user sets them."""
    features: str = "screened"
    rows: RowSource = "all"
    n_neighbors: int = 0
    starts_from_lasso: bool = False
    """Whether the input scales start from a lasso's coefficients, in place of trees."""
    takes_logarithm: bool = False
    """Whether it models the logarithm of a skewed target, so that effects multiply."""
    is_scaled: bool = False
    """Whether its batch and epochs are those of the fit's effort, or else its backbone's usual."""
    planned: Training | None = None

    @property
    def training(self) -> Training:
        assert self.planned is not None, "make_plan sets it"
        return self.planned

    @property
    def n_members(self) -> int:
        return self.architecture.n_members

    def with_members(self, count: int) -> "Networks":
        """Return this pack with ``count`` members, which take its present settings in turn."""
        members = list(islice(cycle(self.architecture.members), count))
        return replace(self, architecture=replace(self.architecture, members=members))

    def fit(self, rows: Prepared, context: FitContext) -> Fitted:
        # Copies of the splits, since training reorders them.
        splits = [
            replace(s, train=s.train.copy()) for s in islice(cycle(rows.splits), self.n_members)
        ]
        (fitted,), _ = fit_packs([self], replace(rows, splits=splits), context)
        return fitted


def fit_packs(
    packs: Sequence[Networks], rows: Prepared, context: FitContext
) -> tuple[list[Fitted], dict[str, Any]]:
    """Train packs that share their ``training`` in one loop, each member on one of the splits.

    Also return the fitted attributes that tell how training went.
    """
    training, seeds, transform = packs[0].training, context.seeds, rows.target_transform
    sources = [pack.rows for pack in packs for _ in range(pack.n_members)]
    shown, members = training_rows(sources, rows, seeds.network)
    with training_context():
        architectures, group = _new_networks(packs, rows, context)
        identities = row_identities(rows) if group.networks[0].retrieves else None
        on_device = DeviceRows(
            shown.encoded, shown.target, shown.weights, context.device, identities, shown.views
        ).for_members([split.view for split in rows.splits])
        huber_delta = training.objective.huber_delta(rows.target[: rows.n_trained])
        row_loss = row_loss_of(training.objective, transform, huber_delta, context.device)

        def holdout_of(splits: list[Split], scoring: Any, slices: list[slice]) -> Holdout | None:
            if not splits[0].held.size:
                return None
            held = [split.held for split in splits]
            return Holdout(
                on_device.for_members([split.view for split in splits]),
                held,
                transform,
                row_loss,
                rows.scoring(scoring, held),
                rows.task.calibrates,
                [split.held_factors for split in splits],
                rows.clusters,
                slices,
            )

        holdout = holdout_of(rows.splits, training.scoring, group.slices)
        settings = replace(
            train_settings(training, architectures[0], context),
            keeps_best_epoch=rows.raw.holdout is not None,
        )
        n_rows = max(len(split.train) for split in rows.splits)
        in_memory = Shuffled(on_device, members, training.batch_size, seeds.batches, n_rows)
        with _with_streamed_rows(in_memory, rows, seeds.sample) as batches:
            trainer = Trainer(group, batches, holdout, row_loss, settings)
            if context.checkpoint is not None:
                context.checkpoint.attach(trainer, architectures)
            report = trainer.run() | {"d_embedding_": architectures[0].d}

        fitted, crossed = [], trainer.keeper.cross_fitted
        for candidate, architecture, network, part in zip(
            packs, architectures, trainer.keeper.kept.networks, group.slices, strict=True
        ):
            pack, splits = (
                Pack(rows.encoder, transform, architecture, network.freeze()),
                rows.splits[part],
            )
            kept, cross_fitted = calibrate(
                pack,
                replace(rows, splits=splits),
                training.objective.loss,
                candidate.n_neighbors,
                holdout_of(splits, None, [slice(None)]),
                None if crossed is None else crossed[part],
                seeds.batches,
            )
            out_of_fold = cross_fitted if training.cross_fits_epochs else kept
            fitted.append(Fitted(pack, out_of_fold, splits, cross_fitted))
    return fitted, report


@contextmanager
def training_context() -> Iterator[None]:
    """Turn gradients on, whatever the caller's mode, and explain a lack of memory."""
    with torch.inference_mode(False), torch.enable_grad(), default_modes(), explain_memory_errors():
        yield


def train_settings(
    training: Training, architecture: Architecture, context: FitContext
) -> TrainSettings:
    return TrainSettings(
        n_epochs=training.n_epochs,
        max_epochs=training.max_epochs,
        min_gain=training.min_gain,
        learning_rate=training.learning_rate,
        embedding_rate=getattr(architecture.embedding, "learning_rate_factor", 1.0),
        weight_decay=training.weight_decay,
        beta_2=training.beta_2,
        max_gradient_norm=architecture.defaults.max_gradient_norm,
        schedule=training.schedule,
        warm_up_steps=architecture.defaults.warm_up_steps,
        ema_decay=training.ema_decay,
        patience=training.patience,
        deadline=context.deadline,
        verbose=bool(context.verbose),
        callbacks=list(context.callbacks),
        runs_users_code=bool(architecture.custom or callable(training.objective.loss)),
        needs_bfloat16=context.precision == "bfloat16",
        seed=context.seeds.network,
        write_checkpoint=None if context.checkpoint is None else context.checkpoint.write,
    )


def _new_networks(
    packs: Sequence[Networks], rows: Prepared, context: FitContext
) -> tuple[list[Architecture], NetworkGroup]:
    architectures, networks = [], []
    ends = accumulate(pack.n_members for pack in packs)
    for number, (pack, end) in enumerate(zip(packs, ends, strict=True)):
        architecture, splits = pack.architecture, rows.splits[end - pack.n_members : end]
        if pack.takes_logarithm and pack.training.objective.loss == "squared_error":
            architecture = replace(architecture, curve=_curve(rows.target[: rows.n_trained]))
        architecture, network = new_network(
            architecture, replace(rows, splits=splits), context, number
        )
        architectures.append(architecture)
        networks.append(network)
    group, lassos = NetworkGroup(networks), (pack.starts_from_lasso for pack in packs)
    start_input_scales(list(zip(architectures, lassos, strict=True)), group, rows, context)
    return architectures, group


def _curve(target: np.ndarray) -> list[float]:
    """Return an ``Architecture.curve`` for a standardised target, or none if it is not skewed."""
    if target.shape[1] > 1 or np.mean(target.astype(np.float64) ** 3) < MIN_SKEW:
        return []
    depth = MARGIN + max(-float(target.min()), 0)
    return [depth, curve_ceiling(depth, target)]


def curve_ceiling(depth: float, target: np.ndarray) -> float:
    return float(np.log(HEADROOM * (1 + max(target.max(), 0) / depth)))


@contextmanager
def _with_streamed_rows(
    in_memory: Shuffled, rows: Prepared, rng: np.random.Generator
) -> Iterator[Batches]:
    """Add the batches of the rows that are not in memory, from a temporary file."""
    if not rows.raw.n_streamed:
        yield in_memory
        return
    with closing(Spill(rng)) as spill:
        for data, folds in streamed_rows(rows.raw.stream):
            with named_in_errors(data.origin):
                spill.add(*rows.encode(data, folds))
        spill.flush()
        yield Streamed(in_memory, spill)
