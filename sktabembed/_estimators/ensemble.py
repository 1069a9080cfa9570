"""The ensemble estimators, which blend many models fitted on the same folds."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier, is_regressor

from sktabembed._ensemble.fit import fit_ensemble
from sktabembed._ensemble.portfolio import PORTFOLIOS, built_in, is_built_in
from sktabembed._estimators.classifier import PredictsClasses
from sktabembed._estimators.presets import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._estimators.public import public_estimator
from sktabembed._estimators.regressor import PredictsValues
from sktabembed._estimators.tables import TableEstimator
from sktabembed._features.monotone import check_constraints
from sktabembed._fitting.finishing.finish import FitResult
from sktabembed._parameters import is_sequence, refuse


@dataclass(kw_only=True, eq=False, repr=False)
class Ensemble(TableEstimator):
    """What the two ensembles share.

    Parameters
    ----------
    time_limit : float or None, default=None
        Seconds for the whole of ``fit``. Candidates are fitted, best first, until it is up, and
        more of them than without a limit. With ``None`` the work depends only on the data.
    estimators : "auto", "neural" or list, default="auto"
        ``"neural"`` is several kinds of network, and ``"auto"`` adds histogram boosting and extra
        trees. A list holds ``(name, estimator)`` pairs of your own, either of these strings, and
        the names of single built-in candidates, such as ``"neighbors"``. Each that you name
        gets a share of the ``time_limit``.
    cv : "auto", int, splitter, list of index pairs or None, default="auto"
        The folds that every candidate is fitted on. ``"auto"`` is eight shuffled ones, stratified
        or in whole ``groups``. ``None`` holds out nothing, and the weights are then equal.
    scoring : str, scorer or None, default=None
        A scikit-learn scorer that ranks the candidates and chooses among blends. ``None`` is the
        negative RMSE or log loss.
    categorical_features, text_features, time_feature : default="auto"
        As in :class:`TanhEmbedMLPRegressor`.
    monotonic_cst : dict, array-like or None, default=None
        As in :class:`TanhEmbedMLPRegressor`. Only built-in candidates that support it are fitted.
    n_jobs : int or None, default=None
        Candidates to fit at once, through joblib. Otherwise each uses torch's threads.
    device : str, default="auto"
        A torch device for the networks. ``"auto"`` is CUDA if it is present, else the CPU.
    random_state : int, RandomState, Generator or None, default=None
        Without a ``time_limit``, a seed repeats the fit. It also seeds your own estimators,
        wherever their ``random_state`` is ``None``.
    verbose : int, default=0
        1 prints each candidate's score, and the time left.

    Attributes
    ----------
    leaderboard_ : DataFrame
        A row for each candidate, best first: its ``name``, out-of-fold ``score``, ``weight``,
        ``seconds`` and ``status``, which says why it was not fitted. After a backtest it also has
        ``forward_score`` and ``forward_weight``, which are those for later rows.
    weights_ : Series
        The shares of the candidates that the model keeps, by name.
    oof_prediction_ : ndarray of shape (n_rows, ...)
        Values or probabilities for the rows of ``X``, from models, epochs and weights that other
        rows chose. A row that no fold holds out gets NaN.
    candidate_oof_ : dict
        The same for each candidate that was fitted, by name. ``save`` stores neither of the two.
    oof_score_ : float
        The score of ``oof_prediction_``; with ``X_val``, that of its rows. If the time is declared,
        all three are the backtest's.
    time_feature_, backtest_
        As in :class:`TanhEmbedMLPRegressor`.
    column_roles_ : dict
        What each column became.
    derived_features_ : list of str
        The features that were made from the columns, such as ``"debt / assets"``.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the rise in the validation loss when it is shuffled.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Present if the columns of ``X`` had string names.
    """

    time_limit: float | None = None
    estimators: Any = "auto"
    cv: Any = "auto"
    scoring: Any = None
    categorical_features: Any = "auto"
    text_features: Any = "auto"
    monotonic_cst: Any = None
    time_feature: Any = "auto"
    n_jobs: int | None = None
    device: Any = "auto"
    random_state: Any = None
    verbose: int = 0

    def _fit(self, **arguments: Any) -> FitResult:
        if self.n_jobs is not None and not (isinstance(self.n_jobs, Integral) and self.n_jobs):
            refuse("n_jobs", self.n_jobs, "a number of workers, or -1 for one a core", [None])
        shared = self.get_params(deep=False)
        del shared["estimators"], shared["n_jobs"]
        default = TanhEmbedMLPClassifier if is_classifier(self) else TanhEmbedMLPRegressor
        config, estimators = default(**shared)._config(), self._checked_estimators()
        return fit_ensemble(config, estimators, self.device, self.n_jobs, **arguments)

    def predict_candidates(self, X: Any) -> dict[str, np.ndarray]:
        """Return each candidate's own values or probabilities, to blend them yourself.

        The form is that of ``candidate_oof_``, but only the candidates in ``weights_`` are kept to
        predict. What ``predict`` adds for later rows and for new groups is left out.
        """
        model, table = self._fitted, self._read(X)
        parts: dict[str, list[np.ndarray]] = {name: [] for name in model.predictors}
        for rows in model.pieces(table):
            inputs: dict[int, Any] = {}
            for name, one in model.predictors.items():
                if (key := id(one.encoder)) not in inputs:
                    inputs[key] = one.encoder.transform(table.take(rows))
                coded = one.predict(inputs[key]).astype(np.float64)
                parts[name].append(model.target_transform.decode(coded))
        return {name: np.concatenate(own) for name, own in parts.items()}

    @property
    def leaderboard_(self) -> pd.DataFrame:
        frame = pd.DataFrame(self._fitted.leaderboard)
        return frame.sort_values("score", ascending=False, kind="stable", ignore_index=True)

    @property
    def weights_(self) -> pd.Series:
        return pd.Series(
            self._fitted.weights, list(self._fitted.predictors), name="weight", copy=True
        )

    def _checked_estimators(self) -> list[Any]:
        """Return the names of portfolios and the pairs, as a list."""
        given = [self.estimators] if isinstance(self.estimators, str) else self.estimators
        if not is_sequence(given) or not len(given):
            refuse("estimators", given, "a list of (name, estimator) pairs", list(PORTFOLIOS))
        names: set[str] = set()
        known = [*PORTFOLIOS, *built_in()]
        for item in given:
            if isinstance(item, str) and item in known:
                continue
            if not (isinstance(item, tuple | list) and len(item) == 2 and isinstance(item[0], str)):
                refuse("Each of estimators", item, "a (name, estimator) pair", known)
            name, estimator = item
            if name in names or is_built_in(name):
                raise ValueError(f"The name {name!r} in estimators is taken. Choose another.")
            if check_constraints(self.monotonic_cst):
                raise ValueError(
                    f"monotonic_cst cannot be imposed on your own estimator {name!r}. Leave it "
                    "out, or constrain it by its own parameters in an ensemble without ours."
                )
            names.add(name)
            self._check_kind(name, estimator)
        return list(given)

    def _check_kind(self, name: str, estimator: Any) -> None:
        if isinstance(estimator, type) or not hasattr(estimator, "predict"):
            raise TypeError(f"{name!r} in estimators must be an instance with fit and predict.")
        clone(estimator)
        is_other_kind = is_regressor if is_classifier(self) else is_classifier
        if hasattr(estimator, "__sklearn_tags__") and is_other_kind(estimator):
            kind = "classifier" if is_classifier(self) else "regressor"
            raise TypeError(f"{name!r} in estimators must be a {kind}; got {estimator!r}.")


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TabEmbedEnsembleRegressor(PredictsValues, Ensemble):
    """Regression by a blend of networks and trees: the best model that a time limit allows.

    >>> from sklearn.datasets import make_friedman1
    >>> from sktabembed import TabEmbedEnsembleRegressor
    >>> X, y = make_friedman1(300, n_features=5, random_state=0)
    >>> model = TabEmbedEnsembleRegressor(time_limit=3, random_state=0).fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.5
    True
    """


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TabEmbedEnsembleClassifier(PredictsClasses, Ensemble):
    """Classification by a blend of networks and trees: the best model that a time limit allows.

    >>> from sklearn.datasets import load_iris
    >>> from sktabembed import TabEmbedEnsembleClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TabEmbedEnsembleClassifier(time_limit=3, random_state=0).fit(X, y)
    >>> model.predict_proba(X).shape, model.oof_prediction_.shape
    ((150, 3), (150, 3))
    """
