"""The file in ``checkpoint_dir``, and the proof that it belongs to this fit."""

import os
import pickle
from numbers import Integral
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import joblib
import numpy as np

from sktabembed._data.digest import Digest
from sktabembed._fitting.format1_defaults import format1_parameters
from sktabembed._fitting.preparation import Prepared
from sktabembed._nn.weights import weights_of
from sktabembed._parameters import refuse
from sktabembed._storage import format1
from sktabembed._storage.file import read_tree, write_tree
from sktabembed._storage.state import FORMAT
from sktabembed._training.trainer import Trainer

NAME = "checkpoint.safetensors"
# These do not change what is learnt, so a fit may go on with others.
UNHASHED = ("callbacks", "checkpoint_dir", "device", "precision", "representation", "verbose")
CURE = "Delete that file to start afresh, or give each fit a checkpoint_dir of its own."


class Checkpoint:
    """The state of an unfinished fit, with hashes of its parameters and its data.

    It also stores the seed, so that a fit with ``random_state=None`` finds its splits again.
    """

    def __init__(self, folder: Any, parameters: dict[str, Any]) -> None:
        if not isinstance(folder, str | os.PathLike):
            refuse("checkpoint_dir", folder, "the path of a folder", [None])
        self.path = Path(folder) / NAME
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            refuse("checkpoint_dir", folder, f"a folder that can be made ({error.strerror})")
        if not isinstance(parameters["random_state"], Integral):
            parameters = parameters | {"random_state": None}
        self.stored = self._read() if self.path.exists() else {}
        self.recipe = self.stored.get("recipe", FORMAT)
        """The format in which the fit began, whose defaults it keeps."""
        if self.recipe == 1:
            parameters = format1_parameters(parameters)
        self.parameters = {name: _hash(v) for name, v in parameters.items() if name not in UNHASHED}
        self.training = self.stored.get("training")
        before = self.stored.get("parameters", self.parameters)
        if changed := [
            name for name, value in self.parameters.items() if before.get(name, value) != value
        ]:
            raise ValueError(
                f"The checkpoint {self.path} was written with another {', '.join(changed)}. {CURE}"
            )

    def claim(self, rows: Prepared, seed: int) -> None:
        """Tie the checkpoint to these rows and splits, or refuse it if it belongs to others."""
        data = _digest(rows)
        if self.stored.get("data", data) != data:
            raise ValueError(
                f"The checkpoint {self.path} was written for other data, or other splits of it. "
                + CURE
            )
        identity = {"parameters": self.parameters, "data": data, "seed": seed}
        self.stored = {"format": FORMAT, "recipe": self.recipe} | identity

    def resume(self, trainer: Trainer) -> None:
        """Put the trainer where the stored fit was."""
        assert self.training is not None
        shapes = {name: array.shape for name, array in weights_of(trainer.network).items()}
        if shapes != {name: array.shape for name, array in self.training["weights"].items()}:
            raise ValueError(
                f"The checkpoint {self.path} was written by an earlier version, which read some of "
                "these columns in another way. Finish the fit with that version, whose models "
                "this one opens. Or delete that file to start afresh."
            )
        trainer.resume(self.training)

    def write(self, training: dict[str, Any]) -> None:
        write_tree(self.path, self.stored | {"training": training}, FORMAT)

    def _read(self) -> dict[str, Any]:
        try:
            tree = read_tree(self.path, FORMAT)
        except ValueError as error:
            raise ValueError(f"The checkpoint {self.path} cannot be read. {CURE}") from error
        if "training" not in tree:
            raise ValueError(f"{self.path} is not a checkpoint. {CURE}")
        return tree if "format" in tree else format1.upgrade_checkpoint(tree)


def _digest(rows: Prepared) -> str:
    given = rows.given
    digest = Digest().add(rows.origins, np.empty(0) if given.groups is None else given.groups)
    for split in rows.splits:
        digest.add(np.sort(split.train), split.held)
    for data in filter(None, (given.data, given.holdout)):
        digest.add(data.table, data.y, data.given_weights)
    return str(digest.add(str(given.stream and given.stream.digest)))


def _hash(value: Any, depth: int = 5) -> str:
    """Hash a function by its code: pickle goes by its name, which a notebook may give another."""
    parts: Any = ()
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        parts = [value.__code__, value.__defaults__, *cells]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, *value.co_consts]
    else:
        try:
            return str(joblib.hash(value))
        except (pickle.PicklingError, TypeError, AttributeError):
            parts = [type(value).__qualname__, *getattr(value, "__dict__", {}).values()]
    return str(joblib.hash([_hash(part, depth - 1) for part in parts if depth]))
