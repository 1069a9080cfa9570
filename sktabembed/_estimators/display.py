"""The column report as HTML, for a notebook."""

from html import escape
from typing import Any

import pandas as pd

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
