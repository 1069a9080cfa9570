"""``FrameEncoder``: our reading of a raw frame, for any model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar, get_args

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sktabembed._columns.changes import warn_of_changes
from sktabembed._columns.table import read_table
from sktabembed._compat import TransformerMixin
from sktabembed._estimators.tables import TableReader
from sktabembed._fitting.cross_fitting import fit_encoding
from sktabembed._fitting.plan.spec import Spec
from sktabembed._model.trees import tree_inputs
from sktabembed._parameters import Auto, RandomSeed, check_choice
from sktabembed._storage.records import read_encoder, write_encoder
from sktabembed._targets.task import default_task
from sktabembed._warnings import each_warning_once

Self = TypeVar("Self", bound="FrameEncoding")
TargetType = Literal["auto", "continuous", "binary", "multiclass"]
# A target of whole numbers is taken for classes if it has at most this many values.
MAX_CLASSES = 10


@dataclass(kw_only=True, eq=False, repr=False)
class FrameEncoding(TransformerMixin, TableReader):
    target_type: TargetType = "auto"
    """``"auto"`` takes text, and whole numbers of up to ten values, for classes."""
    categorical_features: Annotated[Any, '"auto", "all" or list'] = "auto"
    """As in :class:`TanhEmbedMLPRegressor`."""
    text_features: Annotated[Any, '"auto", list or None'] = "auto"
    """As in :class:`TanhEmbedMLPRegressor`."""
    derived_features: Sequence[str] | Auto | None = "auto"
    """As in :class:`TanhEmbedMLPRegressor`."""
    random_state: RandomSeed = None
    """Seed of the folds, and of the search for derived features."""

    def fit(self: Self, X: Any, y: Any, *, groups: Any = None) -> Self:
        """Learn the features. Rows with the same label in ``groups`` stay in one fold."""
        self._fit(X, y, groups)
        return self

    def fit_transform(self, X: Any, y: Any, *, groups: Any = None) -> np.ndarray:
        """Fit, and encode each row with target statistics from the other folds alone."""
        return self._fit(X, y, groups)

    @each_warning_once()
    def transform(self, X: Any) -> np.ndarray:
        """Encode new rows, which may also be dicts."""
        check_is_fitted(self)
        table = self._match(X, self._encoder)
        warn_of_changes(self._encoder.columns, table)
        return tree_inputs(self._encoder.transform(table), self._level_values)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each output after the columns that it is made from."""
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)  # Only to check them.
        numbers, _, flags, categories = ([f.name for f in fs] for fs in self._encoder.described)
        n_binary = len(self._encoder.binary)
        flags[n_binary:] = [f"{name}_missing" for name in flags[n_binary:]]
        names, counts = [], Counter[str]()
        for name in numbers + flags + categories or ["constant"]:
            counts[name] += 1
            names.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags

    def __getstate__(self) -> dict[str, Any]:
        state = dict(vars(self))
        return state | {"_encoder": write_encoder(self._encoder)} if "_encoder" in state else state

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_encoder" in state:
            self._encoder = read_encoder(state["_encoder"])

    def _fit(self, X: Any, y: Any, groups: Any) -> np.ndarray:
        check_choice("target_type", self.target_type, get_args(TargetType))
        table, shared = read_table(X), self.get_params(deep=False)
        kind = shared.pop("target_type")
        has_classes = _looks_like_classes(y) if kind == "auto" else kind != "continuous"
        shared |= {"cv": None, "time_feature": None}
        spec = Spec.checked(default_task(has_classes=has_classes), shared, automatic=None)
        self._encoder, self._level_values, crossed = fit_encoding(spec, X, y, groups)
        self.column_roles_ = {column.name: column.role for column in self._encoder.columns}
        self._note_columns(table)
        return crossed


def _looks_like_classes(y: Any) -> bool:
    array = np.asarray(y)
    if array.ndim == 0 or array.size != len(array):  # Several targets are read as numbers.
        return False
    values = pd.Series(array.ravel()).infer_objects()
    if values.dtype.kind not in "iuf":
        return True
    return bool(2 < values.nunique() <= MAX_CLASSES and (values % 1 == 0).all())
