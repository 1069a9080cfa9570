"""Read and check everything that is passed to ``fit``."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import numpy as np

from sktabembed._columns.names import check_same_columns
from sktabembed._columns.table import Table, read_table
from sktabembed._columns.targets import read_weights

HOLDOUT_CALL = "fit(X, y, X_val=X_val, y_val=y_val)"
FOREIGN_KEYWORDS = ("eval_set", "validation_data", "valid_sets", "X_valid", "y_valid", "eval_X")

Method = TypeVar("Method", bound=Callable[..., Any])
TargetReader = Callable[[Any, int, str], np.ndarray]


@dataclass(frozen=True)
class Data:
    table: Table
    y: np.ndarray
    weights: np.ndarray
    """Those of the loss, which include the class weights."""
    given_weights: np.ndarray
    """The user's sample weights alone, for a scorer."""
    is_weighted: bool


def read_data(
    X: Any, y: Any, sample_weight: Any, read_target: TargetReader, suffix: str = ""
) -> Data:
    table = read_table(X, "X" + suffix)
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None. Call fit(X, y).")
    target = read_target(y, len(table), "y" + suffix)
    weights = read_weights(sample_weight, len(table), "sample_weight" + suffix)
    return Data(table, target, weights, weights, sample_weight is not None)


def read_holdout(
    X_val: Any, y_val: Any, sample_weight_val: Any, read_target: TargetReader, training: Data
) -> Data | None:
    if X_val is None and y_val is None and sample_weight_val is None:
        return None
    if X_val is None or y_val is None:
        raise ValueError(f"A holdout needs both X_val and y_val: call {HOLDOUT_CALL}.")
    holdout = read_data(X_val, y_val, sample_weight_val, read_target, "_val")
    names = [column.name for column in training.table.columns]
    try:
        labelled = training.table.labels is not None
        check_same_columns(holdout.table, names, labelled=labelled, owner="fit")
    except ValueError as error:
        raise ValueError(
            "X_val must have the columns of X. At the end of a Pipeline, it has to go through the "
            "earlier steps too: enable metadata routing and use Pipeline(..., "
            f"transform_input=['X_val']).\n{error}"
        ) from None
    if holdout.y.shape[1:] != training.y.shape[1:]:
        raise ValueError(
            f"y_val has shape {holdout.y.shape} and y has {training.y.shape}. Give both the same "
            "target columns."
        )
    return holdout


def explains_holdouts(fit: Method) -> Method:
    """Answer a holdout that is passed in another library's way with the right call."""

    @functools.wraps(fit)
    def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
        foreign = [keyword for keyword in FOREIGN_KEYWORDS if keyword in kwargs]
        if foreign or len(args) > 3:
            given = f"{foreign[0]}=" if foreign else "holdout by position"
            raise TypeError(f"fit takes no {given}. Call {HOLDOUT_CALL}.")
        return fit(self, *args, **kwargs)

    return cast(Method, checked)
