"""Rows in a form whose columns can be swapped between rows, and then encoded quickly."""

import numpy as np
from scipy.ndimage import uniform_filter1d

from sktabembed._columns.table import Table
from sktabembed._features.background import N_QUANTILES, Background
from sktabembed._features.calendar import DateCycles
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._features.steps import MIN_STORED_ROWS, TypedTable, features_of

# The most training rows, and the most values, that a background is fitted on.
MAX_SAMPLED_ROWS, MAX_VALUES = 8192, 1_000_000


class ColumnwiseEncoder:
    """Converts rows to and from a matrix in which each value depends on one input column only.

    The matrix holds the encoded features that are not derived, then what the derived ones read.
    """

    def __init__(self, encoder: TableEncoder) -> None:
        self.encoder, columns = encoder, encoder.columns
        self.steps = [s for s in encoder.steps if any(f.is_derived for f in s.features(columns))]
        features = (feature for step in self.steps for feature in step.features(columns))
        self.sources = sorted({j for feature in features for j in feature.sources})
        """The columns that derived features read."""
        self.derived = {i: f for i, f in enumerate(encoder.numbers) if f.is_derived}
        self.underived, owners, is_code = {}, [], []
        for part, described in zip(Encoded._fields, encoder.described, strict=True):
            self.underived[part] = [i for i, f in enumerate(described) if not f.is_derived]
            owners += [described[i].sources[0] for i in self.underived[part]]
            is_code += [part == "codes"] * len(self.underived[part])
        is_code += [columns[j].role == "category" for j in self.sources]
        self.is_code, used = np.array(is_code, bool), np.array(owners + self.sources, int)
        self.columns, self.owners = np.unique(used, return_inverse=True)
        """The positions of the input columns in use, and each value's index among them."""

    def of(self, table: Table, folds: np.ndarray | None = None) -> np.ndarray:
        encoded = self.encoder.transform(table, folds=folds)
        return self.join(encoded, TypedTable(self.encoder.columns, table))

    def background(self, encoded: Encoded, table: TypedTable, weights: np.ndarray) -> Background:
        """Fit a ``Background`` on the training rows, which come both encoded and typed."""
        rng = np.random.default_rng(0)
        size = np.clip(MAX_VALUES // encoded.n_features, N_QUANTILES, MAX_SAMPLED_ROWS)
        rows = rng.choice(len(table), min(len(table), size), replace=False)
        matrix = self.join(encoded.take(rows), table, rows)
        # Neighbouring dates have unlike hours and weekdays, whose mean would be none of them. So
        # these are averaged with their nearest values instead.
        steps = [s for s in self.encoder.steps if isinstance(s, DateCycles)]
        is_cyclic = np.isin(self.columns[self.owners], [step.column for step in steps])
        is_cyclic[np.unique(self.owners, return_index=True)[1]] = False
        is_cyclic[len(is_cyclic) - len(self.sources) :] = False
        for values in (matrix[:, i] for i in np.flatnonzero(is_cyclic)):
            values[values.argsort()] = uniform_filter1d(np.sort(values), MIN_STORED_ROWS)
        return Background.fit(matrix, self.owners, self.is_code | is_cyclic, weights[rows], rng)

    def encode(self, matrix: np.ndarray, folds: np.ndarray | None = None) -> Encoded:
        """Return what the encoder would give for the rows of this matrix."""
        encoded, start = self.encoder.blank(len(matrix)), 0
        for part, places in self.underived.items():
            is_prefix = places and places[-1] == len(places) - 1  # Then a slice is quicker.
            where = slice(len(places)) if is_prefix else places
            getattr(encoded, part)[:, where] = matrix[:, start : start + len(places)]
            start += len(places)
        if self.steps:
            read = zip(self.sources, matrix[:, start:].T, self.is_code[start:], strict=True)
            parsed = {j: values.astype(np.int64) if code else values for j, values, code in read}
            table = TypedTable(self.encoder.columns, Table([], None), parsed)
            made = features_of(self.steps, table, folds)
            for part, where, scaled in self.encoder.scale_features(made, self.derived):
                getattr(encoded, part)[:, where] = scaled
        return encoded

    def join(
        self, encoded: Encoded, table: TypedTable, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        parts = [getattr(encoded, part)[:, places] for part, places in self.underived.items()]
        matrix = np.column_stack([*parts, *(table[j][rows] for j in self.sources)])
        return matrix.astype(np.float64 if self.sources else np.float32)
