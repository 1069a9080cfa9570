"""The base class of every estimator but the ensembles."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Annotated, Any, Literal, TypeVar, get_args

import numpy as np
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags

from sktabembed._columns.table import Table
from sktabembed._compat import BaseEstimator, TransformerMixin
from sktabembed._data.data import read_data, with_offset
from sktabembed._data.sources import open_source
from sktabembed._estimators.applying import apply, keeps_dask_lazy
from sktabembed._estimators.tables import TableEstimator
from sktabembed._fitting.cross_fitting import cross_fit
from sktabembed._fitting.fit import FitResult, fit_model
from sktabembed._fitting.incremental import fit_chunk
from sktabembed._fitting.plan.spec import Spec
from sktabembed._model.architecture import Architecture
from sktabembed._parameters import Auto, Splits, check_choice
from sktabembed._storage.state import BY_ROW
from sktabembed._warnings import each_warning_once
from sktabembed.preprocessing import Scaling

Self = TypeVar("Self", bound="EmbeddingEstimator")

Representation = Literal["hidden", "embeddings"]
REPRESENTATIONS = get_args(Representation)


class TrainingReport:
    """The fitted attributes. They stand apart, since in a dataclass they would be parameters."""

    history_: list[dict[str, Any]]
    """One record for each epoch, with means over the members; ready for ``pandas.DataFrame``."""
    best_epochs_: np.ndarray
    """The epoch that each member kept, counting from 1."""
    n_iter_: int
    """Epochs run."""
    stop_reason_: Literal["max_epochs", "patience", "time_limit"]
    """The parameter that ended the training."""
    member_weights_: np.ndarray
    """Each member's weight in a prediction: equal, unless the validation rows favour some."""
    neighbor_weight_: float
    """The neighbours' share of a prediction."""
    n_parameters_: int
    """Trained parameters of all the members together."""
    training_step_: Literal["compiled", "autograd"]
    """Which training step ran. The compiled one is for the tanh MLP on a CPU, in longer fits."""
    max_epochs_: int
    """The ``max_epochs`` that was used, with ``"auto"`` resolved."""
    batch_size_: int
    """The ``batch_size`` that was used, with ``"auto"`` resolved."""
    learning_rate_: float
    """The ``learning_rate`` that was used, with ``"auto"`` resolved."""
    weight_decay_: float
    """The ``weight_decay`` that was used, with ``"auto"`` resolved."""
    n_members_: int
    """The ``n_members`` that was used, with ``"auto"`` resolved."""
    d_embedding_: int
    """The ``d_embedding`` that was used, with ``"auto"`` resolved."""
    precision_: str
    """The ``precision`` that was used, with ``"auto"`` resolved."""


@dataclass(kw_only=True, eq=False, repr=False)
class EmbeddingEstimator(TrainingReport, TransformerMixin, TableEstimator):
    time_limit: float | None = None
    """Seconds for the whole of ``fit``. The schedule is shortened to end in time."""
    category_encoding: Literal["auto", "onehot", "lookup", "codes"] = "auto"
    """``"auto"`` is one-hot, or a lookup table where tokens are needed. A column of more than 64
    levels also gets out-of-fold target statistics, and keeps only its frequent levels. An
    ordered one also gets its rank."""
    scaling: Scaling | None = "quantile"
    """The method of :class:`~sktabembed.preprocessing.FeatureScaler`. Use ``None`` after a
    scaler of your own; thresholds start in [-1, 1]."""
    cv: Splits = "auto"
    """What is held out; the members take the splits in turn. ``"auto"`` gives each member a fold,
    a twelfth to a fifth of the rows, stratified or in whole ``groups``. ``None`` holds
    out nothing. A ``TimeSeriesSplit`` declares the time, and its last split is the backtest's."""
    scoring: Annotated[Any, "str, scorer or None"] = None
    """A scikit-learn scorer that picks each member's epoch, in place of the loss."""
    patience: int | Auto | None = "auto"
    """Stop when no member has improved for this many epochs. ``"auto"`` stops once the held-out
    loss has clearly turned upwards, and ``None`` runs every epoch."""
    n_members: int | Auto = "auto"
    """Networks to train side by side and average. ``"auto"`` is the number of splits if you set
    ``cv``, and otherwise depends on the backbone. The MLP has 5, and ``TanhEmbedMLP…``
    has a few of each of several shapes."""
    max_epochs: int | Auto = "auto"
    """Length of the schedule. ``"auto"`` starts from the number of rows, and doubles a trapezoid
    schedule while the held-out loss is still falling fast."""
    batch_size: int | Auto = "auto"
    """Most rows in a step. ``"auto"`` grows with the number of rows, and is at least 256 for
    RealMLP and TabR."""
    learning_rate: float | Auto = "auto"
    """AdamW's peak rate. ``"auto"`` depends on the backbone, and for RealMLP on the task."""
    weight_decay: float | Auto = "auto"
    """AdamW's decay of the backbone's weight matrices. ``"auto"`` depends on the backbone."""
    beta_2: float = 0.95
    """AdamW's decay of the squared gradients."""
    schedule: Literal["trapezoid", "cosine", "constant"] = "trapezoid"
    """``"trapezoid"`` warms up, stays flat, and falls to zero over the last 30% of the epochs."""
    ema_decay: float | None = 0.99
    """Decay, at each step, of the moving average of the weights that is validated and kept."""
    n_neighbors: int = 0
    """If positive (try 16), blend in the targets of the nearest training rows in the learned
    representation, by a weight chosen on the held-out rows. **The model, its pickle and its
    saved file then hold training rows**, 30,000 at most."""
    representation: Representation = "hidden"
    """What ``transform`` returns: the last hidden layer, or what the backbone reads."""
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    """Precision of the backbone's matrix products in training. ``"auto"`` is bfloat16 if native.
    A caller's autocast, default dtype and default device have no effect."""
    callbacks: Annotated[Sequence[Any] | None, "list of skorch callbacks or None"] = None
    """Callbacks that observe, such as loggers. Clones of the estimator share them."""
    checkpoint_dir: str | os.PathLike[str] | None = None
    """A folder in which ``fit`` keeps its state, and from which the same call goes on after an
    interruption. A checkpoint of other data or parameters is refused."""

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """Fit, and return representations of ``X`` that do not leak each row's target.

        As with ``TargetEncoder``, this differs from ``fit(X, y).transform(X)``: it is cross-fitted,
        by five more networks, so that a model fitted on it is not too confident.
        """
        if open_source(X) is not None and not isinstance(X, np.ndarray):
            raise TypeError(
                "fit_transform needs X in memory. Call fit, and then transform on other rows."
            )
        fitted = apply(self.fit(X, y, **fit_params), "_represent", X)
        return cross_fit(self._spec(), fit_params | {"X": X, "y": y}, self._representation, fitted)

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
        names = [f"member{i}_{name}" for i, outputs in enumerate(members) for name in outputs]
        return np.array(names, dtype=object)

    @property
    def device_(self) -> str:
        """Where the fitted network is."""
        return str(self._fitted.packs[0].network.device)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what tells of single rows. An ensemble's pickle keeps it, for stacking."""
        return {k: None if k in BY_ROW else v for k, v in super().__getstate__().items()}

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

    def _spec(self) -> Spec:
        check_choice("representation", self.representation, REPRESENTATIONS)
        # The presets and the general estimators each declare derived_features, with their default.
        names = [*(field.name for field in fields(EmbeddingEstimator)), "derived_features"]
        return self._spec_of(names, architecture=self._architecture(), automatic=self._automatic())

    def _automatic(self) -> frozenset[str] | None:
        """Return the parameters that each pack of a mix may choose, or ``None`` if it is no mix."""
        return None

    def _fit(self, **arguments: Any) -> FitResult:
        identity = self.get_params(deep=False) | {"class": type(self).__name__}
        identity.pop("decision_threshold", None)  # It does not change what is trained.
        return fit_model(self._spec(), identity, **arguments)

    @each_warning_once()
    def _partial_fit(
        self, X: Any, y: Any, sample_weight: Any, *, classes: Any = None, offset: Any = None
    ) -> None:
        if open_source(X) is not None and not isinstance(X, np.ndarray):
            raise TypeError(
                "partial_fit takes one chunk in memory. Give this table to fit instead."
            )
        spec, old = self._spec(), vars(self).get("_model")
        data = with_offset(read_data(X, y, sample_weight, spec.task), offset, spec.task.objective)
        if old is not None:
            self._check_columns(data.table, old.encoder)
        history, progress = getattr(self, "history_", []), getattr(self, "_progress", {})
        result = fit_chunk(spec, data, classes, old=old, history=history, progress=progress)
        self._adopt(result, first=old is None)

    def _represent(self, table: Table) -> np.ndarray:
        model, kind = self._fitted, self._representation
        runs = [partial(p.run, partial(p.represent, representation=kind)) for p in model.packs]
        pieces = (model.encoder.transform(table.take(rows)) for rows in model.pieces(table))
        return np.concatenate([np.hstack([run(encoded) for run in runs]) for encoded in pieces])

    def _architecture(self) -> Architecture:
        """Return the embedding and the backbone that the parameters describe."""
        raise NotImplementedError


# This must go around the wrapper for `set_output`, which is added when the class is created.
EmbeddingEstimator.transform = keeps_dask_lazy(EmbeddingEstimator.transform)  # type: ignore[method-assign]
