"""The file in ``checkpoint_dir``, and the checks that it belongs to this fit."""

import os
import pickle
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import joblib
import numpy as np

from sktabembed._data.streaming import Digest
from sktabembed._fitting.rows import Prepared
from sktabembed._model.architecture import TABLES, Architecture
from sktabembed._nn.members import weights_of
from sktabembed._parameters import refuse
from sktabembed._storage.models import write_architecture
from sktabembed._storage.state import CURE, read_checkpoint, write_checkpoint
from sktabembed._training.trainer import Trainer

NAME = "checkpoint.safetensors"
# Parameters that do not change what is learnt, and so may differ when a fit resumes.
UNHASHED = ("callbacks", "checkpoint_dir", "device", "precision", "representation", "verbose")


class Checkpoint:
    """The state of an unfinished fit, with hashes of its parameters and its data.

    It stores the plan, so that a new default cannot change the fit. It also stores the seed, so
    that a fit with ``random_state=None`` gets the same splits again.
    """

    def __init__(self, folder: Any, parameters: dict[str, Any], seed: int) -> None:
        if not isinstance(folder, str | os.PathLike):
            refuse("checkpoint_dir", folder, "the path of a folder", [None])
        self.path = Path(folder) / NAME
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            refuse("checkpoint_dir", folder, f"a folder that can be made ({error.strerror})")
        if not isinstance(parameters["random_state"], Integral):
            parameters = parameters | {"random_state": None}
        hashes = {name: _hash(v) for name, v in parameters.items() if name not in UNHASHED}
        self.state = read_checkpoint(self.path) if self.path.exists() else {}
        before = self.state.get("parameters", hashes)
        if changed := [name for name, value in hashes.items() if before.get(name, value) != value]:
            raise ValueError(
                f"The checkpoint {self.path} was written with another {', '.join(changed)}. {CURE}"
            )
        self.state["parameters"] = hashes
        self.seed: int = self.state.setdefault("seed", seed)

    def claim(self, rows: Prepared, plan: dict[str, Any]) -> None:
        """Tie the checkpoint to these rows and their plan, or refuse it if it is for other rows."""
        raw = rows.raw
        digest = Digest().add(rows.origins, np.empty(0) if raw.groups is None else raw.groups)
        for split in rows.splits:
            digest.add(np.sort(split.train), split.held)
        for data in filter(None, (raw.data, raw.holdout)):
            digest.add(data.table, data.y, data.sample_weights)
        digest.add(str(raw.stream and raw.stream.digest))
        if self.state.setdefault("data", str(digest)) != str(digest):
            raise ValueError(
                f"The checkpoint {self.path} was written for other data, or other splits of it. "
                + CURE
            )
        self.state["plan"] = plan

    def attach(self, trainer: Trainer, architectures: Sequence[Architecture]) -> None:
        """Add the networks' sizes to the plan, and put the trainer where the stored fit was."""
        for pack, architecture in zip(self.state["plan"]["packs"], architectures, strict=True):
            pack["architecture"] = stored = write_architecture(architecture)
            # A user's modules cannot be stored, and are built again. The feature steps need the
            # category_encoding as the user set it.
            for key in ("custom", "category_encoding", *(p for p in TABLES if "own" in stored[p])):
                del stored[key]
        if (training := self.state.get("training")) is None:
            return
        shapes = {name: array.shape for name, array in weights_of(trainer.network).items()}
        if shapes != {name: array.shape for name, array in training["weights"].items()}:
            raise ValueError(
                f"The checkpoint {self.path} was written by an earlier version, which read some of "
                "these columns in another way. Finish the fit with that version, whose models "
                "this one opens. Or delete that file to start afresh."
            )
        trainer.resume(training)

    def write(self, training: dict[str, Any]) -> None:
        write_checkpoint(self.path, self.state | {"training": training})


def _hash(value: Any, depth: int = 5) -> str:
    """Hash a parameter. A function is hashed by its code, since a notebook may reuse its name."""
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
