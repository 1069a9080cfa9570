"""Every stored key of a model and its predictors. ``records`` has those of their parts."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from sktabembed._features.encoder import TableEncoder
from sktabembed._members import MemberSettings
from sktabembed._model.architecture import TABLES, Architecture
from sktabembed._model.custom import is_built_in
from sktabembed._model.foreign import ForeignModels, OriginalColumns
from sktabembed._model.model import Fallback, Model, Predictor
from sktabembed._model.neighbors import Neighbors
from sktabembed._model.pack import Pack
from sktabembed._model.trees import Trees
from sktabembed._nn.members import load_weights, weights_of
from sktabembed._nn.tabr import Context, PackedTabR
from sktabembed._runtime import default_modes
from sktabembed._storage.records import (
    State,
    attributes_of,
    items_of,
    read_encoder,
    read_record,
    write_encoder,
    write_record,
)
from sktabembed._targets.transforms import TargetTransform

MODEL = [
    "weights",
    "target_names",
    "n_fitted_rows",
    "leaderboard",
    "importances",
    "mean_prediction",
    "time_column",
    "level_variances",
    "threshold",
    "solo_scores",
]
MODEL_RECORDS = ["target_transform", "intervals", "later", "backtest"]
PACK = ["member_weights", "temperature"]
NEIGHBORS = ["rows", "targets", "row_weights", "count", "bandwidths", "weight"]
CONTEXT = ["targets", "row_weights", "allowed"]
ORIGINAL_COLUMNS = ["categories", "labels", "zones", "typical", "ranks"]


def write_model(model: Model) -> State:
    """Return the model's state. Encoders are stored once, and predictors refer to them by index."""
    encoders, predictors = {id(model.encoder): model.encoder}, {}
    for name, predictor in model.predictors.items():
        own = model.encoder if isinstance(predictor, ForeignModels) else predictor.encoder
        encoders[id(own)] = own
        predictors[name] = write_predictor(predictor) | {"encoder": list(encoders).index(id(own))}
    fallback = model.fallback
    return attributes_of(model, MODEL) | {
        "encoders": list(map(write_encoder, encoders.values())),
        "predictors": predictors,
        "fallback": fallback and write_model(fallback.model) | {"column": fallback.column},
        **{key: write_record(getattr(model, key)) for key in MODEL_RECORDS},
    }


def read_model(state: State, device: torch.device) -> Model:
    encoders = list(map(read_encoder, state["encoders"]))
    records = {key: read_record(own) for key, own in items_of(state, MODEL_RECORDS).items()}
    transform = records["target_transform"]
    predictors = {
        name: read_predictor(own, encoders[own["encoder"]], transform, device)
        for name, own in state["predictors"].items()
    }
    stored = state.get("fallback")
    fallback = Fallback(stored["column"], read_model(stored, device)) if stored else None
    return Model(
        encoders[0], predictors=predictors, fallback=fallback, **records, **items_of(state, MODEL)
    )


def rebuilt(model: Model, device: torch.device) -> Model:
    """Store the model and read it back, so that it predicts the same before and after pickling."""
    return read_model(write_model(model), device)


def write_predictor(predictor: Predictor) -> State:
    """Return a predictor's state, without the shared encoder and target transform."""
    if isinstance(predictor, Trees):
        return {"kind": "trees", "forests": list(map(write_record, predictor.forests))}
    if isinstance(predictor, ForeignModels):
        columns = attributes_of(predictor.encoder, ORIGINAL_COLUMNS)
        return {"kind": "foreign", "estimators": predictor.estimators} | columns
    return attributes_of(predictor, PACK) | {
        "kind": "networks",
        "architecture": write_architecture(predictor.architecture),
        "weights": weights_of(predictor.network),
        "neighbors": predictor.neighbors and attributes_of(predictor.neighbors, NEIGHBORS),
        "context": _write_context(predictor.network.backbone),
    }


def read_predictor(
    state: State, encoder: TableEncoder, transform: TargetTransform, device: torch.device
) -> Predictor:
    if state["kind"] == "trees":
        return Trees(encoder, list(map(read_record, state["forests"])))
    if state["kind"] == "foreign":
        columns = OriginalColumns(**items_of(state, ORIGINAL_COLUMNS))
        return ForeignModels(columns, transform, state["estimators"])
    architecture = read_architecture(state["architecture"])
    with torch.inference_mode(False), default_modes():
        network = architecture.build(encoder, transform.n_outputs, seed=0).float()
        load_weights(network, state["weights"])
        if isinstance(network.backbone, PackedTabR):
            network.backbone.context = Context(**items_of(state["context"], ["rows", *CONTEXT]))
        network.to(device).freeze()
    neighbors = state["neighbors"] and Neighbors(**items_of(state["neighbors"], NEIGHBORS))
    return Pack(
        encoder, transform, architecture, network, neighbors=neighbors, **items_of(state, PACK)
    )


def _write_context(backbone: Any) -> State | None:
    """Return the rows that a TabR stores."""
    if not isinstance(backbone, PackedTabR):
        return None
    context = backbone.context
    arrays = {key: getattr(context, key).cpu().numpy().copy() for key in CONTEXT}
    return arrays | {"rows": [part.cpu().numpy().copy() for part in context.rows]}


KEYS = [
    "category_encoding",
    "type_embedding",
    "positional_embedding",
    "d_pos",
    "n_components",
    "rate_factor",
    "decay_factor",
    "curve",
    "is_recent",
    "is_distilled",
    "input_scale_rate",
    "d",
    "plan",
    "custom",
    "is_classification",
    "n_targets",
    "n_one_hot",
]


def write_architecture(architecture: Architecture) -> State:
    parts = {part: _write_description(part, getattr(architecture, part)) for part in TABLES}
    members = [member._asdict() for member in architecture.members]
    return attributes_of(architecture, KEYS) | parts | {"members": members}


def read_architecture(state: State, base: Architecture | None = None) -> Architecture:
    """Rebuild an architecture from its ``state``, taking anything missing from ``base``."""
    parts = {part: _read_description(part, state[part]) for part in TABLES if part in state}
    members = [MemberSettings(**member) for member in state["members"]]
    base = base or Architecture(None, None)
    return replace(base, members=members, **parts, **items_of(state, KEYS))


def network_parameters(architecture: Architecture) -> dict[str, str]:
    """Return, as text and by name, the parameters that the network was built from."""
    names = ["type_embedding", "positional_embedding", "d_pos"]
    parameters = {name: getattr(architecture, name) for name in names}
    for part in TABLES:
        description = getattr(architecture, part)
        parameters[part] = type(description).__name__
        parameters |= _write_description(part, description).get("parameters", {})
    return {name: repr(value) for name, value in parameters.items()}


def _write_description(part: str, description: Any) -> State:
    if not is_built_in(description):
        return {"own": description}
    name, kind = next(item for item in TABLES[part].items() if isinstance(description, item[1]))
    # The plan holds the groups that `sharing` produced, so a grouper need not be stored.
    names = [field.name for field in fields(kind) if field.name != "sharing"]
    return {"kind": name, "parameters": {n: _plain(getattr(description, n)) for n in names}}


def _read_description(part: str, state: State) -> Any:
    return state["own"] if "own" in state else TABLES[part][state["kind"]](**state["parameters"])


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
