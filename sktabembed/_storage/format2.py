"""Upgrade what was stored in format 2 to format 3.

Format 2 did not store how the members differ, so its defaults are written down here for good.
"""

import math

import numpy as np

from sktabembed._storage import format1
from sktabembed._storage.records import State

# Member i had item i of each list, cycling if the list is shorter.
MEMBERS: dict[str, list[float]] = {
    "slope": [0.75, 4, 0.2, 1.5, 9],
    "periodic": [0, 1 / 4, 1 / 3, 0, 1 / 4, 1 / 4],
    "frequency": [0.5, 2, 0.5, 0.5, 1.2, 2.5],
    "dropout": [0.1, 0.02, 0.2, 0.05, 0.1, 0.02, 0.25],
    "importance_power": [0.5, 0.5, 1, 0.25, 0.5, 0.75, 0.5],
    "skip_scale": [3, 1, 3, 3, 1, 3, 3],
    "level_scale": [2, 1, 1, 2, 2, 1, 1],
}
INPUT_SCALE_RATE = 12.0
# Only the tanh MLP had more members than this by default, and they shared holdouts.
USUAL_MEMBERS = 5
SETTINGS = {
    "expects_shifts": False,
    "seeks_local_clock": False,
    "min_stored_rows": 1,
    "isolates_holdouts": False,
    "combinations_fall_back": False,
}
# The defaults of these have become "auto". A checkpoint's weights still have to fit their values.
NOW_AUTO = ("hidden_layer_sizes", "activation", "sparse_first_layer")
FEATURE_STEPS = [
    *format1.FEATURE_STEPS,
    *["other_units", "level_ranks", "text_numbers", "string_parts"],
    *["arithmetic", "combinations", "deviation"],
]


def upgrade_estimator(state: State) -> State:
    """Upgrade a stored estimator. In format 2, a non-ensemble was one pack with its encoder."""
    model = state["_model"]
    if "members" not in model:
        pack = model | {"kind": "networks", "encoder": 0}
        model = model | {"encoders": [model["encoder"]], "members": {"networks": pack}}
        model["weights"] = np.ones(1)
    predictors = {name: _upgrade_predictor(own) for name, own in model["members"].items()}
    if "_progress" in state:
        state = state | {"_progress": _in_first_pack(state["_progress"])}
    return state | {"_model": {"intervals": None} | model | {"predictors": predictors}}


def upgrade_checkpoint(state: State) -> State:
    """Upgrade a checkpoint. Its ``recipe`` is 1 if the fit began with format 1's defaults."""
    m = len(state["training"]["keeper"]["kept_epochs_"])
    architecture = {"members": _members(m), "input_scale_rate": INPUT_SCALE_RATE}
    holdouts = [[5000, min(m, 12)], [math.inf, 2]] if m > USUAL_MEMBERS else [[math.inf, m]]
    settings: State = {"holdouts": holdouts, "feature_steps": FEATURE_STEPS}
    if state["recipe"] == 1:
        alike = {"periodic": 0, "dropout": format1.DROPOUT}
        architecture["members"] = [member | alike for member in _members(m)]
        architecture["input_scale_rate"] = format1.INPUT_SCALE_RATE
        settings = {
            "holdouts": [[math.inf, m]],
            "feature_steps": format1.FEATURE_STEPS,
            "text_features": None,
            "derived_features": (),
        }
    hashes = {name: own for name, own in state["parameters"].items() if name not in NOW_AUTO}
    return state | {
        "packs": [architecture],
        "settings": SETTINGS | settings,
        "parameters": hashes,
        "training": _in_first_pack(state["training"]),
    }


def _in_first_pack(training: State) -> State:
    """Rename the tensors of a training state, which used to be that of a single pack."""
    parts = training.keys() & {"weights", "averaged", "kept", "moments"}
    return training | {
        part: {f"packs.0.{name}": own for name, own in training[part].items()} for part in parts
    }


def _upgrade_predictor(state: State) -> State:
    if state["kind"] == "trees":
        return state | {"forests": [forest | {"kind": "forest"} for forest in state["forests"]]}
    if state["kind"] == "foreign":
        return state
    added = {
        "members": _members(len(state["member_weights"])),
        "input_scale_rate": INPUT_SCALE_RATE,
    }
    return state | {"architecture": state["architecture"] | added}


def _members(count: int) -> list[State]:
    return [{key: own[i % len(own)] for key, own in MEMBERS.items()} for i in range(count)]
