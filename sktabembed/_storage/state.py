"""Store an estimator, for pickle or ``save``, or a checkpoint. Read either in any format."""

import inspect
import os
from collections.abc import Iterator, Mapping, MutableSequence, Set, ValuesView
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn import model_selection

from sktabembed._compat import OUTPUT_CONFIG, stored_arguments
from sktabembed._model.architecture import TABLES
from sktabembed._model.model import Model
from sktabembed._storage import format1, format2, format3
from sktabembed._storage.file import FORMAT, Place, read_tree, write_tree
from sktabembed._storage.models import read_model, write_model
from sktabembed._storage.records import State
from sktabembed._version import __version__
from sktabembed.preprocessing import SpearmanKMeans

# For each format, the module that upgrades an estimator or a checkpoint to the next format.
UPGRADES = {1: format1, 2: format2, 3: format3}
# The attributes with a value for each training row, which a saved file leaves out.
BY_ROW = ("oof_prediction_", "candidate_oof_")
SPLITTERS = [kind for kind in vars(model_selection).values() if hasattr(kind, "get_n_splits")]
# The only classes that a file can make `load` construct, so that loading never imports anything.
CLASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in [
        *(kind for table in TABLES.values() for kind in table.values()),
        *SPLITTERS,
        SpearmanKMeans,
    ]
}
BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
GENERATORS = {"Generator": np.random.Generator, "RandomState": np.random.RandomState}
CLASS = "$class"
CURE = "Delete that file to start afresh, or give each fit a checkpoint_dir of its own."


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
        state = UPGRADES[number].upgrade_estimator(state)
    return state | {"_model": read_model(state["_model"], device)}


def save(path: Place, name: str, parameters: State, state: State) -> None:
    """Write the ``state`` of a fitted estimator whose class has this ``name``."""
    if not isinstance(listed := parameters.get("estimators", ""), str):
        # Of a user's estimator in an ensemble, only the name is kept.
        names = [item if isinstance(item, str) else (item[0], None) for item in listed]
        parameters = parameters | {"estimators": names}
    tree = {
        "class": name,
        "version": __version__,
        "parameters": parameter_to_state(parameters),
        "attributes": {k: v for k, v in public_attributes(state).items() if k not in BY_ROW},
        "model": state["_model"],
        "progress": state.get("_progress"),
        "output": state.get(OUTPUT_CONFIG),
    }
    write_tree(path, tree)


def public_attributes(state: State) -> State:
    """Keep the fitted attributes, whose names end in an underscore."""
    return {name: v for name, v in state.items() if name.endswith("_") and not name.startswith("_")}


def parameter_to_state(value: Any) -> Any:
    """Return known objects as their class's name and arguments, and anything else as it is."""
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is np.random or isinstance(value, np.random.RandomState):
        return {CLASS: "RandomState", "state": value.get_state(legacy=False)}
    if isinstance(value, np.random.Generator):
        return {CLASS: "Generator", "state": value.bit_generator.state}
    if isinstance(value, Iterator):  # Such as cv=KFold().split(X), which the fit has used up.
        return []
    if isinstance(value, Mapping):
        return {key: parameter_to_state(item) for key, item in value.items()}
    if isinstance(value, MutableSequence | tuple | Set | ValuesView):
        return (tuple if isinstance(value, tuple) else list)(map(parameter_to_state, value))
    if hasattr(value, "__array__"):  # Such as the pandas Index of `select_dtypes(...).columns`.
        return value if np.isscalar(value) else np.asarray(value)
    if CLASSES.get(type(value).__name__) is not type(value):
        return value
    known = stored_arguments(value)
    names = inspect.signature(type(value)).parameters
    return {CLASS: type(value).__name__} | {name: parameter_to_state(known[name]) for name in names}


def parameter_from_state(state: Any) -> Any:
    if isinstance(state, list | tuple):
        return type(state)(map(parameter_from_state, state))
    if not isinstance(state, dict):
        return state
    items = {name: parameter_from_state(item) for name, item in state.items() if name != CLASS}
    if CLASS not in state:
        return items
    if state[CLASS] in GENERATORS:
        bits = BIT_GENERATORS[items["state"]["bit_generator"]]()
        bits.state = items["state"]
        return GENERATORS[state[CLASS]](bits)
    return CLASSES[state[CLASS]](**items)


def write_checkpoint(path: Path, state: State) -> None:
    write_tree(path, state | {"format": FORMAT})


def read_checkpoint(path: Path) -> State:
    """Return the checkpoint's state, upgraded to the current format."""
    try:
        state = read_tree(path)
    except ValueError as error:
        raise ValueError(f"The checkpoint {path} cannot be read. {CURE}") from error
    if "training" not in state:
        raise ValueError(f"{path} is not a checkpoint. {CURE}")
    for number in range(state.get("format", 1), FORMAT):
        state = UPGRADES[number].upgrade_checkpoint(state)
    return state


def stored_plan(state: State, n_rows: int) -> State:
    """Return a checkpoint's plan. That of an upgraded one may still depend on the ``n_rows``."""
    plan = state["plan"]
    if "holdouts" not in plan["folds"]:
        return dict(plan)
    folds = dict(plan["folds"])
    count = next(int(count) for most, count in folds.pop("holdouts") if n_rows <= most)
    return dict(plan, folds=folds | {"n_holdouts": count})
