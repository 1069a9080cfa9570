"""Upgrade what was stored in format 1 to format 2."""

import joblib
import numpy as np

from sktabembed._storage.records import State

# The keys that format 2 renamed.
RENAMED = {
    "coding": "target_transform",
    "gapped": "with_missing",
    "squeezed": "asinh_targets",
    "bend": "huber_delta",
    "hurried_": "time_limited_",
}
# Format 1's defaults, which a resumed checkpoint keeps.
DROPOUT, INPUT_SCALE_RATE = 0.1, 6.0
FEATURE_STEPS = ["date_cycles", "level_statistics"]


def upgrade_estimator(state: State) -> State:
    model = _renamed(state["_model"])
    transform = _renamed(model["target_transform"])
    if transform.get("n_quantiles", 1) > 1:  # The levels were only a parameter.
        transform["quantiles"] = np.ravel(state["quantile"]).tolist()
    model |= {"encoder": _upgrade_encoder(model["encoder"]), "target_transform": transform}
    progress = {"_progress": _renamed(state["_progress"])} if "_progress" in state else {}
    return state | {"_model": model} | progress


def upgrade_checkpoint(state: State) -> State:
    # The default dropout is now "auto", and descriptions have more attributes to hash.
    hashes = {k: v for k, v in state["parameters"].items() if k not in ("embedding", "backbone")}
    if hashes.get("dropout") == joblib.hash(DROPOUT):
        del hashes["dropout"]
    training = state["training"] | {"schedule": _renamed(state["training"]["schedule"])}
    return state | {"recipe": 1, "parameters": hashes, "training": training}


def _upgrade_encoder(state: State) -> State:
    """Move date cycles and level statistics, which format 1 kept by column, into feature steps."""
    encoder, steps = _renamed(state), []
    for j, column in enumerate(state["columns"]):
        if column["kind"] == "date":
            steps.append({"kind": "date_cycles", "column": j, "cycles": column["cycles"]})
        elif (name := column["name"]) in state["statistics"]:
            tables = {key: state[key][name] for key in ("statistics", "recodes")}
            steps.append({"kind": "level_statistics", "column": j} | tables)
    return encoder | {"steps": steps}


def _renamed(state: State) -> State:
    return {RENAMED.get(key, key): value for key, value in state.items()}
