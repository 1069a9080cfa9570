"""An estimator's parameters, checked and frozen: what a plan is made from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from sktabembed._columns.roles import check_constraints
from sktabembed._data.splits import MIN_FOLDS, check_cv, check_member_count
from sktabembed._features.derived.screening import check_kinds
from sktabembed._fitting.context import Candidate
from sktabembed._fitting.plan.portfolio import MIXED, PORTFOLIO, Portfolio, tanh_mlp
from sktabembed._fitting.rows import FeaturePlan
from sktabembed._model.architecture import Architecture
from sktabembed._model.devices import choose_device, choose_precision
from sktabembed._parameters import check_choice, check_integer, check_number, is_scorer
from sktabembed._targets.task import Task
from sktabembed._training.observers import check_callbacks
from sktabembed._training.schedule import SCHEDULES
from sktabembed._training.scoring import find_scorer
from sktabembed.preprocessing import METHODS

MEAN_LOSSES = ("squared_error", "poisson", "gamma", "tweedie", "log_loss")


@dataclass(frozen=True)
class Folds:
    """How ``cv="auto"`` cuts the rows."""

    n_holdouts: int | None = None
    """The distinct folds that the members take turns to hold out, or ``None`` for one each."""
    min_folds: int = MIN_FOLDS


@dataclass(frozen=True, kw_only=True)
class Spec:
    """A field has the meaning of the parameter of its name, and the default network's default."""

    task: Task
    features: FeaturePlan
    architecture: Architecture = field(default_factory=tanh_mlp)
    automatic: frozenset[str] | None = MIXED
    """The parameters that each pack of a mix may set for itself, or ``None`` to have no mix."""
    effort: str = "medium"
    """``checked`` settles ``"auto"`` by the device. Nothing else in a plan depends on that."""
    max_epochs: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: float | str = "auto"
    weight_decay: float | str = "auto"
    beta_2: float = 0.95
    schedule: str = "trapezoid"
    ema_decay: float | None = 0.99
    patience: int | str | None = "auto"
    n_members: int | str = "auto"
    n_neighbors: int = 0
    cv: Any = "auto"
    scoring: Any = None
    decision_threshold: Any = None
    estimators: Sequence[Any] | None = None
    """``None`` unless this is an ensemble."""
    n_jobs: int | None = None
    time_limit: float | None = None
    device: Any = "cpu"
    precision: str = "auto"
    random_state: Any = None
    verbose: int | str = 0
    callbacks: Any = None
    checkpoint_dir: Any = None
    portfolio: Portfolio = PORTFOLIO
    candidates: Sequence[Candidate] = ()
    """If they are already chosen, as by a checkpoint, ``make_plan`` keeps these and the folds."""
    folds: Folds = Folds()

    @classmethod
    def checked(cls, task: Task, parameters: Mapping[str, Any], **others: Any) -> "Spec":
        """Take the ``parameters`` that are fields, and refuse a bad one before any data is read."""
        kinds = check_kinds(parameters.get("derived_features", "auto"))
        features = replace(
            FeaturePlan(**_fields_of(FeaturePlan, parameters)), derived_features=kinds
        )
        spec = cls(task=task, features=features, **_fields_of(cls, parameters) | others)
        spec._check()
        usual = "medium" if choose_device(spec.device).type == "cpu" else "high"
        return replace(spec, effort=usual) if spec.effort == "auto" else spec

    def aside(self, **changes: Any) -> "Spec":
        """Return the parameters of a side fit, which makes its own holdouts and has no scorer."""
        folds = replace(self.folds, n_holdouts=None)
        plain = replace(self, cv="auto", folds=folds, scoring=None, decision_threshold=None)
        return replace(plain, **changes)

    @property
    def is_constrained(self) -> bool:
        return bool(check_constraints(self.features.monotonic_cst))

    def _check(self) -> None:
        check_number("time_limit", self.time_limit, positive=True, also=[None])
        choose_precision(self.precision, choose_device(self.device))
        check_callbacks(self.callbacks)
        check_choice("scaling", self.features.scaling, (*METHODS, None))
        check_choice("effort", self.effort, ("auto", *self.portfolio.efforts))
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
            check_integer("verbose", self.verbose, 0, also=["auto"])
        check_cv(self.cv)
        find_scorer(self.scoring)
        if is_scorer(self.decision_threshold):
            find_scorer(self.decision_threshold, "decision_threshold")
        self.architecture.check()
        if self.is_constrained:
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


def _fields_of(kind: Any, parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {f.name: parameters[f.name] for f in fields(kind) if f.name in parameters}
