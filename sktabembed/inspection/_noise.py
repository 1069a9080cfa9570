"""How a score falls when the numerical values of new rows are corrupted."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from sklearn.metrics import check_scoring
from sklearn.utils import check_random_state

from sktabembed._columns.matching import check_same_columns
from sktabembed._columns.table import Table, read_table
from sktabembed._parameters import as_list, check_choice, check_integer, refuse

NOISES = ("gaussian", "swap", "zero")


def noise_scores(
    estimators: Any,
    X: Any,
    y: Any,
    *,
    noise: str | Sequence[str] = NOISES,
    rates: Sequence[float] = (0, 0.1, 0.2, 0.3, 0.4, 0.5),
    scoring: Any = None,
    X_train: Any = None,
    n_repeats: int = 3,
    random_state: Any = 0,
) -> pd.DataFrame:
    """Score fitted models on copies of ``X`` in which random numbers are replaced.

    Parameters
    ----------
    estimators : estimator or dict of estimators by name
        Of any library. All see the same corrupted tables.
    X, y
        Rows that the models were not trained on. Columns of a numerical dtype are corrupted.
    noise : str or sequence of str, default=("gaussian", "swap", "zero")
        The replacement: a draw around zero with the column's standard deviation, another row's
        value, or zero.
    rates : sequence of float
        The chances of a value being replaced.
    scoring : str, scorer or None, default=None
    X_train : table or None, default=None
        Where the standard deviations are measured; by default in ``X``.
    n_repeats : int, default=3
    random_state : int, RandomState or None, default=0

    Returns
    -------
    DataFrame
        With the columns ``model``, ``noise``, ``rate``, ``repeat`` and ``score``.
    """
    models = (
        estimators if isinstance(estimators, Mapping) else {type(estimators).__name__: estimators}
    )
    for kind in as_list(noise):
        check_choice("noise", kind, NOISES)
    if not all(0 <= rate <= 1 for rate in rates):
        refuse("rates", rates, "numbers from 0 to 1")
    check_integer("n_repeats", n_repeats)
    table = read_table(X)
    numbers = _numbers(table)
    if not numbers:
        raise ValueError("X has no column of a numerical dtype to corrupt. Pass a frame that has.")
    reference = numbers
    if X_train is not None:
        training = read_table(X_train)
        check_same_columns(training, table.names, labelled=table.is_labelled, owner="X_train")
        reference = _numbers(training)
    spreads = {j: np.nanstd(reference.get(j, values)) for j, values in numbers.items()}
    rng, records = check_random_state(random_state), []
    for kind, rate, repeat in itertools.product(as_list(noise), rates, range(n_repeats)):
        noisy, n_rows = {}, len(table)
        for j, values in numbers.items():
            spread = spreads[j] if kind == "gaussian" else 0
            others = rng.permutation(values) if kind == "swap" else rng.normal(0, spread, n_rows)
            noisy[j] = np.where(rng.random_sample(n_rows) < rate, others, values)
        rows = _with_columns(X, noisy)
        for name, model in models.items():
            score = check_scoring(model, scoring)(model, rows, y)
            records.append((name, kind, rate, repeat, score))
    return pd.DataFrame(records, columns=["model", "noise", "rate", "repeat", "score"])


def _numbers(table: Table) -> dict[int, np.ndarray]:
    columns = enumerate(table.columns)
    numbers = {j: c.values.astype(np.float64) for j, c in columns if c.values.dtype.kind in "iuf"}
    return {j: values for j, values in numbers.items() if not np.isnan(values).all()}


def _with_columns(X: Any, columns: dict[int, np.ndarray]) -> Any:
    if isinstance(X, pd.DataFrame):
        X = X.copy()
        for j, values in columns.items():
            X.isetitem(j, values)
        return X
    frame = nw.from_native(X, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        array = np.array(X, dtype=np.float64)
        array[:, list(columns)] = np.column_stack(list(columns.values()))
        return array
    backend = frame.implementation
    series = [nw.new_series(frame.columns[j], v, backend=backend) for j, v in columns.items()]
    return frame.with_columns(*series).to_native()
