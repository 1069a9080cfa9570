"""The steps that look inside strings, as ONNX operations.

Standard ONNX cannot split a string into characters, so these use onnxruntime's ``Tokenizer``.
"""

from typing import Any

import numpy as np

from sktabembed._columns.cells import MISSING
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.roles import Column
from sktabembed._columns.text import LETTERS, normalize_character
from sktabembed._features.column_steps import MAX_OF_A_KIND, StringParts
from sktabembed._features.text import DECIMALS, TextNumbers
from sktabembed._onnx.graph import DOUBLE, RUNTIME_DOMAIN, STRING, Graph
from sktabembed._onnx.levels import MISSING_PATTERN, look_up

# The code points to normalise. Surrogates have no UTF-8, and later characters stay as they are.
NORMALIZED = (range(1, 0xD800), range(0xE000, 0x20000))


def read_strings(graph: Graph, column: Column, codes: str | None) -> str:
    """Return the column's strings: "" if missing, and known levels spelt as they were at fit."""
    strings = graph.input(column.name, STRING)
    if isinstance(column, CategoryColumn):
        levels = graph.op("Gather", np.array(column.levels, dtype=object), codes)
        strings = graph.op("Where", graph.op("Equal", codes, UNSEEN), strings, levels)
    is_missing = graph.op("RegexFullMatch", strings, pattern=MISSING_PATTERN)
    return graph.op("Where", is_missing, np.array([MISSING], dtype=object), strings)


def text_numbers(graph: Graph, step: TextNumbers, strings: dict[int, str]) -> list[str]:
    if not step.directions.size:
        return []
    # Row by row, since a batch's counts would be a dense matrix of rows by terms.
    texts = _with_spare_row(graph, strings[step.column])
    values = graph.for_each_string(texts, lambda g, text: _project(g, step, text))
    values = graph.op("Mul", graph.op("Slice", values, [0], [-1]), 10.0**DECIMALS)
    values = graph.op("Div", graph.op("Round", values), 10.0**DECIMALS)
    return [graph.op("Gather", values, i, axis=1) for i in range(step.directions.shape[1])]


def string_parts(graph: Graph, step: StringParts, strings: dict[int, str]) -> list[str]:
    texts = _with_spare_row(graph, strings[step.column])

    def matches(pattern: str, positions: list[int], filler: str) -> list[str]:
        if not positions:
            return []
        found = _tokenize(graph, texts, tokenexp=pattern, pad_value=filler)
        shape = graph.op("Concat", graph.op("Shape", texts), [MAX_OF_A_KIND], axis=0)
        fillers = graph.op("Expand", np.array([filler], dtype=object), shape)
        found = graph.op("Concat", found, fillers, axis=1)
        return [graph.op("Gather", found, i, axis=1) for i in positions]

    numbers = matches(step.pattern, step.numbers, "NaN")
    runs = matches(LETTERS, step.labels, MISSING)
    parts = [_as_number(graph, text) for text in numbers] + [
        look_up(graph, run, {level: code for code, level in enumerate(levels)})
        for run, levels in zip(runs, step.levels, strict=True)
    ]
    return [graph.op("Slice", part, [0], [-1]) for part in parts]


def _with_spare_row(graph: Graph, strings: str) -> str:
    """Append an empty string, since onnxruntime's operations on text fail on zero rows."""
    return graph.op("Concat", strings, np.array([MISSING], dtype=object), axis=0)


def _as_number(graph: Graph, texts: str) -> str:
    """Parse decimals as whole numbers, since a cast would follow the server's locale."""

    def number(*parts: str | np.ndarray) -> str:
        return graph.cast(graph.op("StringConcat", *parts), DOUBLE)

    point, zero, one = (np.array([text], dtype=object) for text in ".01")
    texts = graph.op("StringConcat", texts, point)
    halves = graph.op("StringSplit", texts, n_results=2, delimiter=".")
    whole, decimals = (graph.op("Gather", halves, i, axis=1) for i in (0, 1))
    scale = graph.op("Sub", number(one, decimals), number(zero, decimals))
    return graph.op("Div", number(whole, decimals), scale)


def _project(graph: Graph, step: TextNumbers, text: str) -> str:
    counts = _count_terms(graph, step, text)
    found = graph.op("Squeeze", graph.op("NonZero", counts), [0])
    counts, weights, directions = (
        graph.cast(graph.op("Gather", table, found), DOUBLE)
        for table in (counts, step.weights, step.directions)
    )
    vector = graph.op("Mul", graph.op("Add", graph.op("Log", counts), 1.0), weights)
    norm = graph.op("Sqrt", graph.op("ReduceSumSquare", vector))
    shares = graph.op("Unsqueeze", graph.op("Div", vector, norm), [1])
    return graph.op("ReduceSum", graph.op("Mul", shares, directions), [0], keepdims=0)


def _count_terms(graph: Graph, step: TextNumbers, text: str) -> str:
    """Count the terms of one text, as n-grams of its normalised characters."""
    characters = _tokenize(
        graph, graph.op("Reshape", text, [1]), separators=[""], pad_value=MISSING
    )
    characters = graph.op("Slice", graph.op("Squeeze", characters, [0]), [0], [step.n_characters])
    terms = step.terms
    alphabet = {" ", *"".join(terms)}
    normal = {
        c: normalize_character(c, step.narrows) for points in NORMALIZED for c in map(chr, points)
    }
    known = {c: ord(c) for c in alphabet} | {c: ord(f) for c, f in normal.items() if f in alphabet}
    space = [ord(" ")]
    points = graph.op("Concat", space, look_up(graph, characters, known), space, axis=0)
    order = sorted(range(len(terms)), key=lambda i: len(terms[i]))
    lengths = np.array([len(term) for term in terms])
    return graph.op(
        "TfIdfVectorizer",
        points,
        mode="TF",
        min_gram_length=1,
        max_gram_length=int(lengths.max()),
        max_skip_count=0,
        ngram_counts=[int(lengths[lengths <= n].sum()) for n in range(lengths.max())],
        ngram_indexes=order,
        pool_int64s=[ord(character) for i in order for character in terms[i]],
    )


def _tokenize(graph: Graph, strings: str, **rule: Any) -> str:
    return graph.op("Tokenizer", strings, domain=RUNTIME_DOMAIN, mark=0, mincharnum=1, **rule)
