"""Explanations and importances, in the user's columns and units."""

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from sktabembed._columns.table import Table
from sktabembed._model.explaining import shapley_values
from sktabembed._model.importances import background_importances
from sktabembed._model.model import Model
from sktabembed._targets.transforms import ValueTransform


class NoImportancesError(AttributeError, ValueError):
    """An AttributeError, so that ``hasattr`` is false, whose message gives the reason."""


def explain(model: Model, table: Table) -> Bunch:
    values, bases = _standardized_values(model, table)
    if model.later is not None and (rows := np.flatnonzero(model.horizons(table))).size:
        # The adjustment for rows after the training period is credited to the time column.
        rest = model.predict_standardized(table.take(rows)) - bases[rows] - values[rows].sum(axis=1)
        (bases if model.later.column is None else values[:, model.later.column])[rows] += rest
    if isinstance(transform := model.target_transform, ValueTransform):
        values, bases = _in_target_units(values, bases, transform)
    if values.shape[2] == 1:
        values, bases = values[..., 0], bases[..., 0]
    return Bunch(
        values=values, base_values=bases, data=_raw_values(table), feature_names=table.names
    )


def _standardized_values(model: Model, table: Table) -> tuple[np.ndarray, np.ndarray]:
    values = np.zeros((len(table), len(table.columns), model.target_transform.n_outputs))
    bases = np.zeros_like(values[:, 0])
    for weight, predictor in zip(model.weights, model.predictors.values(), strict=True):
        its_values, its_bases = shapley_values(predictor, table)
        values += weight * its_values
        bases += weight * its_bases
    if model.fallback and (rows := model.new_groups(table)).size:
        values[rows], bases[rows] = _standardized_values(model.fallback.model, table.take(rows))
    if model.mean_prediction is None:
        return values, bases
    return _from_the_mean(values, bases, model.mean_prediction)


def feature_importances(model: Model) -> np.ndarray:
    if (totals := model.importances) is None:
        try:
            models = zip(model.weights, model.predictors.values(), strict=True)
            totals = np.sum([w * background_importances(p, w) for w, p in models], 0)
        except ValueError as error:
            raise NoImportancesError(*error.args) from None
    totals = totals.clip(min=0)
    return np.asarray(totals / (totals.sum() or 1))


def _from_the_mean(
    values: np.ndarray, bases: np.ndarray, mean: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Move the base from the background rows' mean prediction to the training rows'.

    They differ where the background rows pull apart columns that go together, such as a start and
    an end. Those columns get large values, so the difference is shared in proportion to the values.
    """
    sizes = np.abs(values)
    totals = sizes.sum(axis=1)
    shifts = np.where(totals > 0, bases - mean, 0)
    return values + sizes * (shifts / np.where(totals > 0, totals, 1))[:, None], bases - shifts


def _in_target_units(
    values: np.ndarray, bases: np.ndarray, transform: ValueTransform
) -> tuple[np.ndarray, np.ndarray]:
    """Rescale to the target's units, by the transform's slope from the base to the prediction."""
    rises = values.sum(axis=1)
    rises[np.abs(rises) < 1e-6] = 1e-6
    start, end = (transform.decode(ends).reshape(bases.shape) for ends in (bases, bases + rises))
    return values * ((end - start) / rises)[:, None], start


def _raw_values(table: Table) -> np.ndarray:
    """Return the table's values for shap: floats if all are numbers, else floats and strings."""
    columns = [column.values for column in table.columns]
    if all(values.dtype.kind in "biuf" for values in columns):
        return np.column_stack(columns).astype(np.float64)
    raw = np.empty((len(table), len(columns)), dtype=object)
    for j, values in enumerate(columns):
        is_number = values.dtype.kind in "iuf"
        raw[:, j] = values.astype(float) if is_number else pd.Series(values).map(str).to_numpy()
        raw[pd.isna(values), j] = np.nan if is_number else "nan"  # One type, to be sorted.
    return raw
