"""Turn a model, its predictors and their architectures into plain data, and back."""

from dataclasses import fields, replace
from typing import Any

import numpy as np
import torch

from sktabembed._features.encoder import TableEncoder
from sktabembed._members import MemberSettings
from sktabembed._model.architecture import TABLES, Architecture, is_built_in
from sktabembed._model.foreign import ForeignModels, OriginalColumns
from sktabembed._model.model import Fallback, Model, Predictor
from sktabembed._model.pack import Neighbors, Pack
from sktabembed._model.trees import Trees
from sktabembed._nn.members import load_weights, weights_of
from sktabembed._nn.tabr import Context, PackedTabR
from sktabembed._runtime import default_modes
from sktabembed._storage.records import (
    State,
    read_encoder,
    read_fields,
    read_record,
    write_encoder,
    write_fields,
)
from sktabembed._targets.transforms import TargetTransform

CONTEXT = ("targets", "row_weights", "allowed")


def write_model(model: Model) -> State:
    """Return the model's state. Encoders are stored once, and predictors refer to them by index."""
    encoders, predictors = {id(model.encoder): model.encoder}, {}
    for name, predictor in model.predictors.items():
        encoder = model.encoder if isinstance(predictor, ForeignModels) else predictor.encoder
        encoders[id(encoder)] = encoder
        index = list(encoders).index(id(encoder))
        predictors[name] = write_predictor(predictor) | {"encoder": index}
    fallback = model.fallback
    return write_fields(model, "encoder") | {
        "encoders": list(map(write_encoder, encoders.values())),
        "predictors": predictors,
        "fallback": fallback and write_model(fallback.model) | {"column": fallback.column},
    }


def read_model(state: State, device: torch.device) -> Model:
    encoders = list(map(read_encoder, state["encoders"]))
    transform, fallback = read_record(state["target_transform"]), state.get("fallback")
    return read_fields(
        Model,
        state,
        encoder=encoders[0],
        target_transform=transform,
        predictors={
            name: read_predictor(stored, encoders[stored["encoder"]], transform, device)
            for name, stored in state["predictors"].items()
        },
        leaderboard=state.get("leaderboard", []),  # Its rows could be mistaken for records.
        fallback=fallback and Fallback(fallback["column"], read_model(fallback, device)),
    )


def rebuilt(model: Model, device: torch.device) -> Model:
    """Store the model and read it back, so that it predicts the same before and after pickling."""
    return read_model(write_model(model), device)


def write_predictor(predictor: Predictor) -> State:
    """Return a predictor's state, without the shared encoder and target transform."""
    if isinstance(predictor, Trees):
        return {"kind": "trees"} | write_fields(predictor, "encoder")
    if isinstance(predictor, ForeignModels):
        columns = write_fields(predictor.encoder)
        return {"kind": "foreign", "estimators": predictor.estimators} | columns
    return write_fields(predictor, "encoder", "target_transform", "network") | {
        "kind": "networks",
        "architecture": write_architecture(predictor.architecture),
        "weights": weights_of(predictor.network),
        "neighbors": predictor.neighbors and write_fields(predictor.neighbors),
        "context": _write_context(predictor.network.backbone),
    }


def read_predictor(
    state: State, encoder: TableEncoder, transform: TargetTransform, device: torch.device
) -> Predictor:
    if state["kind"] == "trees":
        return read_fields(Trees, state, encoder=encoder)
    if state["kind"] == "foreign":
        return ForeignModels(read_fields(OriginalColumns, state), transform, state["estimators"])
    architecture = read_architecture(state["architecture"])
    with torch.inference_mode(False), default_modes():
        network = architecture.build(encoder, transform.n_outputs, seed=0).float()
        load_weights(network, state["weights"])
        if isinstance(network.backbone, PackedTabR):
            network.backbone.context = Context(**state["context"])
        network.to(device).freeze()
    neighbors = state["neighbors"] and read_fields(Neighbors, state["neighbors"])
    weights, temperature = state["member_weights"], state.get("temperature", 1.0)
    return Pack(encoder, transform, architecture, network, weights, temperature, neighbors)


def _write_context(backbone: Any) -> State | None:
    """Return the rows that a TabR stores."""
    if not isinstance(backbone, PackedTabR):
        return None
    context = backbone.context
    arrays = {key: getattr(context, key).cpu().numpy().copy() for key in CONTEXT}
    return arrays | {"rows": [part.cpu().numpy().copy() for part in context.rows]}


def write_architecture(architecture: Architecture) -> State:
    parts = {part: _write_description(part, getattr(architecture, part)) for part in TABLES}
    members = [member._asdict() for member in architecture.members]
    return write_fields(architecture) | parts | {"members": members}


def read_architecture(state: State, base: Architecture | None = None) -> Architecture:
    """Rebuild an architecture from its ``state``, taking anything missing from ``base``."""
    base = base or Architecture(None, None)
    stored = {field.name: state[field.name] for field in fields(base) if field.name in state}
    for part in TABLES.keys() & state:
        kind = TABLES[part].get(state[part].get("kind"))
        stored[part] = kind(**state[part]["parameters"]) if kind else state[part]["own"]
    stored["members"] = [MemberSettings(**member) for member in state["members"]]
    return replace(base, **stored)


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
    # The plan holds the groups that `sharing` produced, so that parameter need not be stored.
    names = [field.name for field in fields(kind) if field.name != "sharing"]
    values = {n: getattr(description, n) for n in names}
    values |= {n: v.tolist() for n, v in values.items() if isinstance(v, np.generic | np.ndarray)}
    return {"kind": name, "parameters": values}
