"""The transformers' base class, for numerical input with NaN as the missing value."""

from typing import Any

import narwhals as nw
import numpy as np
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data


class NumericalTransformer(TransformerMixin, BaseEstimator):
    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _read(self, X: Any, *, reset: bool) -> np.ndarray:
        if not reset:
            check_is_fitted(self)
        try:
            values = validate_data(self, X, reset=reset, dtype=np.float64, ensure_all_finite=False)
        except (TypeError, ValueError):
            _refuse_other_kinds(X, type(self).__name__)
            raise
        if (infinite := np.flatnonzero(np.isinf(values).any(axis=0))).size:
            names = getattr(self, "feature_names_in_", range(values.shape[1]))
            raise ValueError(
                f"Column {names[infinite[0]]!r} contains infinity. Replace it with NaN to treat "
                "it as missing, or clip the column to a finite range."
            )
        return values

    def _input_names(self, input_features: Any) -> np.ndarray:
        return OneToOneFeatureMixin.get_feature_names_out(self, input_features)


def _refuse_other_kinds(X: Any, owner: str) -> None:
    frame = nw.from_native(X, eager_only=True, pass_through=True)
    for name, dtype in frame.schema.items() if isinstance(frame, nw.DataFrame) else ():
        if not (dtype.is_numeric() or dtype in (nw.Boolean, nw.Object)):
            raise ValueError(
                f"{owner} takes numbers, and column {name!r} is of type {dtype}. Select the "
                "numerical columns, as with a ColumnTransformer."
            )


def present(column: np.ndarray) -> np.ndarray:
    """Return the values that are not missing, or a single 0 if all are missing."""
    values = column[~np.isnan(column)]
    return values if values.size else np.zeros(1)
