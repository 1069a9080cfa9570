"""One call of ``partial_fit``: one pass over one chunk of rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from sktabembed._columns.changes import warn_of_changes
from sktabembed._columns.profiles import MIN_ROWS
from sktabembed._columns.roles import IgnoredColumn, read_signs
from sktabembed._data.data import Data, check_target_names, with_class_weights
from sktabembed._data.reading import FitData
from sktabembed._data.timeline import find_timeline
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.growth import (
    PendingLevels,
    Reading,
    count_novel_rows,
    grow_encoder,
    is_undecided,
)
from sktabembed._fitting.candidates.networks import (
    Networks,
    curve_ceiling,
    train_settings,
    training_context,
)
from sktabembed._fitting.candidates.starts import new_network
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.finishing.reports import weights_report
from sktabembed._fitting.finishing.threshold import kept_threshold
from sktabembed._fitting.fit import FitResult, start
from sktabembed._fitting.plan.plan import Plan, make_plan
from sktabembed._fitting.plan.spec import Spec, resolve_auto
from sktabembed._fitting.preparation import prepare, with_roles
from sktabembed._fitting.shifts.later import moved_on
from sktabembed._model.growth import MAX_GROWN_ONE_HOT, grow_pack
from sktabembed._model.model import Model
from sktabembed._model.pack import Pack
from sktabembed._nn.members import load_weights, weights_of
from sktabembed._nn.network import NetworkGroup
from sktabembed._storage.models import network_parameters, rebuilt
from sktabembed._targets.transforms import TargetTransform, ValueTransform
from sktabembed._training.batches import DeviceRows, Shuffled
from sktabembed._training.losses import row_loss_of
from sktabembed._training.observers import progress_bar
from sktabembed._training.schedule import FLAT_STEPS, FULL_DECAY_STEPS
from sktabembed._training.trainer import Trainer
from sktabembed._warnings import warn
from sktabembed.backbones import TabR

# The schedule starts afresh if this share of a chunk's rows need new inputs.
RESTART_SHARE = 1 / 3
# A smaller chunk counts as this many rows, or a few rows could undo what was learnt.
MIN_RESTART_ROWS = 256
TENSORS = ("weights", "moments")
# The fields of a model that further training does not outdate.
KEPT = ("target_names", "n_fitted_rows", "plan", "effort", "time_column", "solo_scores")
# A target has moved if this share of a chunk is this many standard deviations from its centre.
FAR_SHARE, FAR_TARGET = 0.2, 20
# A pack stops modelling the target's logarithm once that leaves this much squared error, on
# targets below its floor, in about the last MIN_RESTART_ROWS rows.
MAX_UNREACHED = 0.01
# The other packs then take over, and each gains this weight, in case they had none.
SPARE_WEIGHT = 1e-3


def fit_chunk(
    spec: Spec,
    data: Data,
    classes: Any,
    *,
    old: Model | None,
    history: list[dict[str, float]],
    progress: dict[str, Any],
) -> FitResult:
    """Train a new model on one chunk, or a copy of the ``old`` one."""
    if isinstance(spec.architecture.backbone, TabR):
        raise ValueError(
            "TabR stores its training rows at fit, so it has no partial_fit. Call fit, which also "
            "streams a table that is too large for memory, or choose another backbone."
        )
    task, context = spec.task, start(replace(spec, time_limit=None))
    seeds = context.seeds
    known = old.target_transform if old else None
    data = replace(data, whole=task.check_chunk(data.y, classes, known))
    for name, unused in (("n_neighbors", 0), ("checkpoint_dir", None)):
        if getattr(spec, name):
            raise ValueError(f"{name} serves only fit. For partial_fit, set it to {unused}.")
    if known is not None and known.has_offset != (data.offset is not None):
        raise ValueError("Pass offset to every call of fit and partial_fit, or to none of them.")
    data = with_class_weights(data, task)
    usable = np.flatnonzero(data.weights)
    scale = progress.get("weight_unit", data.weight_scale * data.weights[usable].mean())
    # Otherwise every call would draw the same order and the same dropout.
    rng = np.random.default_rng([seeds.network, len(history)])
    seeds.network = int(rng.integers(2**31))
    spec = replace(spec, cv=None, max_epochs=1)
    table = data.table.take(usable)
    pending = PendingLevels(progress.get("pending", {}), table, data.y[usable])
    with training_context(), progress_bar(spec.verbose, None):
        if old:
            _check_unchanged(spec, old, data)
            model, progress = _continued(spec, old, pending, progress, context)
            packs = [
                Networks(name, one.architecture)
                for name, one in zip(model.predictors, model.packs, strict=True)
            ]
            plan = make_plan(replace(spec, candidates=packs), FitData(data), context)
        else:
            model, plan = _started(spec, data, context)
            _grown_encoder(spec, model, pending)  # Only to count the rare levels.
        group = NetworkGroup(pack.network for pack in model.packs)
        training, architecture = plan.packs[0].training, model.packs[0].architecture
        target = model.target_transform.encode(data.y[usable])
        if isinstance(transform := model.target_transform, ValueTransform) and transform.signs:
            signs = data.target_signs(transform.link)
            transform.signs = [a * (a == b) for a, b in zip(transform.signs, signs, strict=True)]
        if (huber_delta := progress.get("huber_delta")) is None:
            huber_delta = task.objective.huber_delta(target)
        encoded = model.encoder.transform(table)
        weights = data.weights[usable] * (data.weight_scale / scale)
        rows = DeviceRows(encoded, target, weights, context.device)
        members = [np.arange(len(usable)) for _ in range(group.n_members)]
        settings = replace(
            train_settings(training, architecture, context),
            schedule="constant" if spec.schedule == "constant" else "endless",
            earlier_steps=progress["n_steps"] if "weights" in progress else 0,
        )
        row_loss = row_loss_of(task.objective, model.target_transform, huber_delta, context.device)
        batches = Shuffled(rows, members, training.batch_size, rng)
        trainer = Trainer(group, batches, None, row_loss, settings)
        trainer.load_optimizer_state(progress)
        report = trainer.run() | weights_report(model)
    history = [*history, report["history_"][0] | {"epoch": len(history) + 1}]
    report |= {"history_": history, "n_iter_": len(history), "d_embedding_": architecture.d}
    report["best_epochs_"][:] = len(history)
    for pack, network in zip(model.packs, trainer.keeper.kept.networks, strict=True):
        pack.network = network
    progress = {"unreached": progress.get("unreached", 0.0)} | trainer.optimizer_state()
    progress |= {"weight_unit": float(scale), "huber_delta": huber_delta}
    progress["pending"] = pending.keys
    model = rebuilt(model, context.device)
    model = moved_on(old, model, data.take(usable)) if old else model
    model.threshold = kept_threshold(spec.decision_threshold, old, model.target_transform)
    report |= {"oof_prediction_": None, "oof_score_": np.nan}  # Nothing is held out.
    return FitResult(model, data.table, report | {"_progress": progress})


def _started(spec: Spec, data: Data, context: FitContext) -> tuple[Model, Plan]:
    # No target statistics: they would leak the target when the same rows are seen again.
    steps = [kind for kind in spec.features.feature_steps if kind != "level_statistics"]
    features = replace(spec.features, feature_steps=steps, uses_target=False, expects_shifts=False)
    raw = with_roles(FitData(data), features, None, finds_copies=True)
    # As in a later chunk, a few scattered values do not yet decide what kind of column it is.
    sparse = [j for j, role in enumerate(raw.roles) if is_undecided(role, data.table.columns[j])]
    for j in sparse:
        raw.roles[j] = IgnoredColumn(raw.roles[j].name)
    plan = make_plan(replace(spec, features=features, automatic=None), raw, context)
    rows, architecture = prepare(plan, raw, context), plan.packs[0].architecture
    rows.encoder.constants |= {j: np.empty(0, object) for j in sparse}
    transform = rows.target_transform
    if isinstance(transform, ValueTransform) and not transform.scale.all():
        raise ValueError(
            "The first call of partial_fit fixes the scale of y, and y is constant here. "
            "Start with a larger chunk, drawn at random from all the rows."
        )
    is_wide = any(len(shares) > MAX_GROWN_ONE_HOT for shares in rows.encoder.frequencies)
    if is_wide and architecture.category_encoding == "auto":
        architecture = replace(architecture, category_encoding="lookup")
    pack = Pack(rows.encoder, transform, *new_network(architecture, rows, context))
    model = Model(rows.encoder, transform, {"networks": pack}, np.ones(1), data.target_names)
    timeline = find_timeline(data, raw.roles, features.time_feature, None)
    model.effort, model.time_column = spec.effort, timeline.column if timeline else None
    return model, plan


def _continued(
    spec: Spec, old: Model, pending: PendingLevels, progress: dict[str, Any], context: FitContext
) -> tuple[Model, dict[str, Any]]:
    """Return a trainable copy of the model that has grown to suit the chunk, and its progress."""
    table, transform = pending.table, old.target_transform
    if isinstance(transform, ValueTransform):
        transform = replace(transform, quantiles=list(spec.task.objective.quantiles))
    encoder, scale = _grown_encoder(spec, old, pending), _wider_scale(transform, pending.y)
    n_novel = count_novel_rows(old.encoder, encoder, table) if scale is None else len(table)
    # After fit, the peak rate would undo much of what was learnt, so start later in the schedule:
    # the more so, the more rows fit had compared with this chunk.
    share = min(1, (old.n_fitted_rows or len(table)) / len(table))
    n_steps = progress.get("n_steps", round(share * FULL_DECAY_STEPS))
    progress = progress | {"n_steps": _rewound(n_steps, n_novel, len(table))}
    packs, weights = {}, old.weights
    tensors: dict[str, Any] = {part: {} for part in TENSORS if part in progress}
    target, before = transform.encode(pending.y), progress.get("unreached", 0.0)
    is_lost = np.zeros(len(weights), dtype=bool)
    for number, (name, known) in enumerate(zip(old.predictors, old.packs, strict=True)):
        if curve := known.architecture.curve:
            depth, ceiling = curve
            # One wild target counts as one standard deviation at most.
            missed = np.sum((-depth - target).clip(0, 1) ** 2) + MIN_RESTART_ROWS * before
            progress["unreached"] = float(missed / (len(target) + MIN_RESTART_ROWS))
            curve = [depth, max(ceiling, curve_ceiling(depth, target))]
            is_usual = spec.task.objective.loss == "squared_error" and scale is None
            if not (is_usual and progress["unreached"] <= MAX_UNREACHED):
                # Its weights suit only the curve, so the other packs, if any, take over.
                curve, is_lost[number] = [], True
            known = replace(known, architecture=replace(known.architecture, curve=curve))
        prefix = f"packs.{number}."
        state = {part: _named_within(prefix, progress[part]) for part in tensors}
        packs[name], state = grow_pack(known, encoder, state, context.seeds.network)
        packs[name].network.to(context.device).autocasts = context.allows_bfloat16
        for part in tensors:
            tensors[part] |= {prefix + key: tensor for key, tensor in state[part].items()}
    if is_lost.any():
        weights = np.where(is_lost, SPARE_WEIGHT**2, weights + SPARE_WEIGHT)
    # The intervals, the importances and the mean prediction described the old networks.
    kept = {name: getattr(old, name) for name in KEPT}
    model = Model(encoder, transform, dict(packs), weights / weights.sum(), **kept)
    progress |= tensors
    if scale is not None:
        _rescale_target(model, progress, scale)
    return model, progress


def _named_within(prefix: str, tensors: dict[str, Any]) -> dict[str, Any]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}


def _grown_encoder(spec: Spec, model: Model, pending: PendingLevels) -> TableEncoder:
    reading = Reading._make(getattr(spec.features, name) for name in Reading._fields)
    # A user's module cannot grow, and a wider range is not worth an error.
    widens = not model.packs[0].architecture.custom
    return grow_encoder(model.encoder, pending, reading, widens=widens)


def _rewound(n_steps: int, n_novel: int, n_rows: int) -> int:
    """Go back in the schedule, whose late rate is too low for new inputs that many rows need."""
    if not n_novel or n_steps <= FLAT_STEPS:
        return n_steps
    share = n_novel / max(n_rows, MIN_RESTART_ROWS)
    return min(n_steps, round(FLAT_STEPS * max(0, (RESTART_SHARE / share) ** 2 - 1)))


def _check_unchanged(spec: Spec, old: Model, data: Data) -> None:
    """Refuse other parameters or targets, and warn of other values, such as in another unit."""
    before = [network_parameters(pack.architecture) for pack in old.packs]
    now, automatic = network_parameters(spec.architecture), spec.automatic or ()
    # "auto" stands for whatever the fitted network has.
    fixed = [name for name, value in now.items() if value != "'auto'" and name not in automatic]
    changed = [name for name in fixed if any(one.get(name) != now[name] for one in before)]
    count = sum(pack.architecture.n_members for pack in old.packs)
    if resolve_auto(spec.n_members, count) != count:
        changed.append("n_members")
    signs = read_signs(spec.features.monotonic_cst, data.table)
    if signs != (old.encoder.signs or [0] * len(signs)):
        changed.append("monotonic_cst")
    if isinstance(transform := old.target_transform, ValueTransform):
        loss, fixed = spec.task.objective, ["link", "n_quantiles", "log1p"]
        is_same = all(getattr(loss, name) == getattr(transform, name) for name in fixed)
        if not is_same or (transform.asinh_targets and not loss.is_robust):
            changed.append("loss")
    if changed:
        raise ValueError(
            f"partial_fit goes on with the fitted network, and {changed[0]} has been changed "
            "since. Change it back, or start afresh with fit or sklearn.base.clone."
        )
    check_target_names(data.target_names, old.target_names)
    # New levels are ordinary, so categories are left out.
    columns = [IgnoredColumn(c.name) if c.role == "category" else c for c in old.encoder.columns]
    warn_of_changes(columns, data.table, time_column=old.time_column)


def _wider_scale(transform: TargetTransform, y: np.ndarray) -> np.ndarray | None:
    """Return each target's scale for the chunk ``y``, or ``None`` if all can stay."""
    if not isinstance(transform, ValueTransform) or len(y) < MIN_ROWS:
        return None
    values = transform.logged(y).reshape(len(y), -1)
    reach = np.quantile(np.abs(values - transform.center), 1 - FAR_SHARE, axis=0)
    is_far = reach > FAR_TARGET * transform.scale
    if is_far.any():
        warn(
            "Much of y lies far from the values that the model started with. It is learnt as it "
            "is, so if its unit has changed, convert it back and start afresh."
        )
    # Behind a logarithm or an asinh, a far target is still within reach.
    is_far &= transform.link != "log"
    is_far[transform.asinh_targets] = False
    return np.where(is_far, reach, transform.scale) if is_far.any() else None


def _rescale_target(model: Model, progress: dict[str, Any], scale: np.ndarray) -> None:
    """Give the model this target scale, and shrink its heads and its ``progress`` to match."""
    transform, group = model.target_transform, NetworkGroup(pack.network for pack in model.packs)
    assert isinstance(transform, ValueTransform)
    model.target_transform = replace(transform, scale=scale)
    factors = np.divide(transform.scale, scale, out=np.ones_like(scale), where=scale > 0)
    factors, weights = factors.astype(np.float32), weights_of(group)
    for name in (name for name in weights if name.split(".")[2:4] == ["backbone", "head"]):
        for tensors in filter(None, (weights, progress.get("weights"))):
            tensors[name] = tensors[name] * factors.repeat(transform.n_quantiles)
    load_weights(group, weights)
    if progress.get("huber_delta") is not None:
        progress["huber_delta"] = progress["huber_delta"] * factors
