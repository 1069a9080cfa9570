"""Read the arguments of ``fit``, whether the table is in memory or comes in chunks."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier

from sktabembed._columns.digest import Digest
from sktabembed._columns.targets import read_groups
from sktabembed._estimators.data import Data, read_data
from sktabembed._estimators.holdouts import HOLDOUT_CALL, check_holdout
from sktabembed._estimators.preparation import Prepared
from sktabembed._estimators.streaming import SLACK, Stream, sample_size
from sktabembed._sources.memmap import MemmapSource
from sktabembed._sources.opening import open_source

if TYPE_CHECKING:
    from sktabembed._estimators.base import EmbeddingEstimator

# A table, its targets and its weights.
Triple = tuple[Any, Any, Any]


@dataclass(frozen=True)
class Given:
    data: Data
    """All the training rows or, if they are streamed, a sample."""
    holdout: Data | None
    groups: np.ndarray | None
    stream: Stream | None

    @property
    def n_streamed(self) -> int:
        return 0 if self.stream is None else self.stream.n_left

    def digest(self, prepared: Prepared) -> str:
        digest = Digest().add(prepared.origins, np.empty(0) if self.groups is None else self.groups)
        for split in prepared.splits:
            digest.add(np.sort(split.train), split.held)
        for data in filter(None, (self.data, self.holdout)):
            digest.add(data.table, data.y, data.weights)
        return str(digest.add(str(self.stream and self.stream.digest)))


def read_given(
    estimator: EmbeddingEstimator,
    training: Triple,
    validation: Triple,
    groups: Any,
    rng: np.random.Generator,
) -> Given:
    has_holdout = any(part is not None for part in validation)
    if has_holdout and (validation[0] is None or validation[1] is None):
        raise ValueError(f"A holdout needs both X_val and y_val: call {HOLDOUT_CALL}.")
    dealt = isinstance(estimator.cv, str | Integral | None)
    by_position = groups is not None or not (dealt or has_holdout)
    data, stream = _read(estimator, training, "", rng, by_position)
    holdout = None
    if has_holdout:
        holdout = _read(estimator, validation, "_val", rng, False)[0]
        check_holdout(holdout, data)
    return Given(
        data, holdout, None if groups is None else read_groups(groups, len(data.y)), stream
    )


def _read(
    estimator: EmbeddingEstimator,
    parts: Triple,
    suffix: str,
    rng: np.random.Generator,
    by_position: bool,
) -> tuple[Data, Stream | None]:
    """``by_position`` says that the splits need every row at hand."""
    X, y, weights = parts
    source = open_source(X)
    if isinstance(source, MemmapSource):
        fits = all(np.shape(v)[:1] == X.shape[:1] for v in (y, weights) if v is not None)
        if by_position or len(X) <= SLACK * sample_size(X.shape[1]) or y is None or not fits:
            source = None
    if source is None:
        return read_data(X, y, weights, estimator._read_target, suffix), None
    if by_position:
        raise ValueError(
            "groups, and a splitter as cv, need all the rows in memory, and X is read in chunks. "
            f"Keep the rows to hold out in a table of their own, and call {HOLDOUT_CALL}."
        )
    stream = Stream(source, y, weights, estimator._read_target, suffix)
    return stream.sample(rng, has_classes=is_classifier(estimator)), stream
