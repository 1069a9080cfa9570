"""``column_report``: what a fitted model did with each column, as a frame or as HTML."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._columns.roles import Column, TextColumn
from sktabembed._features.encoder import TableEncoder
from sktabembed._model.model import Model
from sktabembed._targets.transforms import ClassTransform

# The `solo_score` from which a column may be a leak. 0.9 is about 97% right, of two classes.
CLASS_LEAK, VALUE_LEAK = 0.9, 0.95

MAX_ROWS, MAX_FEATURES, MAX_CHARACTERS = 30, 3, 40
HEADINGS = ("Column", "Role", "Read as", "Features", "Importance")
# Inline and translucent, so that it needs no style sheet and suits a dark theme too.
CELL = "text-align:left;padding:2px 10px;border-bottom:1px solid #8884"
BAR = "display:inline-block;height:0.7em;margin-left:6px;background:#4c8fd0"
MARK = "padding:0 5px;border-radius:3px;white-space:nowrap;background:"
LEAK_NOTE = (
    "A possible leak predicts the target almost perfectly on its own. Check that it is known at "
    "the time of a prediction."
)


def column_report(model: Model, importances: np.ndarray | None) -> pd.DataFrame:
    encoder, columns = model.encoder, model.encoder.columns
    unknown = np.full(len(columns), np.nan)
    solo = unknown if model.solo_scores is None else model.solo_scores
    limit = CLASS_LEAK if isinstance(model.target_transform, ClassTransform) else VALUE_LEAK
    return pd.DataFrame(
        {
            "role": [column.role for column in columns],
            "read_as": [_reading(column, encoder, j) for j, column in enumerate(columns)],
            "features": _features(encoder),
            "importance": unknown if importances is None else importances,
            "solo_score": solo,
            "possible_leak": solo >= limit,
            "is_time": [j == model.time_column for j in range(len(columns))],
        },
        index=pd.Index([column.name for column in columns], name="column"),
    )


def _features(encoder: TableEncoder) -> list[list[str]]:
    """Name each column's features. One that is made of two columns is listed under both."""
    numbers = encoder.numbers
    features = [(feature, feature.name) for feature in [*encoder.categories, *numbers]]
    features += [(numbers[i], f"{numbers[i].name} (is missing)") for i in encoder.with_missing]
    names: list[list[str]] = [[] for _ in encoder.columns]
    for feature, name in sorted(features, key=lambda pair: pair[0].is_derived):
        for source in set(feature.sources):
            names[source].append(name)
    return names


def _reading(column: Column, encoder: TableEncoder, j: int) -> str:
    if isinstance(column, CategoryColumn):
        count = len(column.levels)
        return f"{count:,} {'ordered ' * bool(column.order)}level{'s' * (count != 1)}"
    if isinstance(column, DateColumn):
        written = f" written as {column.format}" if column.format else ""
        return f"dates{written}{', with a time zone' * column.is_zoned}"
    if isinstance(column, DurationColumn):
        return "durations or times of day, in seconds"
    if isinstance(column, NumberColumn):
        units = " or ".join(unit or "no unit" for unit in column.units)
        mark = ", with a decimal comma" * (column.decimal == ",")
        return f"numbers{' in ' * bool(units)}{units}{mark}"
    if isinstance(column, TextColumn):
        return "text"
    if j not in encoder.constants:
        return "not read"
    if (value := encoder.constants[j]) is None:
        return "an identifier or unread text"
    return "a constant" if len(value) else "empty"


def report_html(report: pd.DataFrame) -> str:
    """Show possible leaks first, then the columns that matter most."""
    shown = report.sort_values(["possible_leak", "importance"], ascending=False)[:MAX_ROWS]
    head = "".join(f'<th style="{CELL}">{heading}</th>' for heading in HEADINGS)
    body = "".join(map(_row, shown.itertuples()))
    notes = [LEAK_NOTE] if report["possible_leak"].any() else []
    if len(report) > len(shown):
        notes.append(f"These are {len(shown)} of {len(report):,} columns; see column_report().")
    # The classes keep MathJax from reading the text between two dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="font:13px sans-serif;margin-top:8px">'
        f'<table style="border-collapse:collapse"><thead><tr>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table>{''.join(f'<p>{note}</p>' for note in notes)}</div>"
    )


def _row(row: Any) -> str:
    name = _text(row.Index) + _mark("possible leak", "#e5393555") * row.possible_leak
    role = row.role + _mark("time", "#8884") * row.is_time
    features = ", ".join(map(_text, row.features[:MAX_FEATURES]))
    if (n_more := len(row.features) - MAX_FEATURES) > 0:
        features += f" and {n_more:,} more"
    cells = (name, role, _text(row.read_as), features, _bar(row.importance))
    return "<tr>" + "".join(f'<td style="{CELL}">{cell}</td>' for cell in cells) + "</tr>"


def _text(text: str) -> str:
    return escape(text if len(text) <= MAX_CHARACTERS else text[: MAX_CHARACTERS - 1] + "…")


def _mark(words: str, color: str) -> str:
    return f' <span style="{MARK}{color}">{words}</span>'


def _bar(share: float) -> str:
    if pd.isna(share):
        return "not measured"
    number = f'<span style="display:inline-block;width:3.6em;text-align:right">{share:.1%}</span>'
    bar = f'<span style="{BAR};width:{80 * share:.0f}px"></span>'
    return f'<span style="white-space:nowrap">{number}{bar}</span>'
