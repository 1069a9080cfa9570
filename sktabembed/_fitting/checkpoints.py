"""The file in ``checkpoint_dir``, and the checks that it belongs to this fit."""

import os
import pickle
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import joblib
import numpy as np

from sktabembed._data.streaming import Digest
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.fitted import Forecasts
from sktabembed._fitting.prepared import Prepared
from sktabembed._model.architecture import TABLES
from sktabembed._nn.members import weights_of
from sktabembed._parameters import refuse
from sktabembed._storage.checkpoints import CURE, read_checkpoint, write_checkpoint
from sktabembed._storage.models import read_architecture, write_architecture
from sktabembed._storage.records import attributes_of
from sktabembed._training.trainer import Trainer

NAME = "checkpoint.safetensors"
# Parameters that do not change what is learnt, and so may differ when a fit resumes.
UNHASHED = ("callbacks", "checkpoint_dir", "device", "precision", "representation", "verbose")
# What a checkpoint keeps of the ``FitConfig``, besides the packs.
SETTINGS = [
    "derived_features",
    "feature_steps",
    "min_stored_rows",
    "isolates_holdouts",
    "combinations_fall_back",
    "seeks_local_clock",
    "expects_shifts",
    "holdouts",
    "min_folds",
    "batch_size",
    "learning_rate",
    "weight_decay",
]


class Checkpoint:
    """The state of an unfinished fit, with hashes of its parameters and its data.

    It stores the resolved ``"auto"`` values, so that a new default cannot change the fit. It also
    stores the seed, so that a fit with ``random_state=None`` gets the same splits again.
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

    def as_begun(self, config: FitConfig) -> FitConfig:
        """Return the ``config`` with the choices that the stored fit made."""
        if "training" not in self.state:
            return config
        packs = [read_architecture(own, config.architecture) for own in self.state["packs"]]
        return replace(config, packs=packs, **self.state["settings"])

    def claim(self, rows: Prepared) -> None:
        """Tie the checkpoint to these rows and splits, or refuse it if it belongs to others."""
        if self.state.setdefault("data", data := _digest(rows)) != data:
            raise ValueError(
                f"The checkpoint {self.path} was written for other data, or other splits of it. "
                + CURE
            )

    def forecasts(self, run: Callable[[], Forecasts | None]) -> Forecasts | None:
        """Return the stored fit's backtest. If there is no such fit, ``run`` one, and keep it."""
        if "training" not in self.state and (found := run()) is not None:
            self.state["forecasts"] = vars(found)
        return Forecasts(**self.state["forecasts"]) if "forecasts" in self.state else None

    def record(self, config: FitConfig) -> None:
        """Store the packs and the settings of a ``config`` whose ``"auto"`` is resolved."""
        self.state["packs"] = list(map(write_architecture, config.packs))
        # A user's own modules cannot be stored, and are built again. The feature steps need the
        # category_encoding as it was given.
        for stored in self.state["packs"]:
            for key in ("custom", "category_encoding", *(p for p in TABLES if "own" in stored[p])):
                del stored[key]
        self.state["settings"] = attributes_of(config, SETTINGS)

    def resume(self, trainer: Trainer) -> None:
        """Put the trainer where the stored fit was, if there is one."""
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


def _digest(rows: Prepared) -> str:
    given = rows.given
    digest = Digest().add(rows.origins, np.empty(0) if given.groups is None else given.groups)
    for split in rows.splits:
        digest.add(np.sort(split.train), split.held)
    for data in filter(None, (given.data, given.holdout)):
        digest.add(data.table, data.y, data.sample_weights)
    return str(digest.add(str(given.stream and given.stream.digest)))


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
