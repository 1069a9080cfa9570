"""Columns that are read as categories."""

import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import MAX_EMAX, MAX_PREC, Context, Decimal
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from sktabembed._columns.cells import MISSING, SECONDS, Cells, is_missing, read_cells, tidy
from sktabembed._columns.notation import is_iso_date, is_plain_number, read_duration
from sktabembed._columns.profiles import LevelProfile
from sktabembed._columns.table import MAX_EXACT_INTEGER, RawColumn

UNSEEN = -1
MAX_LEVELS = 1_000_000
# An ordered dtype with up to this many levels, such as a rating, keeps even its rare levels.
MAX_DECLARED_LEVELS = 20
# Below this, fractions that are equal in float32 are one level. Above it, float32 loses decimals.
MAX_FRACTION = 10_000
# Also no-break, wide and zero-width spaces and the byte-order mark, which RE2's \s lacks.
SPACING = "[\\s\u00a0\u3000\u200b\ufeff]"
_ALL_DIGITS = Context(prec=MAX_PREC, Emax=MAX_EMAX)
_VERSION = re.compile(r"\d+\.(?:0|[1-9]\d?)")
_INTERVAL = re.compile(r"([(\[])([^,]+), ([^,]+)([)\]])")


@dataclass
class CategoryColumn:
    name: str
    levels: list[str]
    """Sorted (numbers by value, then words, then missing values), followed by any added later."""
    padded: list[str] = field(default_factory=list)
    """Levels as spelt before ``tidy`` changed them, since ONNX can only match exact text."""
    is_text: bool = False
    """Whether the values were strings, even strings that spell numbers."""
    profile: LevelProfile | None = None
    order: list[str] = field(default_factory=list)
    """For an ordered dtype, all the declared levels from lowest to highest."""

    role = "category"

    @classmethod
    def fit(cls, column: RawColumn, min_rows: int = 1) -> "CategoryColumn":
        """Find the levels that have at least ``min_rows`` rows. The others count as unseen."""
        cells = read_cells(column)
        name, texts = column.name, cells.texts
        if len(texts) > MAX_LEVELS:
            raise ValueError(
                f"Column {name!r} has {len(texts):,} levels, and the limit is {MAX_LEVELS:,}. "
                "Merge its rare levels, or drop it."
            )
        codes, distinct = pd.factorize(column.values)
        spellings = zip(distinct, np.bincount(codes[codes >= 0]).tolist(), strict=True)
        strings = {value: n for value, n in spellings if isinstance(value, str)}
        padded = [text for text, n in strings.items() if n >= min_rows and text != tidy(text)]
        numbers = (float(text) if is_plain_number(text) else np.inf for text in texts)
        keys = [(is_missing(t), n, t.casefold(), t) for t, n in zip(texts, numbers, strict=True)]
        ranking = sorted(range(len(texts)), key=keys.__getitem__)
        levels, counts = [texts[code] for code in ranking], cells.counts[ranking]
        profile = LevelProfile.fit(levels, counts, min_rows)
        order = [] if column.order is None else read_cells(RawColumn(name, column.order)).texts
        fitted = cls(name, levels, padded, bool(strings), profile, order)
        fitted.keep_levels(counts >= min_rows)
        return fitted

    def keep_levels(self, marks: np.ndarray) -> None:
        """Forget the levels that are not marked, in every spelling."""
        self.levels = list(compress(self.levels, marks))
        for cache in ("_exact", "_loose", "_rounded", "_has_versions"):
            self.__dict__.pop(cache, None)
        self.padded = [text for text in self.padded if tidy(text) in self._exact]
        if len(self.order) > MAX_DECLARED_LEVELS:
            self.order = [level for level in self.order if level in self._exact]

    def add_levels(self, column: RawColumn) -> None:
        """Append the new levels in ``column``, up to ``MAX_LEVELS``."""
        more = CategoryColumn.fit(column)
        new = [level for level in more.levels if level not in self._exact]
        for level in new[: MAX_LEVELS - len(self.levels)]:
            self._exact[level] = len(self.levels)
            self.levels.append(level)
        self.padded = list(dict.fromkeys(self.padded + more.padded))[:MAX_LEVELS]
        for cache in ("_loose", "_rounded"):
            self.__dict__.pop(cache, None)

    def codes(self, column: RawColumn) -> np.ndarray:
        """Return each row's index among the levels, or ``UNSEEN``."""
        cells = read_cells(column)
        found = {text: self._exact.get(text, UNSEEN) for text in cells.texts}
        for text in (text for text in cells.texts if text not in self._exact):
            # Among versions, 3.10 is no spelling of 3.1.
            if text in cells.numbers or not (self._has_versions and _VERSION.fullmatch(text)):
                found[text] = self.loose_code(text)
        if cells.numbers:
            found |= self._codes_of_numbers(cells, found, column.values.dtype)
        return np.fromiter(found.values(), np.int32, len(found))[cells.codes]

    def respelt(self, cells: Cells, codes: np.ndarray) -> list[str]:
        """Return ``cells.texts`` with each known level spelt as at fit, from the rows' codes."""
        by_text = np.full(len(cells.texts), UNSEEN)
        by_text[cells.codes] = codes
        pairs = zip(cells.texts, by_text.tolist(), strict=True)
        return [text if code == UNSEEN else self.levels[code] for text, code in pairs]

    def loose_code(self, text: str) -> int:
        """Return the index of the only level that ``text`` is a spelling of, or ``UNSEEN``."""
        return self._loose.get(loose_key(text), UNSEEN)

    def _codes_of_numbers(
        self, cells: Cells, found: dict[str, int], dtype: np.dtype
    ) -> dict[str, int]:
        """Match numbers to the levels rounded to ``dtype``. Raise if rounding merges levels."""
        numbers = cells.numbers
        if dtype.kind != "f":
            numbers = {text: n for text, n in numbers.items() if abs(n) < MAX_EXACT_INTEGER}
        rounded = self._rounded_to(dtype if dtype.kind == "f" else np.dtype(np.float64))
        matches = {text: rounded[n] for text, n in numbers.items() if n in rounded}
        merged = next((codes for codes in matches.values() if len(codes) > 1), None)
        if merged and len(numbers) == len(cells.written):  # Beside text, no number was converted.
            raise ValueError(
                f"Column {self.name!r} holds numbers of dtype {dtype}, which cannot tell apart its "
                f"levels {[self.levels[code] for code in merged[:3]]}. Keep all their digits, as "
                "with read_csv's dtype=str."
            )
        return {t: c[0] for t, c in matches.items() if found[t] == UNSEEN and len(c) == 1}

    def _rounded_to(self, dtype: np.dtype) -> dict[float, list[int]]:
        """Return the codes of the levels that are numbers, by their values in ``dtype``."""
        if dtype not in self._rounded:
            rounded: dict[float, list[int]] = {}
            codes = [code for code, level in enumerate(self.levels) if is_plain_number(level)]
            with np.errstate(over="ignore"):
                values = np.array([float(self.levels[code]) for code in codes]).astype(dtype)
            for code, value in zip(codes, values.tolist(), strict=True):
                rounded.setdefault(value, []).append(code)
            self._rounded[dtype] = rounded
        return self._rounded[dtype]

    @cached_property
    def _has_versions(self) -> bool:
        return are_versions([level for level in self.levels if not is_missing(level)])

    @cached_property
    def _rounded(self) -> dict[np.dtype, dict[float, list[int]]]:
        return {}

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels)}

    @cached_property
    def _loose(self) -> dict[str, int]:
        """Level codes by ``loose_key``. Ambiguous keys are ``UNSEEN``, except the missing one."""
        codes: dict[str, int] = {}
        for code, key in enumerate(map(loose_key, self.levels)):
            codes[key] = UNSEEN if key in codes else code
        if MISSING in self._exact:
            codes[MISSING] = self._exact[MISSING]
        return codes


def are_versions(texts: list[str]) -> bool:
    """Whether the texts are version numbers: they mix forms like 3.9 and 3.10."""
    return (
        all(text.isdigit() or _VERSION.fullmatch(text) for text in texts)
        and any(re.search(r"\.\d$", text) for text in texts)
        and any(re.search(r"\.\d0$", text) for text in texts)
    )


def loose_key(text: str) -> str:
    """Return a key that ignores what a round trip to a file changes: case, spaces and format."""
    text = unicodedata.normalize("NFKC", text)
    if is_missing(text):
        return MISSING
    if is_iso_date(text):
        with suppress(ValueError):
            return str(pd.Timestamp(text, tz="UTC").isoformat())
    if (seconds := read_duration(text)) is not None:
        return f"{seconds:.6f}{SECONDS}"
    if interval := _INTERVAL.fullmatch(text):
        opening, low, high, closing = interval.groups()
        return f"{opening}{loose_key(low)},{loose_key(high)}{closing}"
    key = re.sub(SPACING, "", text.casefold())
    if is_plain_number(key) and not re.search(r"e(?![-+]\d{1,3}$)", key):  # "12e3" may be a code.
        number = float(key)
        is_fraction = abs(number) < MAX_FRACTION and not number.is_integer()
        return str(np.float32(number) if is_fraction else Decimal(key).normalize(_ALL_DIGITS))
    return {"true": "1", "false": "0", "yes": "1", "no": "0"}.get(key, key)
