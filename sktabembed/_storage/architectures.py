"""Every stored key of an architecture."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from sktabembed._members import MemberSettings
from sktabembed._model.architecture import TABLES, Architecture
from sktabembed._model.custom import is_built_in
from sktabembed._storage.records import State, attributes_of, items_of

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
