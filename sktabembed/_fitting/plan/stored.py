"""A plan as plain data: all of it for a checkpoint, and a summary for ``plan_``."""

from dataclasses import replace
from typing import Any

import pandas as pd

from sktabembed._fitting.candidates.networks import Networks
from sktabembed._fitting.plan.plan import Plan
from sktabembed._fitting.plan.spec import Folds, Spec
from sktabembed._model.architecture import Architecture
from sktabembed._model.model import Model
from sktabembed._model.pack import Pack
from sktabembed._parameters import as_list
from sktabembed._storage.models import read_architecture

# The other features are the user's parameters, which a resumed fit must be given again.
FEATURES = [
    "derived_features",
    "feature_steps",
    "screened_rows",
    "max_levels",
    "min_stored_rows",
    "isolates_holdouts",
    "combinations_fall_back",
    "seeks_local_clock",
    "knows_periods",
    "expects_shifts",
]
TRAINING = ["n_epochs", "max_epochs", "min_gain", "batch_size", "learning_rate", "weight_decay"]
COLUMNS = ["name", "members", "sizes", "optimizer", "epochs", "weight", "reason"]


def write_plan(plan: Plan) -> dict[str, Any]:
    """Return the plan but for the packs' architectures, which are added once they are built."""
    packs = [
        {"name": pack.name, "rows": pack.rows}
        | {"training": {key: getattr(pack.training, key) for key in TRAINING}}
        for pack in plan.packs
    ]
    features = {key: getattr(plan.features, key) for key in FEATURES}
    folds = dict(vars(plan.spec.folds))
    return {"effort": plan.spec.effort, "features": features, "folds": folds, "packs": packs}


def as_planned(spec: Spec, plan: dict[str, Any]) -> Spec:
    """Return the ``spec`` from which ``make_plan`` makes a stored ``plan`` again."""
    packs = [
        Networks(
            pack["name"],
            read_architecture(pack["architecture"], spec.architecture),
            pack["training"],
            rows=pack["rows"],
            n_neighbors=int(spec.n_neighbors),
        )
        for pack in plan["packs"]
    ]
    features = replace(spec.features, **plan["features"])
    effort, folds = plan.get("effort", "medium"), Folds(**plan["folds"])
    return replace(spec, effort=effort, features=features, folds=folds, candidates=packs)


def summary_of(plan: Plan) -> list[dict[str, Any]]:
    """Return a record for each candidate. Trees and a user's estimators have a member a fold."""
    return [
        {"name": c.name, **_shape_of(c.architecture), "epochs": c.training.n_epochs}
        | {"reason": plan.reason}
        if isinstance(c, Networks)
        else {"name": c.name, "members": len(plan.splits), "reason": plan.reason}
        for c in plan.candidates
    ]


def plan_frame(model: Model) -> pd.DataFrame:
    """Return ``plan_``. A model with no stored plan, as from ``partial_fit``, shows what it has."""
    records = model.plan or [
        {"name": name} | (_shape_of(one.architecture) if isinstance(one, Pack) else {})
        for name, one in model.predictors.items()
    ]
    weights = dict(zip(model.predictors, model.weights.tolist(), strict=True))
    weighted = [record | {"weight": weights.get(record["name"], 0.0)} for record in records]
    return pd.DataFrame(weighted, columns=COLUMNS)


def _shape_of(architecture: Architecture) -> dict[str, Any]:
    backbone = architecture.backbone
    blocks = [getattr(backbone, "d_block", architecture.d)] * getattr(backbone, "n_blocks", 1)
    sizes = [
        int(width) for width in as_list(getattr(backbone, "hidden_layer_sizes", blocks)) if width
    ]
    return {"members": architecture.n_members, "sizes": sizes, "optimizer": architecture.optimizer}
