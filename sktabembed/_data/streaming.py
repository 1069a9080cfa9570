"""Read a table in chunks: first for a random sample to keep in memory, then for the other rows."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.table import Table, join_tables, read_table
from sktabembed._data.data import Data, names_of
from sktabembed._data.sources import Source, named_in_errors
from sktabembed._parameters import suggestion
from sktabembed._targets.objective import Objective
from sktabembed._targets.reading import read_labels, read_weights, to_numpy
from sktabembed._targets.task import TargetSummary, Task, class_totals
from sktabembed._targets.transforms import ClassTransform, ValueTransform

SAMPLE_ROWS = 200_000
# The most values in the sample. A wide table still gets at least a tenth of SAMPLE_ROWS.
SAMPLE_CELLS = 12_000_000
# A table of up to this many times the sample's size is kept whole.
SLACK = 1.5


class Digest:
    """A fingerprint of data, to tell whether it is the same as before."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, *parts: Table | np.ndarray | str) -> "Digest":
        for part in parts:
            if isinstance(part, Table):
                self.add(repr(part.names), *(column.values for column in part.columns))
            elif isinstance(part, str):
                self._hash.update(part.encode())
            else:
                values = part.ravel()
                try:
                    values = pd.util.hash_array(values) if part.dtype == object else values
                except (TypeError, ValueError):  # Such as a list, which is refused by name later.
                    values = pd.util.hash_array(np.array(list(map(repr, values)), dtype=object))
                self._hash.update(values.view(np.uint8).data)
        return self

    def __str__(self) -> str:
        return self._hash.hexdigest()


class Stream:
    """A source with its targets and weights, which are names of its columns or else arrays."""

    def __init__(
        self, source: Source, y: Any, weights: Any, task: Task, suffix: str = "", skip: Any = None
    ) -> None:
        self.source, self.task, self.suffix = source, task, suffix
        self.y: Any
        self.weights: Any
        if source.names is None:
            self.target_names = names_of(y)
            self.y, self.weights = to_numpy(y), None if weights is None else to_numpy(weights)
        else:
            self.y = check_names(y if isinstance(y, list) else [y], source.names, "y" + suffix)
            self.target_names, self.weights = self.y if len(self.y) > 1 else [], weights
            if weights is not None:
                check_names([weights], source.names, "sample_weight" + suffix)
            self.features = [name for name in source.names if name not in (*self.y, weights, skip)]

    def sample(self, rng: np.random.Generator) -> Data:
        """Read all the rows, and keep those that draw the lowest random keys."""
        pieces, summaries, keys, limit = [], [], np.empty(0), 1.0
        self.digest, self.n_rows, self.totals, self.sampled = Digest(), 0, None, np.empty(0, int)
        for piece, positions in self._pieces(self.digest):
            self.n_rows += len(piece.y)
            if self.task.has_classes and piece.y.ndim == 1:
                both = pd.concat([self.totals, class_totals(piece.y, piece.weights)])
                self.totals = both.groupby(level=0, sort=False).sum()
                with named_in_errors(piece.origin):  # Two chunks' labels may differ in type.
                    read_labels(self.totals.index.to_numpy(), len(self.totals), "y")
                    ClassTransform.check_count(len(self.totals))
            elif not self.task.has_classes:
                summaries.append(_summary(piece, self.task.objective.log1p))
            drawn = rng.random(len(piece.y))
            chosen = self._chosen(piece.y, drawn, limit)
            pieces.append(piece.take(chosen))
            keys, self.sampled = np.r_[keys, drawn[chosen]], np.r_[self.sampled, positions[chosen]]
            if len(keys) > SLACK * (size := sample_size(len(piece.table.columns))):
                limit, joined = min(limit, np.partition(keys, size)[size]), _join(pieces)
                chosen = self._chosen(joined.y, keys, limit)
                keys, self.sampled = keys[chosen], self.sampled[chosen]
                pieces = [joined.take(chosen)]
        if not pieces:
            raise ValueError(f"X{self.suffix} has no rows, or only rows of weight zero. Pass some.")
        kept = _join(pieces)
        if limit < 1 and len(keys) > size:
            chosen = self._chosen(kept.y, keys, np.partition(keys, size)[size])
            kept, self.sampled = kept.take(chosen), self.sampled[chosen]
        self.weight_scale = kept.weights.max()
        if not summaries or not self.n_left:
            return self._scaled(kept)
        values, weights, extremes = map(np.concatenate, zip(*summaries, strict=True))
        return replace(self._scaled(kept), whole=TargetSummary(None, (values, weights), extremes))

    def _chosen(self, y: np.ndarray, keys: np.ndarray, limit: float) -> np.ndarray:
        """Mask the rows whose keys are below ``limit``, and the two lowest of each class.

        Holdouts come from the sample, so a rare class needs a row there for each side of a split.
        """
        chosen = keys < limit
        if not self.task.has_classes or limit == 1:
            return chosen
        if y.ndim == 1:
            return chosen | (pd.Series(keys).groupby(y, sort=False).rank().to_numpy() <= 2)
        for rows in map(np.flatnonzero, y.T):
            chosen[rows[np.argsort(keys[rows])[:2]]] = True
        return chosen

    @property
    def n_left(self) -> int:
        return self.n_rows - len(self.sampled)

    def rest(self) -> Iterator[Data]:
        """Read the source again, for the rows that are not in the sample."""
        again = Digest()
        for piece, positions in self._pieces(again):
            first, last = np.searchsorted(self.sampled, positions[[0, -1]] + [0, 1])
            others = ~np.isin(positions, self.sampled[first:last])
            if others.any():
                yield self._scaled(piece.take(others))
        if str(again) != str(self.digest):
            raise ValueError(
                "X gave other rows, or another order, when it was read a second time. Leave its "
                "files alone during fit; if it is shuffled or random, write it to parquet first."
            )

    def _scaled(self, piece: Data) -> Data:
        weights, whole = piece.weights / self.weight_scale, TargetSummary(self.totals)
        return replace(piece, weights=weights, sample_weights=weights, whole=whole)

    def _pieces(self, digest: Digest) -> Iterator[tuple[Data, np.ndarray]]:
        """Yield each chunk's rows of positive weight, and their positions in the source."""
        start = 0
        for X, origin in self.source.chunks():
            with named_in_errors(origin):
                piece = replace(self._read(X, slice(start, start + len(X))), origin=origin)
            digest.add(piece.table, piece.y, piece.weights)
            if (rows := np.flatnonzero(piece.weights)).size:
                yield piece if rows.size == len(X) else piece.take(rows), start + rows
            start += len(X)

    def _read(self, X: Any, rows: slice) -> Data:
        order = None
        if self.source.names is None:
            y, weights = self.y[rows], None if self.weights is None else self.weights[rows]
        else:
            y, order = read_columns(X, self.y), read_table(select(X, self.y)).columns[0].order
            weights = None if self.weights is None else read_columns(X, [self.weights])
            X = select(X, self.features)
        table = read_table(X, "X" + self.suffix)
        y = self.task.read(y, len(table), "y" + self.suffix)
        weights = read_weights(weights, len(table), "sample_weight" + self.suffix)
        data = Data(None, table, y, weights, weights, self.weights is not None, self.target_names)
        return replace(data, y_order=order)


def sample_size(n_columns: int) -> int:
    return max(min(SAMPLE_ROWS, SAMPLE_CELLS // n_columns), SAMPLE_ROWS // 10)


def check_names(wanted: list[Any], names: list[Any], argument: str) -> list[Any]:
    for name in wanted:
        if not np.isscalar(name):
            raise TypeError(
                f"For a pyarrow dataset or a Dask DataFrame, {argument} must be the name of one of "
                f"its columns; got {type(name).__name__}. Keep that column in the table, and pass "
                f"{argument}='its name'."
            )
        if name not in names:
            raise ValueError(
                f"{argument}={name!r} is not among the columns {names[:20]}."
                + suggestion(name, [n for n in names if isinstance(n, str)])
            )
    return wanted


def select(rows: Any, names: list[Any]) -> Any:
    return rows[names] if isinstance(rows, pd.DataFrame) else rows.select(names)


def read_columns(rows: Any, names: list[Any]) -> np.ndarray:
    columns = [column.values for column in read_table(select(rows, names)).columns]
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def _summary(piece: Data, log1p: bool) -> tuple[np.ndarray, ...]:
    """Return two targets with the piece's mean and variance, their weights, and its range."""
    fit = ValueTransform.fit(piece.y, piece.weights, Objective("squared_error", log1p=log1p))
    y, weights = piece.y.reshape(len(piece.y), -1), np.full(2, piece.weights.sum() / 2)
    values = fit.decode(np.outer([-1, 1], np.ones(y.shape[1])))
    return values, weights, np.stack([y.min(0), y.max(0)])


def _join(pieces: list[Data]) -> Data:
    y, weights = (np.concatenate([getattr(p, name) for p in pieces]) for name in ("y", "weights"))
    table = join_tables([piece.table for piece in pieces])
    return replace(pieces[0], table=table, y=y, weights=weights, sample_weights=weights, origin="")
