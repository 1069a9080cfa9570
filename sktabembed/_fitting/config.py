from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from sktabembed._clock import Deadline
from sktabembed._columns.roles import check_constraints
from sktabembed._data.splits import MIN_FOLDS, check_cv, check_member_count
from sktabembed._features.derived.screening import check_kinds
from sktabembed._features.steps import MIN_STORED_ROWS
from sktabembed._fitting.decisions import check_setting
from sktabembed._model.architecture import Architecture
from sktabembed._model.devices import choose_device, choose_precision
from sktabembed._parameters import check_choice, check_integer, check_number
from sktabembed._storage.records import STEP_KINDS
from sktabembed._targets.task import Task
from sktabembed._training.observers import check_callbacks
from sktabembed._training.schedule import SCHEDULES
from sktabembed._training.scoring import find_scorer
from sktabembed.preprocessing import METHODS

MEAN_LOSSES = ("squared_error", "poisson", "gamma", "tweedie", "log_loss")


@dataclass(frozen=True, kw_only=True)
class FitConfig:
    """An estimator's checked parameters, and the other settings of one fit."""

    task: Task
    architecture: Architecture
    categorical_features: Any
    text_features: Any
    derived_features: tuple[str, ...]
    """The kinds of derived feature to screen."""
    monotonic_cst: Any
    time_feature: Any
    scaling: str | None
    max_epochs: int | str
    batch_size: int | str
    learning_rate: float | str
    weight_decay: float | str
    beta_2: float
    schedule: str
    ema_decay: float | None
    cv: Any
    scoring: Any
    patience: int | str | None
    n_members: int | str
    n_neighbors: int
    device: torch.device
    precision: str
    random_state: Any
    verbose: int
    callbacks: list[Any]
    checkpoint_dir: Any
    time_limit: float | None
    deadline: Deadline
    decision_threshold: Any = None
    automatic: frozenset[str] | None = None
    """If the model is a mix of packs, the parameters that each pack may set for itself."""
    packs: Sequence[Architecture] = ()
    """What the ``architecture`` comes to, once the data is known."""
    holdouts: Sequence[Sequence[float]] = ()
    """Pairs of (most rows, number of distinct validation folds), for ``cv="auto"``."""
    min_folds: int = MIN_FOLDS
    """The fewest folds that the rows are cut into, for ``cv="auto"``."""
    feature_steps: Sequence[str] = STEP_KINDS
    """The kinds of feature step that the fit may use."""
    min_stored_rows: int = MIN_STORED_ROWS
    """A level, a word, a mean or an exact value is stored only if this many rows have it."""
    isolates_holdouts: bool = True
    """Whether copies of a validation row, and its target, are kept out of the member's training."""
    combinations_fall_back: bool = True
    """Whether a combination of levels that is rare or unseen gets the statistics of its parts."""
    adds_unscreened: bool = False
    """Whether many derived features are drawn at random, besides those that screening keeps."""
    seeks_local_clock: bool = True
    """Whether a date's hour and weekday are those of its own zone, and not of UTC."""
    expects_shifts: bool = True
    """Whether the fit prepares for later rows and for new groups."""
    schedule_factor: float | None = None
    """The length of schedule that suited a backtest, as a multiple of the starting length."""
    cross_fits_epochs: bool = False
    """Whether a row's out-of-fold prediction is from an epoch that other rows chose."""

    @classmethod
    def checked(
        cls, task: Task, architecture: Architecture, parameters: Mapping[str, Any]
    ) -> "FitConfig":
        """Refuse a bad parameter before any data is read. The time limit runs from this call."""
        check_number("time_limit", parameters["time_limit"], positive=True, also=[None])
        deadline = Deadline.after(parameters["time_limit"])
        device = choose_device(parameters["device"])
        values: dict[str, Any] = {
            **parameters,
            "task": task,
            "architecture": architecture,
            "derived_features": check_kinds(parameters["derived_features"]),
            "device": device,
            "callbacks": check_callbacks(parameters["callbacks"]),
            "deadline": deadline,
        }
        return cls(
            **{field.name: values[field.name] for field in fields(cls) if field.name in values}
        )

    def aside(self, time_share: float, **changes: Any) -> "FitConfig":
        """Return the config of a small further fit, which no callback sees."""
        quiet = replace(self, verbose=0, callbacks=[], scoring=None, cv="auto", holdouts=())
        quiet = replace(quiet, decision_threshold=None)
        limit = self.time_limit and max(self.deadline.seconds_left * time_share, 1e-3)
        return replace(quiet, time_limit=limit, deadline=self.deadline.share(time_share), **changes)

    @property
    def allows_bfloat16(self) -> bool:
        return choose_precision(self.precision, self.device) == "bfloat16"

    def __post_init__(self) -> None:
        check_choice("scaling", self.scaling, (*METHODS, None))
        check_choice("schedule", self.schedule, SCHEDULES)
        for name in ("max_epochs", "batch_size", "n_members"):
            check_integer(name, getattr(self, name), also=["auto"])
        check_member_count(resolve_auto(self.n_members, 1), "n_members")
        check_integer("n_neighbors", self.n_neighbors, 0)
        check_integer("patience", self.patience, also=["auto", None])
        check_number("learning_rate", self.learning_rate, positive=True, also=["auto"])
        check_number("weight_decay", self.weight_decay, also=["auto"])
        check_number("beta_2", self.beta_2, below=1)
        check_number("ema_decay", self.ema_decay, below=1, also=[None])
        if not isinstance(self.verbose, bool):
            check_integer("verbose", self.verbose, 0)
        choose_precision(self.precision, self.device)
        check_cv(self.cv)
        find_scorer(self.scoring)
        check_setting(self.decision_threshold)
        self.architecture.check()
        if check_constraints(self.monotonic_cst):
            self.architecture.check_monotone()
            if self.n_neighbors:
                raise ValueError(
                    "The votes of n_neighbors do not follow monotonic_cst. Use n_neighbors=0."
                )
        if self.n_neighbors and self.task.objective.loss not in MEAN_LOSSES:
            raise ValueError(
                f"n_neighbors averages targets, which suits only the losses {MEAN_LOSSES}; got "
                f"loss={self.task.objective.loss!r}. Use n_neighbors=0."
            )


def resolve_auto(value: Any, automatic: Any) -> Any:
    """Return ``automatic`` for ``"auto"``, and otherwise the value as a plain Python number."""
    if isinstance(value, str):
        return automatic
    return value.item() if isinstance(value, np.generic) else value
