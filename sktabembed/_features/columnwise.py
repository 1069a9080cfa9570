"""Rows in a form whose columns can be swapped between rows, and then encoded quickly."""

import numpy as np

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.table import Table
from sktabembed._features.background import N_QUANTILES, Background
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._features.steps import Feature, TypedTable, features_of

PARTS = ("numbers", "skip", "flags", "codes")
# The most training rows, and the most cells, that a background is fitted on.
MAX_SAMPLED_ROWS, MAX_CELLS = 8192, 1_000_000


class ColumnwiseEncoder:
    """Converts rows to and from *cells*: values that each depend on one input column only.

    A row's cells are its non-derived encoded features, then the inputs of the derived features.
    """

    def __init__(self, encoder: TableEncoder) -> None:
        self.encoder = encoder
        self.steps = [s for s in encoder.steps if _is_derived(s.features(encoder.columns))]
        sources = (f.sources for step in self.steps for f in step.features(encoder.columns))
        self.sources = sorted({j for own in sources for j in own})
        """The columns that derived features read."""
        self.derived = {i: own for i, own in enumerate(encoder.numbers) if own.is_derived}
        self.features = dict(zip(PARTS, encoder.described, strict=True))
        self.own = {
            part: [i for i, feature in enumerate(features) if not feature.is_derived]
            for part, features in self.features.items()
        }
        owners = [self.features[part][i].sources[0] for part in PARTS for i in self.own[part]]
        self.columns, self.owners = np.unique(
            np.array(owners + self.sources, int), return_inverse=True
        )
        """The positions of the columns that have cells, and each cell's index among them."""

    def of(self, table: Table, folds: np.ndarray | None = None) -> np.ndarray:
        return self.join(
            self.encoder.transform(table, folds=folds), TypedTable(self.encoder.columns, table)
        )

    def background(self, encoded: Encoded, table: TypedTable, weights: np.ndarray) -> Background:
        """Fit a ``Background`` on the training rows, given both encoded and typed."""
        rng = np.random.default_rng(0)
        size = np.clip(MAX_CELLS // encoded.n_features, N_QUANTILES, MAX_SAMPLED_ROWS)
        rows = rng.choice(len(table), min(len(table), size), replace=False)
        is_code = [part == "codes" for part in PARTS for _ in self.own[part]]
        is_code += [isinstance(self.encoder.columns[j], CategoryColumn) for j in self.sources]
        cells = self.join(encoded.take(rows), table, rows)
        return Background.fit(cells, self.owners, np.array(is_code, bool), weights[rows], rng)

    def encode(self, cells: np.ndarray, folds: np.ndarray | None = None) -> Encoded:
        """Return what the encoder would give for rows with these cells, and these ``folds``."""
        encoded, start = self.encoder.blank(len(cells)), 0
        for part, own in self.own.items():
            where = slice(len(own)) if own and own[-1] == len(own) - 1 else own  # It is quicker.
            getattr(encoded, part)[:, where] = cells[:, start : start + len(own)]
            start += len(own)
        if self.steps:
            self._derive(dict(zip(self.sources, cells[:, start:].T, strict=True)), folds, encoded)
        return encoded

    def join(
        self, encoded: Encoded, table: TypedTable, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        parts = [getattr(encoded, part)[:, own] for part, own in self.own.items()]
        cells = np.column_stack([*parts, *(table[j][rows] for j in self.sources)])
        return cells.astype(np.float64 if self.sources else np.float32)

    def _derive(
        self, values: dict[int, np.ndarray], folds: np.ndarray | None, encoded: Encoded
    ) -> None:
        """Write the derived features of these columns' values into ``encoded``."""
        encoder = self.encoder
        for j in values:
            if isinstance(encoder.columns[j], CategoryColumn):
                values[j] = values[j].astype(np.int64)
        table = TypedTable(encoder.columns, Table([], None), values)
        made = features_of(self.steps, table, folds)
        for part, where, matrix in encoder.scale_features(made, self.derived):
            getattr(encoded, part)[:, where] = matrix


def _is_derived(features: list[Feature]) -> bool:
    return any(feature.is_derived for feature in features)
