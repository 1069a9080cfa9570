"""The table of the public estimators, and ``load``, which opens one from a file."""

import inspect
import os
import re
from typing import Any

from sktabembed._compat import hide_dataclasses
from sktabembed._docstrings import complete_docstrings
from sktabembed._storage.file import Place, check_place, read_tree
from sktabembed._storage.state import parameter_from_state, public_attributes
from sktabembed._version import __version__

PUBLIC_CLASSES: dict[str, Any] = {}


def register(estimators: dict[str, Any]) -> None:
    """Let ``load`` construct these classes, and prepare them for ``help`` and for Dask."""
    PUBLIC_CLASSES.update(estimators)
    hide_dataclasses(estimators.values())
    for name, estimator in estimators.items():
        if (default := re.sub("ResNet|FTTransformer|TabM", "MLP", name)) != name:
            # The slower presets show the default's example, with fewer epochs.
            example = inspect.cleandoc(estimators[default].__doc__ or "").rpartition("\n\n")[2]
            example = example.replace(f"{default}(", f"{name}(max_epochs=20, ")
            estimator.__doc__ = f"{estimator.__doc__}\n\n{example.replace(default, name)}"
    complete_docstrings(estimators.values())


def load(path: Place) -> Any:
    """Open an estimator that its ``save`` method wrote.

    No code in the file is run, and nothing that it names is imported. The model goes to its
    ``device`` if this machine has it, and otherwise to the CPU.

    Parameters
    ----------
    path : str, path-like or binary file object

    Returns
    -------
    estimator
        Fitted, and of the class that was saved.

    Raises
    ------
    ValueError
        If the file is truncated, damaged, of another kind, or from a newer version.
    """
    check_place(path, "read")
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else getattr(path, "name", None)
    name = name or f"this {type(path).__name__}"
    try:
        tree = read_tree(path)
        if "training" in tree:
            raise ValueError("it is a checkpoint. Call fit again with its folder as checkpoint_dir")
        parameters = {key: parameter_from_state(v) for key, v in tree["parameters"].items()}
        estimator = PUBLIC_CLASSES[tree["class"]](**parameters)
        attributes = public_attributes(tree["attributes"])
        if tree.get("progress"):
            attributes["_progress"] = tree["progress"]
        if tree.get("output"):
            estimator.set_output(**tree["output"])
        estimator.__setstate__(parameters | attributes | {"_model": tree["model"]})
    except ValueError as error:
        raise ValueError(f"Cannot load {name}: {error}.") from error
    except (AttributeError, IndexError, KeyError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"Cannot load {name}: it does not describe a model that sktabembed "
            f"{__version__} knows ({error!r}). If a later version wrote it, upgrade."
        ) from error
    return estimator
