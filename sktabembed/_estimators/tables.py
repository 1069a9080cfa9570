"""The base class of all estimators: reading tables, predicting and storing."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeVar, cast

import numpy as np
import pandas as pd
import torch
from sklearn import get_config
from sklearn.utils import Bunch, Tags, estimator_html_repr
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from sktabembed._columns.changes import warn_of_changes
from sktabembed._columns.matching import (
    are_records,
    check_same_columns,
    read_records,
    warn_of_missing_names,
)
from sktabembed._columns.numbers import DateColumn
from sktabembed._columns.table import Table, read_table
from sktabembed._compat import BaseEstimator, require
from sktabembed._data.reading import HOLDOUT_CALL
from sktabembed._estimators.report import column_report, report_html
from sktabembed._features.encoder import TableEncoder
from sktabembed._fitting.fit import FitResult
from sktabembed._fitting.plan.portfolio import PORTFOLIO, Portfolio
from sktabembed._fitting.plan.spec import Spec
from sktabembed._fitting.plan.stored import plan_frame
from sktabembed._model.devices import device_or_cpu
from sktabembed._model.explaining import explain
from sktabembed._model.importances import feature_importances
from sktabembed._model.model import Model
from sktabembed._parameters import Auto, RandomSeed
from sktabembed._storage.file import Place
from sktabembed._storage.state import model_to_state, restore, save
from sktabembed._targets.task import Task

# The keywords by which other libraries take validation data.
FOREIGN_KEYWORDS = ("eval_set", "validation_data", "valid_sets", "X_valid", "y_valid", "eval_X")
COLUMN_LIST = "list of names, positions or booleans"

Self = TypeVar("Self", bound="TableEstimator")
Method = TypeVar("Method", bound=Callable[..., Any])


def explains_holdouts(fit: Method) -> Method:
    """Wrap ``fit`` so that validation data passed in another library's way gets a clear error."""

    @functools.wraps(fit)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        foreign = [keyword for keyword in FOREIGN_KEYWORDS if keyword in kwargs]
        if foreign or len(args) > 3:
            mistake = f"{foreign[0]}=" if foreign else "holdout by position"
            raise TypeError(f"fit takes no {mistake}. Call {HOLDOUT_CALL}.")
        if "offset" in kwargs and "offset" not in inspect.signature(fit).parameters:
            raise TypeError(
                f"{type(self).__name__} takes no offset. Use TanhEmbedMLPRegressor, or another "
                "regressor that is not an ensemble."
            )
        return fit(self, *args, **kwargs)

    return cast(Method, checked)


class TableReader(BaseEstimator):
    """Remembers the columns that ``fit`` had, and matches later tables to them."""

    column_roles_: dict[str, str]
    """What each column became: ``"number"``, ``"category"``, ``"date"``, ``"text"`` or
    ``"ignored"``."""
    n_features_in_: int
    """The number of columns of ``X``."""
    feature_names_in_: np.ndarray
    """Their names. It is present only if all were strings."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _note_columns(self, table: Table) -> None:
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update(n_features_in_=len(table.columns))
        if table.feature_names is not None:
            self.__dict__.update(feature_names_in_=np.array(table.feature_names, dtype=object))

    def _match(self, X: Any, encoder: TableEncoder) -> Table:
        if are_records(X):
            return read_records(X, encoder.columns, labelled=encoder.labelled)
        return self._check_columns(read_table(X), encoder)

    def _check_columns(self, table: Table, encoder: TableEncoder) -> Table:
        owner, named = type(self).__name__, hasattr(self, "feature_names_in_")
        names = [column.name for column in encoder.columns]
        check_same_columns(table, names, labelled=encoder.labelled, owner=owner)
        warn_of_missing_names(table, fitted_with_names=named, owner=owner)
        return table


class OutOfFoldReport:
    """Fitted attributes. They stand apart, since in a dataclass they would be parameters."""

    oof_prediction_: np.ndarray
    """Values or probabilities for the rows of ``X``, from models, epochs and weights that other
    rows chose. A row that is never held out gets NaN, as most do outside an ensemble unless you set
    ``cv``. If the time is declared, they are the backtest's. It is ``None`` for ``X`` in chunks and
    after ``partial_fit``. Only an ensemble's pickle stores it."""
    oof_score_: float
    """The score of those predictions, or with ``X_val`` of its rows. Without ``scoring`` it is the
    negative loss in the target's units: RMSE, RMSLE, MAE (for Huber too), pinball loss, deviance or
    log loss. A callable loss counts as the default one."""


@dataclass(kw_only=True, eq=False, repr=False)
class TableEstimator(OutOfFoldReport, TableReader):
    effort: Literal["auto", "low", "medium", "high"] = "auto"
    """How much work the fit does. ``"low"`` is one small pack, for trying ideas and for small
    services. ``"high"`` is what a GPU affords, and ``"auto"`` is that on a GPU and ``"medium"`` on
    a CPU. It settles only what is left at ``"auto"``, and does so alike on any device. Of the
    estimators that are no mix of packs, it changes only the members: ``"low"`` has one."""
    random_state: RandomSeed = None
    """A seed repeats a fit that has no ``time_limit`` exactly, on the same machine and number of
    threads. On a GPU, some embeddings repeat only up to rounding."""
    categorical_features: Annotated[Any, f'"auto", "all" or {COLUMN_LIST}'] = "auto"
    """Columns to read as categories, besides those whose dtype or content says so. ``"all"``
    suits a table of integer codes."""
    time_feature: Annotated[Any, '"auto", name, position or None'] = "auto"
    """The column that holds each row's time. A backtest on the latest fifth of the rows then sets
    how later rows are forecast. ``"auto"`` finds it among the dates, years and counters. If you
    name it, the derived features are chosen for later rows too. ``None`` runs no backtest."""
    text_features: Annotated[Any, f'"auto", {COLUMN_LIST}, or None'] = "auto"
    """Columns whose words and parts are read. ``"auto"`` finds free text, names, strings with
    structure such as ``"B/45/S"``, and categories whose levels share words. A list reads just
    those columns, and ``None`` reads none."""
    monotonic_cst: Annotated[Any, "dict, array-like or None"] = None
    """By column name, or one for each column: 1 if the prediction may only rise with it, -1 if it
    may only fall, and 0 if it is free. This holds for every input. For two classes it is about
    the probability of the second; more are refused."""
    device: Annotated[Any, "str or torch.device"] = "auto"
    """Where the networks run. ``"auto"`` is CUDA if it is present, else the CPU."""
    verbose: int | Auto = "auto"
    """``"auto"`` shows a progress bar after three seconds, in a terminal or a notebook, and never
    in a log, a pipe or a parallel worker. 1 shows it at once and anywhere, and an ensemble then
    prints each candidate's score too. 0 shows nothing."""

    _portfolio: ClassVar[Portfolio] = PORTFOLIO

    # With metadata routing on, this makes a search pass its groups to fit, for the inner splits.
    __metadata_request__fit: ClassVar[dict[str, bool]] = {"groups": True}

    @explains_holdouts
    def fit(
        self: Self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the model to a table ``X``, which needs no encoding, and its targets ``y``.

        If the fit fails or is interrupted, the estimator stays as it was.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows, n_columns)
            A pandas, polars or pyarrow table, or an array. It may hold numbers, text, categories,
            booleans, dates and missing values. A pyarrow dataset, a Dask DataFrame or a large
            ``numpy.memmap`` is read in chunks, and need not fit in memory, except for an ensemble.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            For a classifier, any labels or a 0/1 matrix. For a dataset or a Dask DataFrame, the
            name of the target's column, or a list of names; ``sample_weight`` is then a name too.
        sample_weight : array-like of shape (n_rows,), default=None
            Weights in the loss. A row of weight zero is left out altogether.
        X_val, y_val, sample_weight_val : default=None
            A holdout of your own. It replaces ``cv``, so every row of ``X`` is trained on.
        groups : array-like of shape (n_rows,), or the name of a column of X, default=None
            Rows with the same label stay on one side of each split of ``cv``. A named column stays
            a feature.

        Returns
        -------
        self
        """
        holdout = {"X_val": X_val, "y_val": y_val, "sample_weight_val": sample_weight_val}
        self._adopt(self._fit(X=X, y=y, sample_weight=sample_weight, groups=groups, **holdout))
        return self

    def save(self, path: Place) -> None:
        """Write the fitted model to one file, without pickle; :func:`sktabembed.load` opens it.

        ``path`` may be a binary file object. At a path, the file appears whole or not at all. What
        is not plain data, such as a callable or a module of your own, raises a ValueError that
        names it.
        """
        self._refuse_foreign("save()")
        name, parameters = type(self).__name__, self.get_params(deep=False)
        if type(self).__module__ != "sktabembed":
            raise ValueError(f"save() cannot store your own class {name}. Use pickle or joblib.")
        if callable(parameters.get("decision_threshold")):  # A file holds no code, but its result.
            parameters["decision_threshold"] = self._fitted.threshold
        save(path, name, parameters, self.__getstate__())

    def to_onnx(self, path: Place) -> None:
        """Write one ONNX graph from raw columns to predictions, to serve without torch.

        Each column is an input of shape ``(n_rows,)`` named after it, optional for an identifier:
        strings for text and text categories, and float64 for all else, with dates as Unix seconds
        and a further input for each further unit of a number and for an ``offset``. The outputs are
        ``prediction``, or ``label`` and ``probabilities``. It needs the ``onnx`` extra. As for
        ``save``, ``path`` may be a binary file object.
        """
        self._refuse_foreign("to_onnx()")
        if torch.__version__ < "2.7":  # torch compares versions by their numbers.
            raise ImportError(
                f"to_onnx needs torch 2.7 or later, and this is torch {torch.__version__}. Upgrade "
                "torch, or save() the model and export it where torch is newer."
            )
        for module in ("onnx", "onnxscript"):
            require(module, "onnx")
        from sktabembed._onnx.export import export

        export(self._fitted, path)

    def explain(self, X: Any) -> Bunch:
        """Attribute each row's prediction to the columns of ``X``, by Shapley values.

        The values are on the prediction's scale: the target's units at an offset of 0, or
        probabilities. ``shap.Explanation(**result)`` takes them to shap's plots.

        Their sum is exact, and the shares are sampled. Beyond 100 columns, gradients share out a
        few large steps, which keeps the time in proportion to the columns. That moves the values
        by about 1% of their norm for a regressor and 7% for a classifier; by 2,000 columns, halving
        the samples makes that about 4% and 14%.

        Returns
        -------
        result : Bunch
            ``values`` of shape ``(n_rows, n_columns)``; ``base_values`` of shape ``(n_rows,)``,
            the mean prediction, which with a row's values adds up to its prediction; ``data``,
            the values of ``X``; and ``feature_names``. Two classes have the values of the second.
            More classes, targets or quantiles add a last axis to the first two.
        """
        return explain(self._fitted, self._read(X))

    def column_report(self) -> pd.DataFrame:
        """Tell how each column was read, what was made of it, and how much it matters.

        Returns
        -------
        report : DataFrame
            Indexed by column, in the order of ``X``. It has the ``role``, as in ``column_roles_``;
            ``read_as``, in words; ``features``, a list of names; ``importance``, as in
            ``feature_importances_``; ``solo_score``, the share of the target's variance that the
            column explains alone; ``possible_leak``, if that is nearly all; and ``is_time``, for
            ``time_feature_``. What was not measured is NaN.
        """
        return column_report(self._fitted, getattr(self, "feature_importances_", None))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's share of the rise in the validation loss when it is shuffled."""
        return feature_importances(self._fitted)

    @property
    def effort_(self) -> str:
        """The ``effort`` that was used, with ``"auto"`` resolved."""
        return self._fitted.effort

    @property
    def plan_(self) -> pd.DataFrame:
        """A row for each pack or candidate: its ``name``, ``members``, layer ``sizes``,
        ``optimizer``, planned ``epochs`` and ``weight``, and the ``reason`` for this choice."""
        return plan_frame(self._fitted)

    @property
    def derived_features_(self) -> list[str]:
        """The features that were made from the columns, such as ``"debt / assets"``."""
        encoder = self._fitted.encoder
        listed = (step for step in encoder.steps if step.is_listed)
        return [feature.name for step in listed for feature in step.features(encoder.columns)]

    @property
    def time_feature_(self) -> str | None:
        """The name of the time column."""
        column = self._fitted.time_column
        return None if column is None else self._fitted.encoder.columns[column].name

    @property
    def series_features_(self) -> list[str] | None:
        """The columns that tell series apart: none if there is one series, and ``None`` if the
        table has no series."""
        model = self._fitted
        if not (model.later and model.later.forecasters):
            return None
        return [model.encoder.columns[j].name for j in model.later.forecasters[0].index.columns]

    @property
    def backtest_(self) -> Bunch | None:
        """The ``start`` and ``end`` of the period that was held out, its ``n_rows``, and the
        ``score`` on it: by ``scoring``, or else the negative loss, as for ``oof_score_``. The
        ``naive_score`` is that of last season's value or of the last value, if that is better."""
        model = self._fitted
        if model.backtest is None:
            return None
        record = Bunch(**vars(model.backtest))
        column = None if model.time_column is None else model.encoder.columns[model.time_column]
        if isinstance(column, DateColumn) or getattr(column, "parts", None):
            zone = "UTC" if getattr(column, "is_zoned", False) else None
            record.update({k: pd.Timestamp(record[k], unit="s", tz=zone) for k in ("start", "end")})
        return record

    def __dir__(self) -> list[str]:
        """Hide importances that are not stored, since a notebook's display reads every name."""
        is_stored = "_model" in vars(self) and self._fitted.importances is not None
        names = (
            name for name in object.__dir__(self) if is_stored or name != "feature_importances_"
        )
        return [name for name in names if hasattr(self, name)]

    @available_if(lambda _: get_config()["display"] == "diagram")
    def _repr_html_(self) -> str:
        """Add the column report to scikit-learn's diagram, without computing importances."""
        diagram = str(estimator_html_repr(self))
        if not self.__sklearn_is_fitted__():
            return diagram
        importances = None if self._fitted.importances is None else self.feature_importances_
        return diagram + report_html(column_report(self._fitted, importances))

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        html = {"text/html": self._repr_html_()} if hasattr(self, "_repr_html_") else {}
        return {"text/plain": repr(self), **html}

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        if "_model" in state:
            state["_model"] = model_to_state(state["_model"])
            # pickle refuses a generator such as cv=KFold().split(X), which the fit has used up.
            state |= {name: [] for name, value in state.items() if inspect.isgenerator(value)}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_model" in state:
            self.__dict__.update(restore(state, device_or_cpu(self.device)))

    @property
    def _fitted(self) -> Model:
        check_is_fitted(self)
        return cast(Model, vars(self)["_model"])

    def _task(self) -> Task:
        raise NotImplementedError

    def _fit(self, **arguments: Any) -> FitResult:
        raise NotImplementedError

    def _spec_of(self, names: list[str], **others: Any) -> Spec:
        parameters = {name: getattr(self, name) for name in names}
        parameters["decision_threshold"] = getattr(self, "decision_threshold", None)
        return Spec.checked(self._task(), parameters, portfolio=self._portfolio, **others)

    def _adopt(self, result: FitResult, *, first: bool = True) -> None:
        """Set the fitted attributes; ``first`` is false for a later call of ``partial_fit``."""
        if first:
            self.__dict__.pop("_progress", None)
            self._note_columns(result.table)
        roles = {column.name: column.role for column in result.model.encoder.columns}
        self.__dict__.update(result.attributes, column_roles_=roles, _model=result.model)

    def _refuse_foreign(self, method: str) -> None:
        if names := self._fitted.foreign_names:
            raise ValueError(
                f"{method} cannot store your own estimators {names}. Use pickle or joblib, or "
                "refit with estimators='auto'."
            )

    def _predict(self, table: Table) -> np.ndarray:
        return self._fitted.predict(table)

    def _read(self, X: Any, *, is_chunk: bool = False) -> Table:
        """Read rows to predict on. A whole table, unlike a chunk, is checked for drift too."""
        model, table = self._fitted, self._match(X, self._fitted.encoder)
        if not is_chunk:
            warn_of_changes(model.encoder.columns, table, time_column=model.time_column)
        return table
