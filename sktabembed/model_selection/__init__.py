"""Out-of-fold predictions for any estimator, and search spaces for ours."""

import copy
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import GroupKFold, check_cv, cross_validate
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, _safe_indexing, get_tags, indexable
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

from sktabembed._compat import publish_functions
from sktabembed._data.data import as_indexable, check_same_order
from sktabembed._data.splits import out_of_fold_mean
from sktabembed._estimators.classifier import PredictsClasses
from sktabembed._estimators.regressor import PredictsValues
from sktabembed._model.foreign import fit_keyword, probabilities
from sktabembed._model.model import PIECE_VALUES
from sktabembed._targets.reading import accuracy, regression_score
from sktabembed._targets.transforms import label_classes
from sktabembed._warnings import each_warning_once
from sktabembed.model_selection._spaces import search_space, suggest_parameters

__all__ = ["FoldEnsemble", "search_space", "suggest_parameters"]


class FoldEnsemble(MetaEstimatorMixin, BaseEstimator):
    """One clone of an estimator for each fold: out-of-fold predictions, and their average.

    A fold's held-out rows are never shown to its model, so they do not pick its epoch either, and
    the scores are not flattered by early stopping.

    Parameters
    ----------
    estimator : estimator or Pipeline
        Any regressor or classifier that ``sklearn.base.clone`` accepts.
    cv : int, splitter or list of index pairs, default=5
        As in ``cross_validate``, so a number of folds does not shuffle. With ``groups`` it keeps
        them whole.
    scoring : str, scorer or None, default=None
        The scorer for ``fold_scores_``; by default the estimator's ``score``.
    n_jobs : int or None, default=None
        Folds to fit at once.

    Attributes
    ----------
    oof_prediction_ : ndarray of shape (n_rows, ...)
        In the order of the input: values, or probabilities in the order of ``classes_``. A row
        held out several times gets their mean, and one never held out gets NaN.
    fold_scores_ : ndarray of shape (n_splits,)
        Weighted by ``sample_weight``, if that is given.
    estimators_ : list of estimators
    classes_ : ndarray
        Of a classifier. A fold that lacks a class gives it the probability 0, and a classifier
        without ``predict_proba`` gives 1 to its prediction. For a multilabel target it has
        a row ``[0, 1]`` for each column.
    n_features_in_, feature_names_in_
        Those of the folds' models.

    Examples
    --------
    >>> from sklearn.dummy import DummyRegressor
    >>> folds = FoldEnsemble(DummyRegressor(), cv=2).fit([[0]] * 4, [1, 3, 5, 7])
    >>> folds.oof_prediction_.tolist(), folds.predict([[0]]).tolist()
    ([6.0, 6.0, 2.0, 2.0], [4.0])
    """

    def __init__(
        self, estimator: Any, *, cv: Any = 5, scoring: Any = None, n_jobs: int | None = None
    ) -> None:
        self.estimator = estimator
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, **params: Any) -> "FoldEnsemble":
        """Fit the folds.

        Parameters
        ----------
        X, y
            As the estimator takes them.
        **params
            ``groups`` goes to the splitter, and to an estimator or last step whose ``fit`` takes
            it. The rest, such as ``sample_weight``, goes to the estimator; with metadata routing
            on, each goes wherever it is requested. Values with one entry a row are split with the
            rows.
        """
        if y is None:
            raise ValueError("FoldEnsemble requires y to be passed, but the target y is None.")
        if isinstance(y, str):
            raise TypeError(f"FoldEnsemble splits tables in memory, so y={y!r} must be the values.")
        if any(name.split("__")[-1] == "offset" for name in params):
            raise ValueError(
                "FoldEnsemble predicts without an offset, so it takes none. For the Poisson loss, "
                "the same fit has y / exposure as y, and the exposure as sample_weight."
            )
        by_row = {k: v for k, v in params.items() if k.endswith(("sample_weight", "groups"))}
        check_same_order(X, y=y, **by_row)
        X, y = indexable(as_indexable(X), as_indexable(y))
        params = {name: as_indexable(value) for name, value in params.items()}
        splits, params = self._split(X, y, params)
        if isinstance(self.scoring, list | tuple | set | dict):
            raise ValueError(f"scoring must be one scorer or its name; got {self.scoring!r}.")
        scorer = check_scoring(self.estimator, self.scoring)
        # Score the folds separately, since cross_validate would not weight the scores.
        self.estimators_ = cross_validate(
            self.estimator,
            X,
            y,
            cv=splits,
            scoring=_no_score,
            n_jobs=self.n_jobs,
            params=params,
            return_estimator=True,
            error_score="raise",
        )["estimator"]
        n_rows, weights = len(np.asarray(y)), params.get("sample_weight")
        held = [np.arange(n_rows)[rows] for _, rows in splits]
        folds = list(zip(self.estimators_, held, strict=True))
        self.fold_scores_ = np.array([_score(scorer, m, X, y, weights, rows) for m, rows in folds])
        if is_classifier(self):
            self._multilabel = type_of_target(y) == "multilabel-indicator"
            self.classes_ = label_classes(np.shape(y)[1]) if self._multilabel else np.unique(y)
        predictions = [self._output(model, _safe_indexing(X, rows)) for model, rows in folds]
        self.oof_prediction_ = out_of_fold_mean(n_rows, held, predictions)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the folds' mean prediction, or the label of their highest mean probability.

        Classifiers with a ``decision_threshold`` use the mean of the folds' thresholds.
        """
        check_is_fitted(self)
        if not is_classifier(self):
            return self._mean(X)
        if self._multilabel:
            return (self._mean(X) > 0.5).astype(int)
        finals = [model[-1] if isinstance(model, Pipeline) else model for model in self.estimators_]
        if isinstance(finals[0], PredictsClasses) and finals[0].decision_threshold is not None:
            # A fold may lack a rare class, and so a cut point.
            fullest = max(finals, key=lambda model: len(model.classes_))
            alike = (m for m in finals if np.array_equal(m.classes_, fullest.classes_))
            threshold = np.mean([model.decision_threshold_ for model in alike], axis=0)
            probabilities = self._mean(X)[:, np.isin(self.classes_, fullest.classes_)]
            return np.asarray(fullest._class_transform.labels(probabilities, threshold))
        pieces = _in_pieces(X, PIECE_VALUES // len(self.classes_))
        return self.classes_[np.concatenate([self._mean(rows).argmax(axis=1) for rows in pieces])]

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the folds' mean probabilities."""
        return self._mean(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy, R² or, for several quantiles, the pinball loss explained."""
        check_same_order(X, y=y, sample_weight=sample_weight)
        predicted = self.predict(X)
        if is_classifier(self):
            return accuracy(y, predicted, sample_weight)
        return regression_score(y, predicted, sample_weight, _quantiles(self.estimators_[0]))

    @property
    def n_features_in_(self) -> int:
        return int(self.estimators_[0].n_features_in_)

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimators_[0].feature_names_in_

    def get_metadata_routing(self) -> MetadataRouter:
        """Route the metadata of ``fit`` to the estimator and the splitter."""
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(
            estimator=self.estimator, method_mapping=MethodMapping().add(caller="fit", callee="fit")
        )
        splitter = GroupKFold() if isinstance(self.cv, Integral) else self.cv
        return router.add(
            splitter=splitter, method_mapping=MethodMapping().add(caller="fit", callee="split")
        )

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), copy.deepcopy(get_tags(self.estimator))
        for name in ("estimator_type", "classifier_tags", "regressor_tags", "target_tags"):
            setattr(tags, name, getattr(inner, name))
        tags.input_tags.allow_nan = inner.input_tags.allow_nan
        tags.input_tags.sparse = inner.input_tags.sparse
        return tags

    def _split(self, X: Any, y: Any, params: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the splits, and the parameters that are left for the estimator."""
        left = {name: value for name, value in params.items() if name != "groups"}
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            groups = routed.splitter.split.get("groups")
            left = params if "groups" in routed.estimator.fit else left
        elif (groups := params.get("groups")) is not None:
            keyword = fit_keyword(self.estimator, "groups")
            left = {keyword: groups} | left if keyword else left
        if isinstance(self.cv, Integral) and groups is not None:
            return list(GroupKFold(self.cv).split(X, y, groups)), left
        cv = check_cv(self.cv, y, classifier=is_classifier(self))
        return list(cv.split(X, y, groups)), left

    @each_warning_once()
    def _mean(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        total = sum(self._output(model, X) for model in self.estimators_)
        return np.asarray(total) / len(self.estimators_)

    def _output(self, model: Any, X: Any) -> np.ndarray:
        if not is_classifier(self):
            return np.asarray(model.predict(X), dtype=np.float64)
        return probabilities(model, X, self.classes_, multilabel=self._multilabel)


def _in_pieces(X: Any, n_rows: int) -> Iterator[Any]:
    """Yield a long table a few rows at a time, and anything else whole."""
    length = getattr(X, "shape", [0])[0]
    if not isinstance(length, int) or length <= n_rows:
        yield X
        return
    (table,) = indexable(as_indexable(X))
    for start in range(0, length, n_rows):
        yield _safe_indexing(table, np.arange(start, min(start + n_rows, length)))


def _quantiles(model: Any) -> Sequence[float]:
    """Return the levels that a model predicts, looking inside pipelines, searches and the like."""
    if isinstance(model, Pipeline):
        return _quantiles(model[-1])
    for name in ("best_estimator_", "regressor_"):
        if hasattr(model, name):
            return _quantiles(getattr(model, name))
    return model._transform.quantiles if isinstance(model, PredictsValues) else ()


def _no_score(estimator: Any, X: Any, y: Any) -> float:
    return np.nan


def _score(scorer: Any, model: Any, X: Any, y: Any, weights: Any, rows: np.ndarray) -> float:
    options = {} if np.ndim(weights) == 0 else {"sample_weight": np.asarray(weights)[rows]}
    X, y = _safe_indexing(X, rows), _safe_indexing(y, rows)
    cure = "Use fewer folds or stratified ones, so that each has every class, or another scoring."
    try:
        with config_context(enable_metadata_routing=False):
            score = float(scorer(model, X, y, **options))
    except ValueError as error:
        raise ValueError(f"A fold cannot be scored: {error}\n{cure}") from error
    if np.isnan(score):
        raise ValueError(f"A fold cannot be scored: its score is NaN. {cure}")
    return score


publish_functions(globals())
