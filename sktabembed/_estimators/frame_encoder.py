"""``FrameEncoder``: our reading of a raw frame, for any model."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from sktabembed._columns.changes import warn_of_changes
from sktabembed._columns.matching import (
    are_records,
    check_same_columns,
    read_records,
    warn_of_missing_names,
)
from sktabembed._columns.table import read_table
from sktabembed._estimators.presets import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._fitting.frame_encoding import fit_encoding
from sktabembed._model.trees import tree_inputs
from sktabembed._parameters import check_choice
from sktabembed._storage.records import read_encoder, write_encoder
from sktabembed._warnings import each_warning_once

TARGET_TYPES = ("auto", "continuous", "binary", "multiclass")
# A target of whole numbers is taken for classes if it has at most this many values.
MAX_CLASSES = 10


class FrameEncoder(TransformerMixin, BaseEstimator):
    """Turn a raw frame into the numbers that the ensemble's own trees get.

    Numbers, dates, categories and text are read as the estimators read them. The result is float32
    and has no missing values. A category becomes its levels' order by mean target.

    Some features use the target, so ``fit_transform`` gives each row those that other rows made,
    as scikit-learn's ``TargetEncoder`` does. It differs from ``fit(X, y).transform(X)``.

    Parameters
    ----------
    target_type : {"auto", "continuous", "binary", "multiclass"}, default="auto"
        ``"auto"`` takes text, and whole numbers of up to ten values, for classes.
    categorical_features, text_features, derived_features : default="auto"
        As in :class:`TanhEmbedMLPRegressor`.
    random_state : int, RandomState, Generator or None, default=None
        Seed of the folds, and of the search for derived features.

    Attributes
    ----------
    column_roles_ : dict
        What each column became.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features,)
        Present if the columns of ``X`` had string names.

    Examples
    --------
    >>> import pandas as pd
    >>> from sktabembed import FrameEncoder
    >>> X = pd.DataFrame({"city": ["Oslo", "Lyon"] * 3, "kilos": [1, 2, None, 4, 5, 6]})
    >>> FrameEncoder().fit(X, [1.5, 7, 2, 8, 1, 9]).get_feature_names_out().tolist()
    ['kilos', 'kilos_missing', 'city']
    """

    def __init__(
        self,
        *,
        target_type: str = "auto",
        categorical_features: Any = "auto",
        text_features: Any = "auto",
        derived_features: Any = "auto",
        random_state: Any = None,
    ) -> None:
        self.target_type = target_type
        self.categorical_features = categorical_features
        self.text_features = text_features
        self.derived_features = derived_features
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, groups: Any = None) -> "FrameEncoder":
        """Learn the features. Rows with the same label in ``groups`` stay in one fold."""
        self._fit(X, y, groups)
        return self

    def fit_transform(self, X: Any, y: Any, *, groups: Any = None) -> np.ndarray:
        """Fit, and encode each row by what the targets of the other folds say."""
        return self._fit(X, y, groups)

    @each_warning_once()
    def transform(self, X: Any) -> np.ndarray:
        """Encode new rows, which may also be dicts."""
        check_is_fitted(self)
        encoder, owner = self._encoder, type(self).__name__
        if are_records(X):
            table = read_records(X, encoder.columns, labelled=encoder.labelled)
        else:
            table, names = read_table(X), list(self.column_roles_)
            check_same_columns(table, names, labelled=encoder.labelled, owner=owner)
            named = hasattr(self, "feature_names_in_")
            warn_of_missing_names(table, fitted_with_names=named, owner=owner)
        warn_of_changes(encoder.columns, table)
        return tree_inputs(encoder.transform(table), self._level_values)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each output after the columns that it is made from."""
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        numbers, _, flags, categories = ([f.name for f in own] for own in self._encoder.described)
        n_binary = len(self._encoder.binary)
        flags[n_binary:] = [f"{name}_missing" for name in flags[n_binary:]]
        names, counts = [], Counter[str]()
        for name in numbers + flags + categories or ["constant"]:
            counts[name] += 1
            names.append(name if counts[name] == 1 else f"{name}_{counts[name]}")
        return np.array(names, dtype=object)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.target_tags.required = True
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
        check_choice("target_type", self.target_type, TARGET_TYPES)
        table, shared = read_table(X), self.get_params(deep=False)
        kind = shared.pop("target_type")
        has_classes = _looks_like_classes(y) if kind == "auto" else kind != "continuous"
        default = TanhEmbedMLPClassifier if has_classes else TanhEmbedMLPRegressor
        config = default(**shared, cv=None, time_feature=None, device="cpu")._config()
        self._encoder, self._level_values, crossed = fit_encoding(config, X, y, groups)
        self.column_roles_ = {column.name: column.role for column in self._encoder.columns}
        self.n_features_in_ = len(table.columns)
        self.__dict__.pop("feature_names_in_", None)
        if table.feature_names is not None:
            self.feature_names_in_ = np.array(table.feature_names, dtype=object)
        return crossed


def _looks_like_classes(y: Any) -> bool:
    array = np.asarray(y)
    if array.ndim == 0 or array.size != len(array):  # Several targets are read as numbers.
        return False
    values = pd.Series(array.ravel()).infer_objects()
    if values.dtype.kind not in "iuf":
        return True
    return bool(2 < values.nunique() <= MAX_CLASSES and (values % 1 == 0).all())
