"""Shapley values of the user's columns.

Each permutation turns a background row into the row to explain, one column at a time, and credits
each column with the change in the prediction. The mean over many permutations estimates the Shapley
values (Štrumbelj and Kononenko, 2014). A prediction is a sum over the members, so each member gets
different permutations, and many members cost no more than one.

That takes a prediction for each column, so its time grows with the square of their number. On a
wide table, a pack instead changes many columns in each of a few steps, and divides a step's change
among them by the gradients. Those are for the backbone's inputs, not the embedding's, so that sharp
thresholds count in full.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.utils import Bunch
from torch import Tensor

from sktabembed._columns.table import Table
from sktabembed._features.columnwise import ColumnwiseEncoder
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._model.foreign import PooledValues
from sktabembed._model.model import Model, Predictor
from sktabembed._model.pack import Pack
from sktabembed._nn.inputs import Batch
from sktabembed._runtime import default_modes
from sktabembed._targets.transforms import ValueTransform

N_PERMUTATIONS = 120
# With more columns than this, a pack takes each permutation in N_STEPS steps.
MAX_WALKED, N_STEPS = 100, 6
# Beyond this many columns it takes fewer permutations too, down to half of them.
MAX_PERMUTED = 1000
# Each member tries this many background rows first, to find the columns that matter most.
N_TRIED = 4
# The most rows and values mixed at a time, and the most predictions kept in memory.
MAX_MIXED, MAX_VALUES, MAX_HELD = 6144, 1 << 21, 1 << 20

# Each column's change, and the first prediction, by member, row and permutation.
Walk = tuple[np.ndarray, np.ndarray]


class RowMixer:
    """Predicts rows that take some columns from one row and the rest from another.

    Rows are in the form of ``converter.of``, in which each value belongs to a single column.
    """

    def __init__(self, model: Predictor) -> None:
        self.model, encoder = model, model.encoder
        kind: Any = ColumnwiseEncoder if isinstance(encoder, TableEncoder) else PooledValues
        self.converter = kind(encoder)
        self.n_members = len(model.member_weights)

    def background(self, n_rows: int) -> np.ndarray:
        """Draw about ``n_rows`` background rows, split evenly among the members."""
        if (background := self.model.encoder.background) is None:
            raise ValueError(
                "This model was fitted by an earlier version of sktabembed, which kept no summary "
                "of the columns. Refit it, to have explanations and importances."
            )
        count = -(-n_rows // self.n_members)
        drawn = background.draw(self.model.member_weights.repeat(count), self.converter.owners)
        return drawn.reshape(self.n_members, count, drawn.shape[1])

    def pieces(self, *shape: int) -> Iterator[tuple[np.ndarray, ...]]:
        """Yield all the indices into ``shape``, in batches small enough to mix at once."""
        n_rows = min(MAX_MIXED, MAX_VALUES // max(len(self.converter.owners), 1))
        size = max(1, n_rows // self.n_members)
        total = math.prod(shape)
        for start in range(0, total, size):
            yield np.unravel_index(np.arange(start, min(start + size, total)), shape)

    def predict(
        self, mask: np.ndarray, chosen: np.ndarray, others: np.ndarray, folds: Any = None
    ) -> np.ndarray:
        rows, folds = self.mix(mask, chosen, others), None if folds is None else folds.ravel()
        return self.model.predict_by_member(self.converter.encode(rows, folds))

    def mix(self, mask: np.ndarray, chosen: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Take the columns in ``mask`` from ``chosen``, and the rest from ``others``."""
        mixed = np.where(mask.take(self.converter.owners, -1), chosen, others)
        return mixed.reshape(math.prod(mixed.shape[:-1]), mixed.shape[-1])


def explain(model: Model, table: Table) -> Bunch:
    values, bases = _standardized_values(model, table)
    if model.later is not None and (rows := np.flatnonzero(model.horizons(table))).size:
        # The adjustment for rows after the training period is credited to the time column.
        rest = model.predict_standardized(table.take(rows)) - bases[rows] - values[rows].sum(axis=1)
        (bases if model.later.column is None else values[:, model.later.column])[rows] += rest
    if isinstance(transform := model.target_transform, ValueTransform):
        # Rescale to the target's units, by the transform's slope from the base to the prediction.
        rises = values.sum(axis=1)
        rises[np.abs(rises) < 1e-6] = 1e-6
        bases, ends = (transform.decode(one).reshape(rises.shape) for one in (bases, bases + rises))
        values = values * ((ends - bases) / rises)[:, None]
    if values.shape[2] == 1:
        values, bases = values[..., 0], bases[..., 0]
    return Bunch(
        values=values, base_values=bases, data=_raw_values(table), feature_names=table.names
    )


def _standardized_values(model: Model, table: Table) -> tuple[np.ndarray, np.ndarray]:
    values = np.zeros((len(table), len(table.columns), model.target_transform.n_outputs))
    bases = np.zeros_like(values[:, 0])
    for weight, predictor in model.weighted:
        its_values, its_bases = _shapley_values(predictor, table)
        values += weight * its_values
        bases += weight * its_bases
    if model.fallback and (rows := model.new_groups(table)).size:
        values[rows], bases[rows] = _standardized_values(model.fallback.model, table.take(rows))
    if model.mean_prediction is None:
        return values, bases
    # Move the base from the background rows' mean prediction to the training rows'. They differ
    # where the background pulls apart columns that go together, such as a start and an end. Those
    # columns get large values, so the difference is shared in proportion to the values.
    sizes = np.abs(values)
    totals = sizes.sum(axis=1)
    shifts = np.where(totals > 0, bases - model.mean_prediction, 0)
    return values + sizes * (shifts / np.where(totals > 0, totals, 1))[:, None], bases - shifts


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


def _shapley_values(model: Predictor, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return values ``(n, n_columns, d_out)`` and bases ``(n, d_out)``, both standardised."""
    mixer = RowMixer(model)
    used, n_permutations = mixer.converter.columns, N_PERMUTATIONS
    walk: Callable[..., Walk] = partial(_column_by_column, mixer)
    if len(used) > MAX_WALKED and isinstance(model, Pack) and _has_column_gradients(model):
        walk = ColumnGradients(model, mixer).walk
        n_permutations = round(N_PERMUTATIONS * min(1, max(0.5, MAX_PERMUTED / len(used))))
    background = mixer.background(n_permutations)
    (m, count, _), weights = background.shape, model.member_weights
    # Each column's turn in each permutation. All rows use the same permutations.
    turns = np.random.default_rng(0).permuted(np.tile(np.arange(len(used)), (m, count, 1)), axis=2)
    d_out = mixer.predict(turns[:, :1] < 0, background[:, :1], background[:, :1]).shape[2]
    values = np.zeros((len(table), len(table.columns), d_out))
    bases, size = np.empty((len(table), d_out)), max(1, MAX_HELD // (turns.size * d_out + 1))
    for rows in (slice(start, start + size) for start in range(0, len(table), size)):
        changes, starts = walk(mixer.converter.of(table.take(rows)), background, turns)
        values[rows, used] = np.tensordot(weights, changes.mean(2), 1)
        bases[rows] = np.tensordot(weights, starts.mean(2), 1)
    return values, bases


def _column_by_column(
    mixer: RowMixer, rows: np.ndarray, background: np.ndarray, turns: np.ndarray
) -> Walk:
    m, count, n_columns = turns.shape
    shape = (len(rows), count, n_columns + 1)
    parts = [
        mixer.predict(turns[:, order] < step[:, None], rows[row], background[:, order])
        for row, order, step in mixer.pieces(*shape)
    ]
    outputs = np.concatenate(parts, axis=1, dtype=np.float64).reshape(m, *shape, -1)
    changes = np.take_along_axis(np.diff(outputs, axis=3), turns[:, None, :, :, None], axis=3)
    return changes, outputs[:, :, :, 0]


def _has_column_gradients(pack: Pack) -> bool:
    """Whether the prediction depends only on backbone inputs that each belong to one feature."""
    network = pack.network
    is_plain = network.inputs.mixer is None and network.monotone is None and pack.neighbors is None
    return is_plain and not any(parameter.is_inference() for parameter in network.parameters())


class ColumnGradients:
    """Estimates from a pack's gradients what each column adds, when many change."""

    def __init__(self, pack: Pack, mixer: RowMixer) -> None:
        self.pack, self.mixer, columns = pack, mixer, mixer.converter.columns
        self.input_features = np.array(pack.architecture.input_features(pack.encoder))
        numbers, _, flags, categories = pack.encoder.described
        features = numbers + flags + categories
        self.n_features, self.n_components = len(features), pack.architecture.n_components
        pairs = np.array([(i, j) for i, f in enumerate(features) for j in f.sources]).T
        places = columns.searchsorted(pairs[1]), pairs[0]
        shape = len(columns), len(features)
        self.sources = sparse.csr_array((np.ones(pairs.shape[1], np.float32), places), shape)

    def walk(self, rows: np.ndarray, background: np.ndarray, turns: np.ndarray) -> Walk:
        """Estimate what ``_column_by_column`` gives. A step's changes still add up exactly."""
        m, count, n_columns = turns.shape
        size = max(1, MAX_VALUES // (8 * m * N_STEPS * rows.shape[1]))  # Gradients take memory.
        parts = []
        for row in rows:
            # Gradients cannot tell apart large changes in one step, so each gets a separate step.
            few = background[:, :N_TRIED]
            tried, _ = self._take_steps(row, few, np.zeros_like(turns[:, :N_TRIED]))
            largest = np.argsort(-np.abs(tried).sum((0, 1, 3)), kind="stable")[:N_STEPS]
            edges = np.sort(turns[:, :, largest])[:, :, 1:]
            steps = (turns[:, :, None] >= edges[..., None]).sum(2)
            for some in (slice(first, first + size) for first in range(0, count, size)):
                parts.append(self._take_steps(row, background[:, some], steps[:, some]))
        changes, starts = (np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True))
        shape = m, len(rows), count
        return changes.reshape(*shape, n_columns, -1), starts.reshape(*shape, -1)

    def _take_steps(self, row: np.ndarray, background: np.ndarray, steps: np.ndarray) -> Walk:
        """Change each column at its step, for one row."""
        points, steps = np.arange(steps.max() + 2)[:, None], steps[:, :, None]
        mixed = self.mixer.mix(steps < points, row, background[:, :, None])
        outputs, estimates = self._along(self.mixer.converter.encode(mixed), len(points))
        outputs, is_changed = outputs.astype(np.float64), (steps == points[:-1])[..., None]
        estimates = np.multiply(estimates, is_changed, dtype=np.float64)
        # What the gradients leave unexplained goes mostly to the columns that changed most.
        sizes = np.square(estimates) + 1e-100 * is_changed
        missed = np.diff(outputs, axis=2) - estimates.sum(3)
        changes = estimates + sizes * (missed / sizes.sum(3))[:, :, :, None]
        return changes.sum(2), outputs[:, :, 0]

    def _along(self, encoded: Encoded, n_points: int) -> tuple[np.ndarray, np.ndarray]:
        """Follow paths of ``n_points`` successive rows, which are split evenly among the members.

        Returns
        -------
        predictions : ndarray of shape (m, n_paths, n_points, d_out)
        changes : ndarray of shape (m, n_paths, n_points - 1, n_columns, d_out)
            Each column's part of each step, by the mean of the gradients at the step's two ends.
        """
        network, paths = self.pack.network, (-1, n_points)
        with torch.inference_mode(False), torch.enable_grad(), default_modes():
            parts = (torch.from_numpy(part).to(network.device) for part in encoded)
            batch = Batch._make(part.unflatten(0, (network.n_members, -1)) for part in parts)
            inputs = network.inputs(batch).detach().requires_grad_()
            predictions = self.pack.predict_from(batch, inputs)
            moves = inputs.detach().unflatten(1, paths).diff(dim=2)
            changes = []
            for output in predictions.unbind(2):
                (gradient,) = torch.autograd.grad(output.sum() / 2, inputs, retain_graph=True)
                ends = gradient.unflatten(1, paths)
                by_input = (ends[:, :, 1:] + ends[:, :, :-1]).mul_(moves)
                by_feature = self._by_feature(by_input, batch.skip.unflatten(1, paths))
                by_column = (self.sources @ by_feature.flatten(0, 2).cpu().numpy().T).T
                changes.append(by_column.reshape(*by_feature.shape[:3], -1))
        return predictions.detach().unflatten(1, paths).cpu().numpy(), np.stack(changes, axis=4)

    def _by_feature(self, by_input: Tensor, skip: Tensor) -> Tensor:
        by_input = by_input.sum(4) if by_input.ndim == 5 else by_input  # A token has a width.
        totals = by_input.new_zeros(*by_input.shape[:3], self.n_features + self.n_components)
        index = torch.from_numpy(self.input_features).to(totals.device)
        totals.scatter_add_(3, index.expand_as(by_input), by_input)
        features, components = totals.split([self.n_features, self.n_components], dim=3)
        if (projection := self.pack.network.inputs.projection) is not None:
            # A component's part goes to the numbers, in proportion to how far each has moved it.
            moves, weight = skip.diff(dim=2), projection.get_parameter("weight")[:, None]
            slopes = (components / (moves @ weight)).nan_to_num(0, 0, 0)
            features[..., : skip.shape[3]] += moves * (slopes @ weight.mT)
        return features
