"""Upgrade what was stored in format 3 to format 4."""

from sktabembed._storage.records import State

TRAINING = ("batch_size", "learning_rate", "weight_decay")
MIN_FOLDS = 5


def upgrade_estimator(state: State) -> State:
    """A threshold that was set after ``fit`` had no effect, so put back the one used."""
    setting = state.get("decision_threshold", "")
    if isinstance(setting, str) or callable(setting):
        return state
    return state | {"decision_threshold": state["_model"].get("threshold")}


def upgrade_checkpoint(state: State) -> State:
    """Turn the settings and the packs into a plan. Its epochs follow from the usual rule."""
    features = state["settings"] | {"knows_periods": False}
    training = {key: features.pop(key) for key in TRAINING if key in features}
    folds = {
        "holdouts": features.pop("holdouts"),
        "min_folds": features.pop("min_folds", MIN_FOLDS),
    }
    packs = [
        {"name": f"networks {number}", "training": training, "architecture": pack}
        | {"rows": "distilled" if pack.get("is_distilled") else "all"}
        for number, pack in enumerate(state["packs"], 1)
    ]
    if "forecasts" in state:
        state = state | {"forecasts": {k: state["forecasts"][k] for k in ("index", "predictions")}}
    rest = {key: value for key, value in state.items() if key not in ("settings", "packs")}
    return rest | {"plan": {"features": features, "folds": folds, "packs": packs}}
