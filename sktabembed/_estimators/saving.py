"""``save`` and ``load``: a fitted estimator in one file, without pickle."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import sktabembed
from sktabembed._storage.file import read_tree, write_tree
from sktabembed._storage.parameters import parameter_from_state, parameter_to_state
from sktabembed._storage.state import FORMAT

if TYPE_CHECKING:
    from sktabembed._estimators.base import EmbeddingEstimator


def save(estimator: EmbeddingEstimator, path: str | os.PathLike[str]) -> None:
    name = type(estimator).__name__
    if _estimator_classes().get(name) is not type(estimator):
        raise ValueError(f"save() cannot store your own class {name}. Use pickle or joblib.")
    state = estimator.__getstate__()
    parameters = estimator.get_params(deep=False)
    tree = {
        "class": name,
        "version": sktabembed.__version__,
        "parameters": {key: parameter_to_state(value) for key, value in parameters.items()},
        "attributes": {key: value for key, value in state.items() if _is_fitted_name(key)},
        "model": state["_model"],
        "progress": state.get("_progress"),
    }
    write_tree(path, tree, FORMAT)


def load(path: str | os.PathLike[str]) -> Any:
    """Open an estimator that its ``save`` method wrote.

    No code in the file is run, and nothing that it names is imported. The model goes to its
    ``device`` if this machine has it, and otherwise to the CPU.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    estimator
        Fitted, and of the class that was saved.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, of another kind, or from a newer version.
    """
    try:
        tree = read_tree(path, FORMAT)
        if "training" in tree:
            raise ValueError("it is a checkpoint. Call fit again with its folder as checkpoint_dir")
        parameters = {key: parameter_from_state(v) for key, v in tree["parameters"].items()}
        estimator = _estimator_classes()[tree["class"]](**parameters)
        attributes = {key: v for key, v in tree["attributes"].items() if _is_fitted_name(key)}
        if tree.get("progress"):
            attributes["_progress"] = tree["progress"]
        estimator.__setstate__(attributes | {"_model": tree["model"]})
    except ValueError as error:
        raise ValueError(f"Cannot load {os.fspath(path)}: {error}.") from error
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"Cannot load {os.fspath(path)}: it does not describe a model that sktabembed "
            f"{sktabembed.__version__} knows ({error!r}). If a later version wrote it, upgrade."
        ) from error
    return estimator


def _estimator_classes() -> dict[str, Any]:
    exported = {name: getattr(sktabembed, name) for name in sktabembed.__all__}
    return {name: kind for name, kind in exported.items() if isinstance(kind, type)}


def _is_fitted_name(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")
