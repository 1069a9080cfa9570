"""From checked data and splits to encoded rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from sktabembed._columns.encoder import Encoded, OutOfFold, Supervision, TableEncoder
from sktabembed._columns.level_statistics import N_FOLDS, Tally
from sktabembed._columns.roles import assign_roles
from sktabembed._columns.targets import ClassCoding, Coding
from sktabembed._estimators.data import Data
from sktabembed._estimators.streaming import Stream
from sktabembed._training.splits import Split, deal_folds, positions
from sktabembed.embeddings import EmbeddingInfo
from sktabembed.embeddings._base import Sample

if TYPE_CHECKING:
    from sktabembed._estimators.base import EmbeddingEstimator

MAX_SAMPLE = 100_000
# Beyond this many rows, ranks and the skip are kept in float16, which resolves 4,000 ranks or more.
MANY_ROWS = 500_000


@dataclass(frozen=True)
class Prepared:
    """The rows that some member trains on come first, then those that are only held out."""

    encoder: TableEncoder
    coding: Coding
    encoded: Encoded
    target: np.ndarray
    weights: np.ndarray
    weight_unit: float
    origins: np.ndarray
    """Each row's position in the table that it came from."""
    splits: list[Split]
    n_trained: int
    tallies: dict[str, Tally]

    @property
    def has_holdout(self) -> bool:
        return bool(self.splits[0].held.size)

    def encode(
        self, data: Data, folds: np.ndarray | None = None
    ) -> tuple[Encoded, np.ndarray, np.ndarray]:
        """Return the inputs, targets and weights of more rows; those to train on have ``folds``."""
        out_of_fold = None if folds is None else OutOfFold(folds, self.tallies)
        encoded = self.encoder.transform(data.table, self.encoded.numbers.dtype, out_of_fold)
        weights = (data.weights / self.weight_unit).astype(np.float32)
        return encoded, self.coding.encode(data.y), weights

    def sample(self, scaling: str | None, seed: int) -> Sample:
        """Return the rows that an embedding may look at."""
        rows = positions(self.n_trained)
        if self.n_trained > MAX_SAMPLE:
            rows = np.sort(np.random.default_rng(seed).choice(rows, MAX_SAMPLE, replace=False))
        classes = isinstance(self.coding, ClassCoding)
        info = EmbeddingInfo(
            n_features=len(self.encoder.embedded),
            X=self.encoded.numbers[rows].astype(np.float32, copy=False),
            y=self.target[rows],
            is_classification=classes,
        )
        sources = self.encoder.feature_sources
        columns = np.array([sources[i][0] for i in self.encoder.embedded], dtype=int)
        return Sample(
            info,
            [np.flatnonzero(_marks([s.train], len(self.target))[rows]) for s in self.splits],
            seed,
            bounded=scaling == "quantile",
            columns=(columns, len(self.encoder.columns)),
        )


def _trained_rows(splits: list[Split], n_rows: int) -> np.ndarray | slice:
    """Return a slice if they are all the rows, so that taking them copies nothing."""
    trained = _marks([split.train for split in splits], n_rows)
    return slice(None) if trained.all() else positions(n_rows)[trained]


def prepare(
    estimator: EmbeddingEstimator,
    data: Data,
    splits: list[Split],
    rng: np.random.Generator,
    holdout: Data | None = None,
    groups: np.ndarray | None = None,
    stream: Stream | None = None,
    *,
    blind: bool = False,
) -> Prepared:
    """With ``blind``, the categories of many levels get no target statistics."""
    n_rows = len(data.y)
    trained = _trained_rows(splits, n_rows)
    coding = estimator._coding(data, trained)
    own = data.take(trained)
    columns = assign_roles(data.table, estimator.categorical_features, own.table)
    encoder = TableEncoder(columns, labelled=own.table.is_labelled)
    target, unit = coding.encode(own.y), own.weights.mean()
    supervision, tallies, wide = None, {}, encoder.wide_categories
    if estimator.category_encoding == "auto" and wide:
        own_groups = None if groups is None else groups[trained]
        folds = deal_folds(N_FOLDS, rng, np.zeros(len(target)), own_groups)
        signal = coding.signal(target, target)[:, : 0 if blind else None]
        tallies = {column.name: Tally(signal.shape[1]) for column in wide.values()}
        supervision = Supervision(signal, own.weights / unit, OutOfFold(folds, tallies))
        # A sample would miss most of the levels, so these are learnt from all the rows.
        for more, more_folds in streamed_rows(estimator, stream):
            signal = coding.signal(coding.encode(more.y), target)
            for j, column in wide.items():
                column.add_levels(raw := more.table.columns[j])
                tallies[column.name].add(
                    len(column.levels), column.codes(raw), signal, more.weights / unit, more_folds
                )
    halved = (stream.n_rows if stream else n_rows) > MANY_ROWS and estimator.scaling == "quantile"
    dtype = np.float16 if halved else np.float32
    encoded = encoder.fit_transform(own.table, estimator.scaling, supervision, dtype)
    weights, origins = (own.weights / unit).astype(np.float32), positions(n_rows)[trained]
    del own  # It may be a copy of nearly the whole table.
    prepared = Prepared(
        encoder, coding, encoded, target, weights, unit, origins, splits, len(target), tallies
    )
    if not isinstance(trained, slice):
        others = np.setdiff1d(np.concatenate([split.held for split in splits]), trained)
        position = np.zeros(n_rows, dtype=origins.dtype)
        position[np.r_[trained, others]] = positions(len(trained) + len(others))
        splits = [Split(position[split.train], position[split.held]) for split in splits]
        prepared = _extended(replace(prepared, splits=splits), data, others)
    if holdout is not None:
        others = np.flatnonzero(holdout.weights)
        held = prepared.n_trained + np.arange(len(others))
        splits = [Split(split.train, held) for split in splits]
        alike = replace(holdout, weights=holdout.weights * (unit / holdout.weights.mean()))
        prepared = _extended(replace(prepared, splits=splits), alike, others)
    return prepared


def streamed_rows(
    estimator: EmbeddingEstimator, stream: Stream | None
) -> Iterator[tuple[Data, np.ndarray]]:
    """Yield the rows beyond the sample, with the same random folds each time."""
    rng = np.random.default_rng(0)
    for data in stream.rest() if stream and stream.n_left else ():
        yield estimator._weigh(data), rng.integers(N_FOLDS, size=len(data.y))


def _extended(prepared: Prepared, source: Data, rows: np.ndarray) -> Prepared:
    if not rows.size:
        return prepared
    encoded, target, weights = prepared.encode(source.take(rows))
    return replace(
        prepared,
        encoded=Encoded._make(map(np.concatenate, zip(prepared.encoded, encoded, strict=True))),
        target=np.concatenate([prepared.target, target]),
        weights=np.concatenate([prepared.weights, weights]),
        origins=np.r_[prepared.origins, rows],
    )


def _marks(parts: list[np.ndarray], n_rows: int) -> np.ndarray:
    marks = np.zeros(n_rows, dtype=bool)
    for rows in parts:
        marks[rows] = True
    return marks
