"""From checked data and splits to encoded rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sktabembed._columns.encoder import Encoded, Supervision, TableEncoder
from sktabembed._columns.roles import assign_roles
from sktabembed._columns.targets import ClassCoding, Coding
from sktabembed._estimators.data import Data
from sktabembed._training.splits import Split, deal_folds
from sktabembed.embeddings import EmbeddingInfo
from sktabembed.embeddings._base import Sample

STATISTIC_FOLDS = 10
MAX_SAMPLE = 100_000


@dataclass(frozen=True)
class Prepared:
    """The rows that some member trains on come first, then those that are only held out."""

    encoder: TableEncoder
    coding: Coding
    encoded: Encoded
    target: np.ndarray
    weights: np.ndarray
    origins: np.ndarray
    """Each row's position in the table that it came from."""
    splits: list[Split]
    n_trained: int

    @property
    def has_holdout(self) -> bool:
        return bool(self.splits[0].held.size)

    def sample(self, scaling: str | None, seed: int) -> Sample:
        """Return the rows that an embedding may look at."""
        rows = np.arange(self.n_trained)
        if self.n_trained > MAX_SAMPLE:
            rows = np.sort(np.random.default_rng(seed).choice(rows, MAX_SAMPLE, replace=False))
        classes = isinstance(self.coding, ClassCoding)
        info = EmbeddingInfo(
            n_features=len(self.encoder.embedded),
            X=self.encoded.numbers[rows],
            y=self.target[rows],
            is_classification=classes,
        )
        sources = self.encoder.feature_sources
        positions = np.array([sources[i][0] for i in self.encoder.embedded], dtype=int)
        return Sample(
            info,
            [np.flatnonzero(np.isin(rows, split.train)) for split in self.splits],
            seed,
            bounded=scaling == "quantile",
            columns=(positions, len(self.encoder.columns)),
        )


def trained_rows(splits: list[Split]) -> np.ndarray:
    return np.flatnonzero(np.bincount(np.concatenate([split.train for split in splits])))


def prepare(
    data: Data,
    holdout: Data | None,
    splits: list[Split],
    coding: Coding,
    *,
    groups: np.ndarray | None,
    categorical_features: Any,
    scaling: str | None,
    summarise_levels: bool,
    rng: np.random.Generator,
) -> Prepared:
    trained = trained_rows(splits)
    others = np.setdiff1d(np.concatenate([split.held for split in splits]), trained)
    table = data.table if len(trained) == len(data.table) else data.table.take(trained)
    columns = assign_roles(data.table, categorical_features, table)
    encoder = TableEncoder(columns, labelled=table.is_labelled)
    target = coding.encode(data.y[trained])
    weights = data.weights[trained] / data.weights[trained].mean()
    supervision = None
    if summarise_levels:
        own_groups = None if groups is None else groups[trained]
        folds = deal_folds(STATISTIC_FOLDS, rng, np.zeros(len(trained)), own_groups)
        supervision = Supervision(coding.signal(target), weights, folds)
    encoded = encoder.fit_transform(table, scaling, supervision)

    position = np.zeros(len(data.table), dtype=np.int64)
    position[np.r_[trained, others]] = np.arange(len(trained) + len(others))
    splits = [Split(position[split.train], position[split.held]) for split in splits]
    if holdout is not None:
        others = np.flatnonzero(holdout.weights)
        splits = [Split(split.train, len(trained) + np.arange(len(others))) for split in splits]
    if others.size:
        source = holdout or data
        extra = encoder.transform(source.table.take(others))
        encoded = Encoded._make(map(np.concatenate, zip(encoded, extra, strict=True)))
        target = np.concatenate([target, coding.encode(source.y[others])])
        unit = (data.weights[trained] if holdout is None else holdout.weights).mean()
        weights = np.concatenate([weights, source.weights[others] / unit])
    origins = np.r_[trained, others]
    return Prepared(encoder, coding, encoded, target, weights, origins, splits, len(trained))
