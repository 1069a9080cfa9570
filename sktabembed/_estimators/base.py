"""The base class of the estimators that train networks alone."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags

from sktabembed._columns.table import Table
from sktabembed._data.data import read_data, with_offset
from sktabembed._data.sources import open_source
from sktabembed._estimators.applying import apply, keeps_dask_lazy
from sktabembed._estimators.tables import TableEstimator
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.cross_fitting import cross_fit
from sktabembed._fitting.decisions import check_two_classes, kept_threshold
from sktabembed._fitting.finishing.finish import FitResult
from sktabembed._fitting.fit import fit_model
from sktabembed._fitting.partial import fit_chunk
from sktabembed._model.architecture import Architecture
from sktabembed._parameters import check_choice
from sktabembed._targets.task import Task
from sktabembed._warnings import each_warning_once

Self = TypeVar("Self", bound="EmbeddingEstimator")

REPRESENTATIONS = ("hidden", "embeddings")


@dataclass(kw_only=True, eq=False, repr=False)
class EmbeddingEstimator(TransformerMixin, TableEstimator):
    """The parameters and attributes that these estimators share.

    Parameters
    ----------
    categorical_features : "auto", "all" or list of names, positions or booleans, default="auto"
        Columns to read as categories, besides those whose dtype or content says so. ``"all"``
        suits a table of integer codes.
    text_features : "auto", list of names, positions or booleans, or None, default="auto"
        Columns whose words and parts are read. ``"auto"`` finds free text, names, strings with
        structure such as ``"B/45/S"``, and categories whose levels share words. A list reads just
        those columns, and ``None`` reads none.
    category_encoding : {"auto", "onehot", "lookup", "codes"}, default="auto"
        ``"auto"`` is one-hot, or a lookup table where tokens are needed; a column of more than 64
        levels also gets out-of-fold target statistics, and keeps only its frequent levels, and an
        ordered one also gets its rank.
    derived_features : "auto", list of str or None
        The kinds of feature to try, from ``"ratios"``, ``"differences"``, ``"products"``,
        ``"deviations"`` (a number against its level's mean), ``"counts"``, ``"crosses"`` and
        ``"codes"`` (whole numbers as levels). One is kept only if it helps on rows that did not
        choose it. The presets default to ``"auto"``, which tries all, and the others to ``None``.
    monotonic_cst : dict, array-like or None, default=None
        By column name, or one for each column: 1 if the prediction may only rise with it, -1 if it
        may only fall, and 0 if it is free. This holds for every input. For two classes it is about
        the probability of the second; more are refused.
    time_feature : "auto", name, position or None, default="auto"
        The column that holds each row's time. A backtest on the latest fifth of the rows then sets
        the weights, trend, probabilities and intervals of later rows. ``"auto"`` finds it among
        the dates, or in a counter that never falls. If you name it, the epochs and the derived
        features are chosen for later rows too. ``None`` runs no backtest.
    scaling : {"quantile", "minmax", "normal", "robust"} or None, default="quantile"
        The method of :class:`~sktabembed.preprocessing.FeatureScaler`. Use ``None`` after a
        scaler of your own; thresholds start in [-1, 1].
    max_epochs : int or "auto", default="auto"
        Length of the schedule. ``"auto"`` starts from the number of rows, and doubles a trapezoid
        while the held-out loss is still falling fast.
    batch_size : int or "auto", default="auto"
        Most rows in a step. ``"auto"`` grows with the number of rows, and is at least 256 for
        RealMLP and TabR.
    learning_rate, weight_decay : float or "auto", default="auto"
        AdamW's peak rate, and its decay of the backbone's weight matrices. ``"auto"`` depends on
        the backbone, and for RealMLP on the task.
    beta_2 : float, default=0.95
        AdamW's decay of the squared gradients.
    schedule : {"trapezoid", "cosine", "constant"}, default="trapezoid"
        ``"trapezoid"`` warms up, stays flat, and falls to zero over the last 30% of the epochs.
    ema_decay : float or None, default=0.99
        Decay, at each step, of the moving average of the weights that is validated and kept.
    cv : "auto", int, splitter, list of index pairs or None, default="auto"
        What is held out; the members take the splits in turn. ``"auto"`` gives each member a fold,
        a twelfth to a fifth of the rows, stratified or in whole ``groups``. ``None`` holds
        out nothing. A ``TimeSeriesSplit`` declares the time, and its last split is the backtest's.
    scoring : str, scorer or None, default=None
        A scikit-learn scorer that picks each member's epoch, in place of the loss.
    patience : int, "auto" or None, default="auto"
        Stop when no member has improved for this many epochs. ``"auto"`` stops once the held-out
        loss has clearly turned upwards, and ``None`` runs every epoch.
    time_limit : float or None, default=None
        Seconds for the whole of ``fit``. The schedule is shortened to end in time.
    n_members : int or "auto", default="auto"
        Networks to train side by side and average. ``"auto"`` is the number of splits of a given
        ``cv``, and otherwise depends on the backbone. The MLP has 5, and ``TanhEmbedMLP…``
        has a few in each of several unlike packs. With a time column, one more pack is added.
    n_neighbors : int, default=0
        If positive (try 16), blend in the targets of the nearest training rows in the learned
        representation, by a weight chosen on the held-out rows. **The model, its pickle and its
        saved file then hold training rows**, 30,000 at most.
    representation : {"hidden", "embeddings"}, default="hidden"
        What ``transform`` returns: the last hidden layer, or what the backbone reads.
    device : str, default="auto"
        A torch device. ``"auto"`` is CUDA if it is present, else the CPU.
    precision : {"auto", "float32", "bfloat16"}, default="auto"
        Precision of the backbone's matrix products in training. ``"auto"`` is bfloat16 if native.
        A caller's autocast, default dtype and default device have no effect.
    random_state : int, RandomState, Generator or None, default=None
        A seed repeats the fit exactly, given the same machine and number of threads; on a GPU,
        some embeddings repeat only up to rounding.
    verbose : int, default=0
        1 shows a progress bar.
    callbacks : list of skorch callbacks or None, default=None
        Callbacks that observe, such as loggers. Clones of the estimator share them.
    checkpoint_dir : str, path or None, default=None
        A folder in which ``fit`` keeps its state, and from which the same call goes on after an
        interruption. A checkpoint of other data or parameters is refused.

    Attributes
    ----------
    history_ : list of dict
        One record for each epoch, with means over the members; ready for ``pandas.DataFrame``.
    best_epochs_ : ndarray of shape (n_members,)
        The epoch that each member kept, counting from 1.
    n_iter_ : int
        Epochs run.
    stop_reason_ : {"max_epochs", "patience", "time_limit"}
    column_roles_ : dict
        What each column became: ``"number"``, ``"category"``, ``"date"``, ``"text"`` or
        ``"ignored"``.
    derived_features_ : list of str
        The features that were made from the columns, such as ``"debt / assets"``.
    time_feature_ : str or None
        The name of the time column.
    backtest_ : Bunch or None
        The ``start`` and ``end`` of the period that was held out, its ``n_rows``, and the ``score``
        on it: by ``scoring``, or else the negative RMSE or log loss.
    feature_importances_ : ndarray of shape (n_features,)
        Each column's share of the rise in the validation loss when it is shuffled.
    member_weights_ : ndarray of shape (n_members,)
        The members' weights in a prediction: equal, unless the validation rows favour some.
    neighbor_weight_ : float
        The neighbours' share of a prediction.
    n_parameters_ : int
        Trained parameters of all the members together.
    max_epochs_, batch_size_, learning_rate_, weight_decay_, n_members_, d_embedding_, precision_
        The values that were used, ``"auto"`` resolved.
    training_step_ : {"compiled", "autograd"}
        Which training step ran. The compiled one is for the tanh MLP on a CPU, in longer fits.
    device_ : str
        Where the fitted network is.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Present if the columns of ``X`` had string names.
    """

    categorical_features: Any = "auto"
    text_features: Any = "auto"
    category_encoding: str = "auto"
    monotonic_cst: Any = None
    time_feature: Any = "auto"
    scaling: str | None = "quantile"
    max_epochs: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: float | str = "auto"
    weight_decay: float | str = "auto"
    beta_2: float = 0.95
    schedule: str = "trapezoid"
    ema_decay: float | None = 0.99
    cv: Any = "auto"
    scoring: Any = None
    patience: int | str | None = "auto"
    time_limit: float | None = None
    n_members: int | str = "auto"
    n_neighbors: int = 0
    representation: str = "hidden"
    device: Any = "auto"
    precision: str = "auto"
    random_state: Any = None
    verbose: int = 0
    callbacks: Sequence[Any] | None = None
    checkpoint_dir: str | os.PathLike[str] | None = None

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, and return representations of ``X`` that do not hold each row's own target.

        As with ``TargetEncoder``, this differs from ``fit(X, y).transform(X)``: it is cross-fitted,
        by five more networks, so that a model fitted on it is not too confident.
        """
        if open_source(X) is not None and not isinstance(X, np.ndarray):
            raise TypeError(
                "fit_transform needs X in memory. Call fit, and then transform on other rows."
            )
        fitted = apply(self.fit(X, y, **fit_params), "_represent", X)
        names = ("sample_weight", "X_val", "y_val", "sample_weight_val", "groups")
        arguments = dict.fromkeys(names) | fit_params | {"X": X, "y": y}
        return cross_fit(self._config(), arguments, self._representation, fitted)

    def transform(self, X: Any) -> Any:
        """Return the members' learned representations side by side, in float32.

        Those of the training rows have seen the target. For those rows, use ``fit_transform``.
        """
        return apply(self, "_represent", X)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the outputs: ``member<i>_hidden<j>``, or ``member<i>_<column>_embedding<j>``."""
        packs = self._fitted.packs
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # Only to check them.
        members: list[list[str]] = []
        for pack in packs:
            members += [pack.output_names(self._representation)] * pack.network.n_members
        names = [f"member{i}_{name}" for i, own in enumerate(members) for name in own]
        return np.array(names, dtype=object)

    @property
    def device_(self) -> str:
        return str(self._fitted.packs[0].network.device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __sklearn_clone__(self: Self) -> Self:
        # Callbacks are shared, since a copied pruning callback would report to a copied study.
        without_callbacks = object.__new__(type(self))
        without_callbacks.__dict__.update(vars(self), callbacks=None)
        twin: Self = BaseEstimator.__sklearn_clone__(without_callbacks)
        twin.callbacks = self.callbacks
        return twin

    @property
    def _representation(self) -> str:
        check_choice("representation", self.representation, REPRESENTATIONS)
        return self.representation

    def _config(self) -> FitConfig:
        check_choice("representation", self.representation, REPRESENTATIONS)
        # The presets and the general estimators each declare derived_features, with their default.
        names = [*EmbeddingEstimator._get_param_names(), "derived_features"]
        parameters = {name: getattr(self, name) for name in names}
        return FitConfig.checked(self._task(), self._architecture(), parameters)

    def _fit(self, **arguments: Any) -> FitResult:
        identity = self.get_params(deep=False) | {"class": type(self).__name__}
        identity.pop("decision_threshold", None)  # It does not change what is trained.
        return fit_model(self._config(), identity, **arguments)

    @each_warning_once()
    def _partial_fit(
        self, X: Any, y: Any, sample_weight: Any, *, classes: Any = None, offset: Any = None
    ) -> None:
        if open_source(X) is not None and not isinstance(X, np.ndarray):
            raise TypeError(
                "partial_fit takes one chunk in memory. Give this table to fit instead."
            )
        config, old = self._config(), vars(self).get("_model")
        data = with_offset(
            read_data(X, y, sample_weight, config.task), offset, config.task.objective
        )
        if old is not None:
            self._check_columns(data.table)
        history, progress = getattr(self, "history_", []), getattr(self, "_progress", {})
        threshold = kept_threshold(config.decision_threshold, old)
        result = fit_chunk(config, data, classes, old=old, history=history, progress=progress)
        if threshold is not None:
            check_two_classes(result.model.target_transform)
            result.model.threshold = threshold
        self._adopt(result, first=old is None)

    def _represent(self, table: Table) -> np.ndarray:
        model, kind = self._fitted, self._representation
        runs = [partial(p.run, partial(p.represent, representation=kind)) for p in model.packs]
        pieces = (model.encoder.transform(table.take(rows)) for rows in model.pieces(table))
        return np.concatenate([np.hstack([run(encoded) for run in runs]) for encoded in pieces])

    def _empty_result(self, method: str) -> pd.Series | pd.DataFrame:
        if method == "_represent":
            return pd.DataFrame(columns=self.get_feature_names_out(), dtype=np.float32)
        return super()._empty_result(method)

    def _architecture(self) -> Architecture:
        """Return the embedding and the backbone that the parameters describe."""
        raise NotImplementedError

    def _task(self) -> Task:
        raise NotImplementedError


# Wrapped after the class is made, since scikit-learn adds its own wrapper at that point.
EmbeddingEstimator.transform = keeps_dask_lazy(EmbeddingEstimator.transform)  # type: ignore[method-assign]
