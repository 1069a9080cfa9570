"""The parts of strings with structure, such as ``B/45/S`` or ``C-1204``."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from sktabembed._columns.cells import MISSING
from sktabembed._columns.levels import UNSEEN
from sktabembed._columns.roles import Column
from sktabembed._columns.text import DIGITS, LETTERS, number_pattern
from sktabembed._features.level_statistics import MAX_ONE_HOT
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

MAX_OF_A_KIND = 4
MIN_LEVEL_ROWS = 5
# A part is kept if this share of the non-missing rows has it.
MIN_SHARE = 0.25


@dataclass
class StringParts(FeatureStep):
    """The first few numbers in each string, and its first few runs of letters as categories."""

    column: int
    pattern: str = DIGITS
    """What a number looks like in this column."""
    numbers: list[int] = field(default_factory=list)
    """The positions, among a string's numbers, of those that vary."""
    labels: list[int] = field(default_factory=list)
    """The positions, among a string's runs of letters, of those that vary."""
    levels: list[list[str]] = field(default_factory=list)
    """For each of the ``labels``, its frequent values."""

    is_listed = True

    @property
    def string_columns(self) -> Sequence[int]:
        return (self.column,)

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        texts, codes = table.strings(self.column)
        self.pattern, n_rows = number_pattern(texts), np.bincount(codes)
        enough = MIN_SHARE * n_rows[[text != MISSING for text in texts]].sum()
        for i, values in enumerate(map(_as_numbers, _find(self.pattern, texts))):
            known = ~np.isnan(values)
            if n_rows[known].sum() > enough and np.ptp(values[known]) > 0:
                self.numbers.append(i)
        for i, runs in enumerate(_find(LETTERS, texts)):
            counts = Counter(runs[code] for code in codes.tolist())
            common = {run: n for run, n in counts.most_common(MAX_ONE_HOT) if n >= MIN_LEVEL_ROWS}
            written = [n for run, n in common.items() if run != MISSING]
            if len(written) > 1 and sum(written) > enough:
                self.labels.append(i)
                self.levels.append(sorted(common))

    def features(self, columns: list[Column]) -> list[Feature]:
        name, sources = columns[self.column].name, (self.column,)
        numbers = [Feature(f"{name} (number {i + 1})", sources) for i in self.numbers]
        return numbers + [Feature(f"{name} (letters {i + 1})", sources, True) for i in self.labels]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        texts, codes = table.strings(self.column)
        numbers, runs = _find(self.pattern, texts), _find(LETTERS, texts)
        parts = [_as_numbers(numbers[i]) for i in self.numbers]
        for i, levels in zip(self.labels, self.levels, strict=True):
            known = {level: code for code, level in enumerate(levels)}
            parts.append(np.array([known.get(run, UNSEEN) for run in runs[i]], dtype=np.int32))
        return [part[codes] for part in parts]


def _find(pattern: str, texts: list[str]) -> list[list[str]]:
    """Return every text's first match, then its second, and so on, with "" if it has none."""
    # Tuples of strings, unlike lists, do not keep the garbage collector busy.
    found = [tuple(runs[:MAX_OF_A_KIND]) for runs in map(re.compile(pattern).findall, texts)]
    return [[runs[i] if i < len(runs) else MISSING for runs in found] for i in range(MAX_OF_A_KIND)]


def _as_numbers(texts: list[str]) -> np.ndarray:
    return np.array([float(text or "nan") for text in texts])
