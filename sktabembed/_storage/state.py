"""Turn a fitted estimator into plain data and back, for both pickle and ``save``."""

import torch

from sktabembed._compat import OUTPUT_CONFIG
from sktabembed._model.model import Model
from sktabembed._storage import format1, format2, format3
from sktabembed._storage.file import FORMAT, Place, write_tree
from sktabembed._storage.models import read_model, write_model
from sktabembed._storage.parameters import parameters_to_state
from sktabembed._storage.records import State

# For each format, the function that upgrades an estimator's attributes to the next format.
UPGRADES = {
    1: format1.upgrade_estimator,
    2: format2.upgrade_estimator,
    3: format3.upgrade_estimator,
}
# The attributes with a value for each training row, which a saved file leaves out.
BY_ROW = ("oof_prediction_", "candidate_oof_")


def model_to_state(model: Model) -> State:
    return write_model(model) | {"format": FORMAT}


def restore(state: State, device: torch.device) -> State:
    """Turn the stored attributes of a fitted estimator, in any format, into live ones."""
    if (stored := state["_model"]["format"]) > FORMAT:
        raise ValueError(
            f"This model is stored in format {stored}, and this version of sktabembed reads "
            f"formats up to {FORMAT}. Upgrade sktabembed."
        )
    for number in range(stored, FORMAT):
        state = UPGRADES[number](state)
    return state | {"_model": read_model(state["_model"], device)}


def save(path: Place, name: str, version: str, parameters: State, state: State) -> None:
    """Write the ``state`` of a fitted estimator whose class has this ``name``."""
    tree = {
        "class": name,
        "version": version,
        "parameters": parameters_to_state(parameters),
        "attributes": {k: v for k, v in public_attributes(state).items() if k not in BY_ROW},
        "model": state["_model"],
        "progress": state.get("_progress"),
        "output": state.get(OUTPUT_CONFIG),
    }
    write_tree(path, tree)


def public_attributes(state: State) -> State:
    """Keep the fitted attributes, whose names end in an underscore."""
    return {name: v for name, v in state.items() if name.endswith("_") and not name.startswith("_")}
