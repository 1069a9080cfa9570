"""One call of ``partial_fit``: one pass over one chunk of rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from sktabembed._clock import Deadline
from sktabembed._columns.changes import warn_of_changes
from sktabembed._columns.roles import IgnoredColumn, read_signs
from sktabembed._columns.table import Table
from sktabembed._data.data import Data, check_target_names, with_class_weights
from sktabembed._data.reading import FitData
from sktabembed._data.splits import Split
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.growth import PendingLevels, Reading, count_novel_rows, grow_encoder
from sktabembed._fitting.config import FitConfig, resolve_auto
from sktabembed._fitting.curves import reaches
from sktabembed._fitting.finishing.finish import FitResult
from sktabembed._fitting.mix import with_members
from sktabembed._fitting.opening import with_roles
from sktabembed._fitting.pack import (
    new_networks,
    report_of,
    train_settings,
    training_context,
    weights_report,
    with_rates,
)
from sktabembed._fitting.preparation import prepare
from sktabembed._fitting.seeds import Seeds, draw_entropy
from sktabembed._fitting.target_scale import rescale_target, wider_scale
from sktabembed._model.growth import MAX_GROWN_ONE_HOT, grow_pack
from sktabembed._model.model import Model
from sktabembed._model.pack import Pack
from sktabembed._nn.group import NetworkGroup
from sktabembed._storage.models import network_parameters, rebuilt
from sktabembed._targets.objective import Objective
from sktabembed._targets.transforms import ValueTransform
from sktabembed._training.batches import DeviceRows, Shuffled
from sktabembed._training.losses import row_loss_of
from sktabembed._training.schedule import FLAT_STEPS, FULL_DECAY_STEPS
from sktabembed._training.trainer import Trainer
from sktabembed.backbones import TabR

# The schedule starts afresh if this share of a chunk's rows need new inputs.
RESTART_SHARE = 1 / 3
# A smaller chunk counts as this many rows, or a few rows could undo what was learnt.
MIN_RESTART_ROWS = 256
TENSORS = ("weights", "moments")


def fit_chunk(
    config: FitConfig,
    data: Data,
    classes: Any,
    *,
    old: Model | None,
    history: list[dict[str, float]],
    progress: dict[str, Any],
) -> FitResult:
    """Train a new model on one chunk, or a copy of the ``old`` one."""
    if isinstance(config.architecture.backbone, TabR):
        raise ValueError(
            "TabR stores its training rows at fit, so it has no partial_fit. Call fit, which also "
            "streams a table that is too large for memory, or choose another backbone."
        )
    task, seeds = config.task, Seeds(draw_entropy(config.random_state))
    known = old.target_transform if old else None
    data = replace(data, whole=task.check_chunk(data.y, classes, known))
    for name, unused in (("n_neighbors", 0), ("checkpoint_dir", None)):
        if getattr(config, name):
            raise ValueError(f"{name} serves only fit. For partial_fit, set it to {unused}.")
    if known is not None and known.has_offset != (data.offset is not None):
        raise ValueError("Pass offset to every call of fit and partial_fit, or to none of them.")
    data = with_class_weights(data, task)
    usable = np.flatnonzero(data.weights)
    unit = progress.get("weight_unit", data.weight_scale * data.weights[usable].mean())
    # Otherwise every call would draw the same order and the same dropout.
    rng = np.random.default_rng([seeds.network, len(history)])
    seeds.network = int(rng.integers(2**31))
    config = with_rates(config, len(usable))
    table = data.table.take(usable)
    pending = PendingLevels(progress.get("pending", {}), table, data.y[usable])
    with training_context():
        if old:
            _check_unchanged(config, old, table)
            check_target_names(data.target_names, old.target_names)
            _warn_of_changed_values(old.encoder, data.table, old.time_column)
            model, progress = _continued(config, old, pending, progress, seeds)
        else:
            model = _started(config, data, usable, seeds)
            _grown_encoder(config, model, pending)  # Only to count the rare levels.
        group = NetworkGroup(pack.network for pack in model.packs)
        config = replace(config, packs=[pack.architecture for pack in model.packs])
        target = model.target_transform.encode(data.y[usable])
        if isinstance(transform := model.target_transform, ValueTransform) and transform.signs:
            signs = data.target_signs(transform.link)
            transform.signs = [a * (a == b) for a, b in zip(transform.signs, signs, strict=True)]
        if (huber_delta := progress.get("huber_delta")) is None:
            huber_delta = task.objective.huber_delta(target)
        encoded = model.encoder.transform(table)
        weights = data.weights[usable] * (data.weight_scale / unit)
        rows = DeviceRows(encoded, target, weights, config.device)
        members = [np.arange(len(usable)) for _ in range(group.n_members)]
        settings = replace(
            train_settings(config, seeds.network),
            schedule="constant" if config.schedule == "constant" else "endless",
            deadline=Deadline(),
            earlier_steps=progress["n_steps"] if "weights" in progress else 0,
        )
        row_loss = row_loss_of(task.objective, model.target_transform, huber_delta, config.device)
        batches = Shuffled(rows, members, int(config.batch_size), rng)
        trainer = Trainer(group, batches, None, row_loss, settings)
        if "weights" in progress:
            trainer.load_optimizer_state(progress)
        elif old:
            trainer.start_at_step(progress["n_steps"])
        trained = trainer.run()
    history = [*history, trained.history[0] | {"epoch": len(history) + 1}]
    trained = replace(trained, history=history, kept_epochs=[len(history)] * len(members))
    for pack, network in zip(model.packs, trained.network.networks, strict=True):
        pack.network = network
    progress = trainer.optimizer_state() | {"weight_unit": float(unit), "huber_delta": huber_delta}
    progress["pending"] = pending.keys
    report = report_of(config, trained) | weights_report(model)
    return FitResult(rebuilt(model, config.device), data.table, report=report, progress=progress)


def _started(config: FitConfig, data: Data, usable: np.ndarray, seeds: Seeds) -> Model:
    n_members = resolve_auto(config.n_members, config.architecture.defaults.n_members)
    splits = [Split(usable, usable[:0])] * n_members
    # No target statistics: they would leak the target when the same rows are seen again.
    steps = [kind for kind in config.feature_steps if kind != "level_statistics"]
    config = replace(config, feature_steps=steps)
    rows = prepare(
        config, with_roles(config, FitData(data)), splits, seeds.splits, use_target=False
    )
    transform = rows.target_transform
    if isinstance(transform, ValueTransform) and not transform.scale.all():
        raise ValueError(
            "The first call of partial_fit fixes the scale of y, and y is constant here. "
            "Start with a larger chunk, drawn at random from all the rows."
        )
    is_wide = any(len(shares) > MAX_GROWN_ONE_HOT for shares in rows.encoder.frequencies)
    if is_wide and config.architecture.category_encoding == "auto":
        architecture = replace(config.architecture, category_encoding="lookup")
        config = replace(config, architecture=architecture)
    config, group = new_networks(with_members(config, n_members), rows, seeds.network)
    pack = Pack(rows.encoder, transform, config.packs[0], group.networks[0])
    return Model(rows.encoder, transform, {"networks": pack}, np.ones(1), data.target_names)


def _continued(
    config: FitConfig, old: Model, pending: PendingLevels, progress: dict[str, Any], seeds: Seeds
) -> tuple[Model, dict[str, Any]]:
    """Return a trainable copy of the model that has grown to suit the chunk, and its progress."""
    table, transform = pending.table, old.target_transform
    if isinstance(transform, ValueTransform):
        transform = replace(transform, quantiles=list(config.task.objective.quantiles))
    encoder, scale = _grown_encoder(config, old, pending), wider_scale(transform, pending.y)
    n_novel = count_novel_rows(old.encoder, encoder, table) if scale is None else len(table)
    # After fit, the peak rate would undo much of what was learnt, so start later in the schedule:
    # the more so, the more rows fit had compared with this chunk.
    share = min(1, (old.n_fitted_rows or len(table)) / len(table))
    n_steps = progress.get("n_steps", round(share * FULL_DECAY_STEPS))
    progress = progress | {"n_steps": _rewound(n_steps, n_novel, len(table))}
    packs, states = {}, []
    for number, (name, known) in enumerate(zip(old.predictors, old.packs, strict=True)):
        curve, is_usual = known.architecture.curve, config.task.objective.loss == "squared_error"
        if curve and not (
            is_usual and scale is None and reaches(curve, transform.encode(pending.y))
        ):
            known = replace(known, architecture=replace(known.architecture, curve=[]))
        pack, state = grow_pack(known, encoder, _state_of(progress, number), seeds.network)
        pack.target_transform = transform
        if scale is not None:
            state = rescale_target(pack, state, scale)
        pack.network.to(config.device).autocasts = config.allows_bfloat16
        packs[name] = pack
        states.append(state)
    progress = states[0] | {
        part: {
            f"packs.{i}.{k}": v for i, state in enumerate(states) for k, v in state[part].items()
        }
        for part in TENSORS
        if part in progress
    }
    # The intervals, the importances and the mean prediction described the old networks.
    model = Model(encoder, pack.target_transform, dict(packs), old.weights, old.target_names)
    return replace(model, n_fitted_rows=old.n_fitted_rows), progress


def _state_of(progress: dict[str, Any], number: int) -> dict[str, Any]:
    """Return the ``progress`` with the tensors of one pack alone, under their names there."""
    prefix = f"packs.{number}."
    return progress | {
        part: {k.removeprefix(prefix): v for k, v in progress[part].items() if k.startswith(prefix)}
        for part in TENSORS
        if part in progress
    }


def _grown_encoder(config: FitConfig, model: Model, pending: PendingLevels) -> TableEncoder:
    encoding = config.architecture.category_encoding
    reading = Reading(config.categorical_features, config.text_features, encoding, config.scaling)
    # A user's module cannot grow, and a wider range is not worth an error.
    return grow_encoder(
        model.encoder, pending, reading, widens=not model.packs[0].architecture.custom
    )


def _rewound(n_steps: int, n_novel: int, n_rows: int) -> int:
    """Go back in the schedule, whose late rate is too low for new inputs that many rows need."""
    if not n_novel or n_steps <= FLAT_STEPS:
        return n_steps
    share = n_novel / max(n_rows, MIN_RESTART_ROWS)
    return min(n_steps, round(FLAT_STEPS * max(0, (RESTART_SHARE / share) ** 2 - 1)))


def _check_unchanged(config: FitConfig, old: Model, table: Table) -> None:
    before = [network_parameters(pack.architecture) for pack in old.packs]
    now, automatic = network_parameters(config.architecture), config.automatic or ()
    # "auto" stands for whatever the fitted network has.
    given = [name for name, value in now.items() if value != "'auto'" and name not in automatic]
    changed = [name for name in given if any(own.get(name) != now[name] for own in before)]
    count = sum(pack.architecture.n_members for pack in old.packs)
    if resolve_auto(config.n_members, count) != count:
        changed.append("n_members")
    signs = read_signs(config.monotonic_cst, table)
    if signs != (old.encoder.signs or [0] * len(signs)):
        changed.append("monotonic_cst")
    transform = old.target_transform
    if isinstance(transform, ValueTransform) and not _suits(config.task.objective, transform):
        changed.append("loss")
    if changed:
        raise ValueError(
            f"partial_fit goes on with the fitted network, and {changed[0]} has been changed "
            "since. Change it back, or start afresh with fit or sklearn.base.clone."
        )


def _suits(objective: Objective, transform: ValueTransform) -> bool:
    """Whether this loss is compatible with the fitted target transform."""
    same = (objective.link, objective.n_quantiles) == (transform.link, transform.n_quantiles)
    return same and (objective.is_robust or not transform.asinh_targets)


def _warn_of_changed_values(encoder: TableEncoder, table: Table, time: int | None) -> None:
    """Report a sign of another unit, say. New levels are ordinary, so categories are left out."""
    columns = [IgnoredColumn(c.name) if c.role == "category" else c for c in encoder.columns]
    warn_of_changes(columns, table, time_column=time)
