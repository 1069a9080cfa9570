"""The plain state that pickle and ``save`` both store."""

from dataclasses import asdict, fields
from typing import Any

import numpy as np
import torch

from sktabembed._columns.encoder import TableEncoder
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._columns.roles import IgnoredColumn
from sktabembed._columns.targets import ClassCoding, ValueCoding
from sktabembed._model.architecture import TABLES, Architecture
from sktabembed._model.custom import is_built_in
from sktabembed._model.model import Model
from sktabembed._model.neighbors import Neighbors
from sktabembed._nn.weights import load_weights, weights_of
from sktabembed.preprocessing import FeatureScaler

FORMAT = 1

State = dict[str, Any]

RECORDS: dict[str, type] = {
    "number": NumberColumn,
    "duration": DurationColumn,
    "date": DateColumn,
    "category": CategoryColumn,
    "ignored": IgnoredColumn,
    "values": ValueCoding,
    "classes": ClassCoding,
}


def model_to_state(model: Model) -> State:
    encoder, architecture = _fields(model.encoder), _fields(model.architecture)
    encoder["columns"] = [_record_to_state(column) for column in encoder["columns"]]
    encoder["scalers"] = {part: dict(vars(s)) for part, s in encoder["scalers"].items()}
    for part in TABLES:
        architecture[part] = _description_to_state(part, architecture[part])
    return {
        "format": FORMAT,
        "encoder": encoder,
        "coding": _record_to_state(model.coding),
        "architecture": architecture,
        "weights": weights_of(model.network),
        "member_weights": model.member_weights,
        "temperature": model.temperature,
        "target_names": model.target_names,
        "neighbors": model.neighbors and _fields(model.neighbors),
    }


def model_from_state(state: State, device: torch.device) -> Model:
    if state["format"] > FORMAT:
        raise ValueError(
            f"This model is stored in format {state['format']}, and this version of sktabembed "
            f"reads formats up to {FORMAT}. Upgrade sktabembed."
        )
    encoder = TableEncoder(**state["encoder"])
    encoder.columns = [_record_from_state(column) for column in state["encoder"]["columns"]]
    encoder.scalers = {part: _scaler(s) for part, s in state["encoder"]["scalers"].items()}
    coding = _record_from_state(state["coding"])
    stored = state["architecture"]
    parts = {part: _description_from_state(part, stored[part]) for part in TABLES}
    architecture = Architecture(**stored | parts)
    with torch.inference_mode(False):
        network = architecture.build(encoder, coding.n_outputs, seed=0).float()
        load_weights(network, state["weights"])
        network.to(device).freeze()
    neighbors = state["neighbors"] and Neighbors(**state["neighbors"])
    combining = state["member_weights"], state["temperature"]
    return Model(
        encoder, coding, architecture, network, *combining, neighbors, state["target_names"]
    )


def network_parameters(architecture: Architecture) -> dict[str, str]:
    """Return, as text and by name, the parameters that the network was built from."""
    parameters = {
        name: getattr(architecture, name) for name in ("type_embedding", "positional_embedding")
    }
    for part in TABLES:
        description = getattr(architecture, part)
        parameters[part] = type(description).__name__
        parameters |= _description_to_state(part, description).get("parameters", {})
    return {name: repr(value) for name, value in parameters.items()}


def _fields(record: Any) -> State:
    return {field.name: getattr(record, field.name) for field in fields(record)}


def _record_to_state(record: Any) -> State:
    return {"kind": next(k for k, kind in RECORDS.items() if type(record) is kind)} | asdict(record)


def _record_from_state(state: State) -> Any:
    return RECORDS[state["kind"]](**{name: v for name, v in state.items() if name != "kind"})


def _scaler(state: State) -> FeatureScaler:
    scaler = FeatureScaler(state["method"])
    for name in state.keys() & {"center_", "scale_", "knots_", "n_features_in_"}:
        setattr(scaler, name, state[name])
    return scaler


def _description_to_state(part: str, description: Any) -> State:
    if not is_built_in(description):
        return {"own": description}
    name, kind = next(item for item in TABLES[part].items() if isinstance(description, item[1]))
    # The plan holds the groups that `sharing` came to, so a grouper need not be stored.
    names = [field.name for field in fields(kind) if field.name != "sharing"]
    return {"kind": name, "parameters": {n: _plain(getattr(description, n)) for n in names}}


def _description_from_state(part: str, state: State) -> Any:
    return state["own"] if "own" in state else TABLES[part][state["kind"]](**state["parameters"])


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
