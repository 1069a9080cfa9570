"""Prediction with a weighted mean of fitted models."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from sktabembed._columns.table import Table
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._model.foreign import ForeignModels
from sktabembed._model.intervals import Intervals
from sktabembed._model.model import TABLE_ROWS, Model
from sktabembed._model.trees import Trees
from sktabembed._targets.transforms import TargetTransform

# To predict labels, this many probabilities are held at a time.
MAX_PROBABILITIES = 2**22

Member = Model | Trees | ForeignModels


@dataclass
class Blend:
    encoder: TableEncoder
    """The encoder with all the features. Members that read the same features share one object."""
    target_transform: TargetTransform
    members: dict[str, Member]
    weights: np.ndarray
    target_names: list[str]
    leaderboard: list[dict[str, Any]]
    """A record for each candidate, the dropped ones too."""
    intervals: Intervals | None = None

    @property
    def foreign_names(self) -> list[str]:
        return [name for name, one in self.members.items() if isinstance(one, ForeignModels)]

    def predict(self, table: Table) -> np.ndarray:
        """Return values in the target's units, or probabilities."""
        return np.concatenate(list(self.predict_in_batches(table)))

    def predict_in_batches(self, table: Table) -> Iterator[np.ndarray]:
        """Yield what ``predict`` returns, a few rows at a time."""
        size = min(TABLE_ROWS, MAX_PROBABILITIES // self.target_transform.n_outputs)
        for start in range(0, len(table), size):
            yield self.target_transform.decode(self.pooled(table.take(slice(start, start + size))))

    def pooled(self, table: Table) -> np.ndarray:
        parts = zip(self._each(table), self.weights, strict=True)
        return np.asarray(sum(weight * part for part, weight in parts))

    def _each(self, table: Table) -> Iterator[np.ndarray]:
        encodings: dict[int, Encoded] = {}
        for member in self.members.values():
            if isinstance(member, ForeignModels):
                yield member.pooled(table, self.target_transform)
                continue
            if (key := id(member.encoder)) not in encodings:
                encodings[key] = member.encoder.transform(table)
            yield member.pooled_rows(encodings[key])
