"""The ensemble estimators, which blend many models fitted on the same folds."""

from dataclasses import dataclass, fields
from numbers import Integral
from typing import Annotated, Any, Literal, get_args

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor

from sktabembed._columns.roles import check_constraints
from sktabembed._data.sources import open_source
from sktabembed._estimators.classifier import PredictsClasses
from sktabembed._estimators.regressor import PredictsValues
from sktabembed._estimators.tables import TableEstimator
from sktabembed._fitting.fit import FitResult, fit_model
from sktabembed._fitting.plan.portfolio import PORTFOLIO_NAMES
from sktabembed._parameters import Splits, check_choice, is_sequence, refuse
from sktabembed._targets.objective import Objective, PlainLoss
from sktabembed._targets.task import Classification, Regression


class CandidateReport:
    """A fitted attribute. It stands apart, since in a dataclass it would be a parameter."""

    candidate_oof_: dict[str, np.ndarray]
    """As ``oof_prediction_``, for each candidate that was fitted, by name."""


@dataclass(kw_only=True, eq=False, repr=False)
class Ensemble(CandidateReport, TableEstimator):
    time_limit: float | None = None
    """Seconds for the whole of ``fit``. Candidates are fitted, best first, until it is up, and
    more of them than without a limit. With ``None`` the work depends only on the data."""
    estimators: Annotated[Any, '"auto", "neural" or list'] = "auto"
    """``"neural"`` is several kinds of network, and ``"auto"`` adds histogram boosting and extra
    trees. A list holds ``(name, estimator)`` pairs of your own, either of these strings, and
    the names of single built-in candidates, such as ``"neighbors"``. Each that you name gets a
    share of the ``time_limit``, and a seed if its ``random_state`` is ``None``. Under
    ``monotonic_cst``, only the built-in candidates that support it are fitted."""
    cv: Splits = "auto"
    """The folds that every candidate is fitted on. ``"auto"`` is eight shuffled ones, or six
    or seven on a large table, stratified or in whole ``groups``. ``None`` holds out nothing, and
    the weights are then equal."""
    scoring: Annotated[Any, "str, scorer or None"] = None
    """A scikit-learn scorer that ranks the candidates and chooses among blends. ``None`` is the
    negative loss, as for ``oof_score_``."""
    n_jobs: int | None = None
    """Candidates to fit at once, through joblib. Otherwise each uses torch's threads."""

    def _fit(self, **arguments: Any) -> FitResult:
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            refuse("n_jobs", self.n_jobs, "a number of workers, or -1 for one a core", [None])
        if open_source(arguments["X"]) is not None and not isinstance(arguments["X"], np.ndarray):
            raise TypeError(
                "An ensemble needs X in memory. Load it, or a sample of it; or fit a "
                "TanhEmbedMLPRegressor or TanhEmbedMLPClassifier, which read it in chunks."
            )
        names = [field.name for field in fields(Ensemble)]
        spec = self._spec_of(names, estimators=self._checked_estimators())
        return fit_model(spec, {}, **arguments, in_memory=True)

    def predict_candidates(self, X: Any) -> dict[str, np.ndarray]:
        """Return each candidate's values or probabilities, to blend them yourself.

        The form is that of ``candidate_oof_``, but only the candidates in ``weights_`` are kept to
        predict. What ``predict`` adds for later rows and for new groups is left out.
        """
        model, table = self._fitted, self._read(X)
        names, decode = list(model.predictors), model.target_transform.decode
        pieces = [dict(model.predict_each(table.take(rows), names)) for rows in model.pieces(table)]
        return {n: decode(np.concatenate([p[n] for p in pieces], dtype=np.float64)) for n in names}

    @property
    def leaderboard_(self) -> pd.DataFrame:
        """A row for each candidate, best first.

        It has the ``name``, out-of-fold ``score``, ``weight``, ``seconds`` and ``status``, which
        says why it was not fitted. A backtest adds ``forward_score`` and ``forward_weight``, which
        are those for later rows.
        """
        frame = pd.DataFrame(self._fitted.leaderboard)
        return frame.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    @property
    def weights_(self) -> pd.Series:
        """The shares of the candidates that the model keeps, by name."""
        model = self._fitted
        return pd.Series(model.weights, list(model.predictors), name="weight", copy=True)

    def _checked_estimators(self) -> list[Any]:
        """Return ``estimators`` as a list of built-in names and ``(name, estimator)`` pairs."""
        listed = [self.estimators] if isinstance(self.estimators, str) else self.estimators
        if not is_sequence(listed) or not len(listed):
            refuse("estimators", listed, "a list of (name, estimator) pairs", list(PORTFOLIO_NAMES))
        names: set[str] = set()
        known = [*PORTFOLIO_NAMES, *self._portfolio.by_name]
        for item in listed:
            if isinstance(item, str) and item in known:
                continue
            if not (isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)):
                refuse("Each of estimators", item, "a (name, estimator) pair", known)
            name, estimator = item
            if name in names or name.partition(" #")[0] in self._portfolio.by_name:
                raise ValueError(f"The name {name!r} in estimators is taken. Choose another.")
            if check_constraints(self.monotonic_cst):
                raise ValueError(
                    f"monotonic_cst cannot be imposed on your own estimator {name!r}. Leave it "
                    "out, or constrain it by its own parameters in an ensemble without ours."
                )
            names.add(name)
            self._check_kind(name, estimator)
        return list(listed)

    def _check_kind(self, name: str, estimator: Any) -> None:
        if isinstance(estimator, type) or not hasattr(estimator, "predict"):
            raise TypeError(f"{name!r} in estimators must be an instance with fit and predict.")
        clone(estimator)
        is_other_kind = is_regressor if is_classifier(self) else is_classifier
        if hasattr(estimator, "__sklearn_tags__") and is_other_kind(estimator):
            kind = "classifier" if is_classifier(self) else "regressor"
            raise TypeError(f"{name!r} in estimators must be a {kind}; got {estimator!r}.")


@dataclass(kw_only=True, eq=False, repr=False)
class EnsembleRegressor(PredictsValues, Ensemble):
    loss: PlainLoss = "squared_error"
    """What the networks, the boosting and the blend minimise. ``"squared_log_error"`` is that of
    ``log(1 + y)``, which your own estimators then get as ``y``. Tweedie's power is 1.5."""

    def _task(self) -> Regression:
        check_choice("In an ensemble, unlike TanhEmbedMLP…, loss", self.loss, get_args(PlainLoss))
        return Regression(Objective.for_regression(self.loss, None))


@dataclass(kw_only=True, eq=False, repr=False)
class EnsembleClassifier(PredictsClasses, Ensemble):
    loss: Literal["log_loss"] = "log_loss"
    """The only one that the trees can follow. To blend for another metric, set ``scoring``."""

    def _task(self) -> Classification:
        check_choice("In an ensemble, unlike TanhEmbedMLP…, loss", self.loss, ["log_loss"])
        return Classification(Objective(self.loss), self.class_weight, calibrate=True)
