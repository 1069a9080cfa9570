"""An estimator's parameters as plain data, so that loading them never imports anything."""

import inspect
import os
from collections.abc import Iterator, Mapping, MutableSequence, Set, ValuesView
from typing import Any

import numpy as np
import torch
from sklearn import model_selection

from sktabembed._compat import stored_arguments
from sktabembed._model.architecture import TABLES
from sktabembed.preprocessing import SpearmanKMeans

SPLITTERS = [kind for kind in vars(model_selection).values() if hasattr(kind, "get_n_splits")]
# The only classes that a file can make `load` construct.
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


def parameters_to_state(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return plain parameters. Only the name of a user's estimator in an ensemble is kept."""
    if not isinstance(listed := parameters.get("estimators", ""), str):
        names = [item if isinstance(item, str) else (item[0], None) for item in listed]
        parameters = parameters | {"estimators": names}
    return {key: parameter_to_state(value) for key, value in parameters.items()}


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
        return _generator(state[CLASS], **items)
    return CLASSES[state[CLASS]](**items)


def _generator(kind: str, state: dict[str, Any]) -> Any:
    bits = BIT_GENERATORS[state["bit_generator"]]()
    bits.state = state
    return GENERATORS[kind](bits)
