"""A fitted model's embedding and backbone, as plain data."""

from dataclasses import fields
from typing import Any

import numpy as np

from sktabembed._model.architecture import TABLES, Architecture
from sktabembed._model.custom import is_built_in

State = dict[str, Any]


def network_parameters(architecture: Architecture) -> dict[str, str]:
    """Return, as text and by name, the parameters that the network was built from."""
    names = ["type_embedding", "positional_embedding", "d_pos"]
    parameters = {name: getattr(architecture, name) for name in names}
    for part in TABLES:
        description = getattr(architecture, part)
        parameters[part] = type(description).__name__
        parameters |= description_to_state(part, description).get("parameters", {})
    return {name: repr(value) for name, value in parameters.items()}


def description_to_state(part: str, description: Any) -> State:
    if not is_built_in(description):
        return {"own": description}
    name, kind = next(item for item in TABLES[part].items() if isinstance(description, item[1]))
    # The plan holds the groups that `sharing` came to, so a grouper need not be stored.
    names = [field.name for field in fields(kind) if field.name != "sharing"]
    return {"kind": name, "parameters": {n: _plain(getattr(description, n)) for n in names}}


def description_from_state(part: str, state: State) -> Any:
    return state["own"] if "own" in state else TABLES[part][state["kind"]](**state["parameters"])


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value
