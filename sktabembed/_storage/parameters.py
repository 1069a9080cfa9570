"""An estimator's parameters as plain data, for a file that may name nothing to import."""

import inspect
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from sklearn import model_selection

from sktabembed._model.architecture import TABLES
from sktabembed.preprocessing import SpearmanKMeans

SPLITTERS = [
    "GroupKFold",
    "GroupShuffleSplit",
    "KFold",
    "LeaveOneGroupOut",
    "PredefinedSplit",
    "RepeatedKFold",
    "RepeatedStratifiedKFold",
    "ShuffleSplit",
    "StratifiedGroupKFold",
    "StratifiedKFold",
    "StratifiedShuffleSplit",
    "TimeSeriesSplit",
]
# The only classes that a file can make `load` construct.
CLASSES: dict[str, type] = {
    kind.__name__: kind
    for kind in [
        *(kind for table in TABLES.values() for kind in table.values()),
        *(getattr(model_selection, name) for name in SPLITTERS),
        SpearmanKMeans,
    ]
}
CLASS = "$class"


def parameter_to_state(value: Any) -> Any:
    """Return known objects as their class's name and arguments, and anything else as it is."""
    if isinstance(value, torch.device | PurePath):
        return str(value)
    if isinstance(value, list | tuple | set):
        return (tuple if isinstance(value, tuple) else list)(map(parameter_to_state, value))
    if hasattr(value, "__array__"):  # Such as the pandas Index of `select_dtypes(...).columns`.
        return value if np.isscalar(value) else np.asarray(value)
    if CLASSES.get(type(value).__name__) is not type(value):
        return value
    known = vars(value) | getattr(value, "cvargs", {})  # Where the repeated splitters keep theirs.
    names = inspect.signature(type(value)).parameters
    return {CLASS: type(value).__name__} | {name: parameter_to_state(known[name]) for name in names}


def parameter_from_state(state: Any) -> Any:
    if not isinstance(state, dict) or CLASS not in state:
        return state
    arguments = {name: parameter_from_state(item) for name, item in state.items() if name != CLASS}
    return CLASSES[state[CLASS]](**arguments)
