"""Rows in a form whose columns can be swapped between rows, and then encoded quickly."""

import numpy as np

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.table import Table
from sktabembed._features.background import N_QUANTILES, Background
from sktabembed._features.encoder import MAX_FLAG, MAX_SCALED, Encoded, TableEncoder
from sktabembed._features.steps import Feature, TypedTable

PARTS = ("numbers", "skip", "flags", "codes")
# The most training rows, and the most cells, that a background is fitted on.
MAX_SAMPLED_ROWS, MAX_CELLS = 8192, 1_000_000


class CellEncoder:
    """Converts rows to and from *cells*: values that each depend on one input column only.

    A row's cells are its non-derived encoded features, then the inputs of the derived features.
    """

    def __init__(self, encoder: TableEncoder) -> None:
        self.encoder = encoder
        self.steps = [s for s in encoder.steps if _is_derived(s.features(encoder.columns))]
        sources = (f.sources for step in self.steps for f in step.features(encoder.columns))
        self.sources = sorted({j for own in sources for j in own})
        """The columns that derived features read."""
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

    def of(self, table: Table) -> np.ndarray:
        return self._join(self.encoder.transform(table), TypedTable(self.encoder.columns, table))

    def background(self, encoded: Encoded, table: TypedTable) -> Background:
        """Fit a ``Background`` on the training rows, given both encoded and typed."""
        rng = np.random.default_rng(0)
        size = np.clip(MAX_CELLS // encoded.n_features, N_QUANTILES, MAX_SAMPLED_ROWS)
        rows = rng.choice(len(table), min(len(table), size), replace=False)
        return Background.fit(self._join(encoded.take(rows), table, rows), self.owners, rng)

    def encode(self, cells: np.ndarray) -> Encoded:
        """Return what the encoder would give for rows with these cells."""
        encoded, start = self.encoder.blank(len(cells)), 0
        for part, own in self.own.items():
            getattr(encoded, part)[:, own] = cells[:, start : start + len(own)]
            start += len(own)
        if self.steps:
            self._derive(dict(zip(self.sources, cells[:, start:].T, strict=True)), encoded)
        return encoded

    def _join(
        self, encoded: Encoded, table: TypedTable, rows: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        parts = [getattr(encoded, part)[:, own] for part, own in self.own.items()]
        cells = np.column_stack([*parts, *(table[j][rows] for j in self.sources)])
        return cells.astype(np.float64 if self.sources else np.float32)

    def _derive(self, values: dict[int, np.ndarray], encoded: Encoded) -> None:
        """Write the derived features of these columns' values into ``encoded``."""
        encoder = self.encoder
        for j in values:
            if isinstance(encoder.columns[j], CategoryColumn):
                values[j] = values[j].astype(np.int64)
        table = TypedTable(encoder.columns, Table([], None), values)
        made = {
            feature: array
            for step in self.steps
            for feature, array in zip(
                step.features(encoder.columns), step.transform(table, None), strict=True
            )
        }
        for part, scaler, numbers, limit in (
            ("numbers", "numbers", encoder.embedded, MAX_SCALED),
            (
                "skip",
                "skip" if "skip" in encoder.scalers else "numbers",
                encoder.embedded,
                MAX_SCALED,
            ),
            ("flags", "binary", encoder.binary, MAX_FLAG),
        ):
            if where := [i for i, feature in enumerate(self.features[part]) if feature.is_derived]:
                matrix = np.array([made[self.features[part][i]] for i in where], np.float64).T
                matrix = np.where(np.isnan(matrix), encoder.medians[numbers][where], matrix)
                if scaler in encoder.scalers:
                    matrix = encoder.scalers[scaler]._only(where)._scale(matrix)
                getattr(encoded, part)[:, where] = matrix.clip(-limit, limit)


def _is_derived(features: list[Feature]) -> bool:
    return any(feature.is_derived for feature in features)
