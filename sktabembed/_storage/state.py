"""The plain state that pickle and ``save`` both store, in whichever format it was written."""

from typing import Any

import torch

from sktabembed._model.blend import Blend
from sktabembed._model.model import Model
from sktabembed._storage import blends, format1, format2
from sktabembed._storage.file import write_tree
from sktabembed._storage.parameters import parameter_to_state
from sktabembed._storage.places import Place

FORMAT = 2

State = dict[str, Any]


def model_to_state(model: Model | Blend) -> State:
    return blends.write_blend(model) if isinstance(model, Blend) else format2.write_model(model)


def model_from_state(state: State, device: torch.device) -> Any:
    """Return the ``Model`` or the ``Blend``."""
    if state["format"] > FORMAT:
        raise ValueError(
            f"This model is stored in format {state['format']}, and this version of sktabembed "
            f"reads formats up to {FORMAT}. Upgrade sktabembed."
        )
    if state["format"] == 1:
        state = format1.upgrade_model(state)
    if "members" in state:
        return blends.read_blend(state, device)
    return format2.read_model(state, device)


def restore(state: State, device: torch.device) -> State:
    """Turn the stored attributes of a fitted estimator into live ones."""
    restored = state | {"_model": model_from_state(state["_model"], device)}
    if "_progress" in state and state["_model"]["format"] == 1:
        restored["_progress"] = format1.upgrade_progress(state["_progress"])
    return restored


def save(path: Place, name: str, version: str, parameters: State, state: State) -> None:
    """Write the ``state`` of a fitted estimator whose class has this ``name``."""
    tree = {
        "class": name,
        "version": version,
        "parameters": {key: parameter_to_state(value) for key, value in parameters.items()},
        "attributes": public_attributes(state),
        "model": state["_model"],
        "progress": state.get("_progress"),
    }
    write_tree(path, tree, FORMAT)


def public_attributes(state: State) -> State:
    """Keep the fitted attributes, whose names end in an underscore."""
    return {name: v for name, v in state.items() if name.endswith("_") and not name.startswith("_")}
