"""The steps that look inside strings, as ONNX operations.

Standard ONNX cannot split a string into characters, so these use onnxruntime's ``Tokenizer``.
"""

from typing import Any

import numpy as np
from onnx import TensorProto

from sktabembed._columns.cells import MISSING
from sktabembed._columns.levels import UNSEEN, CategoryColumn
from sktabembed._columns.roles import Column
from sktabembed._columns.text import LETTERS, MAX_CHARACTERS, fold_character
from sktabembed._features.text.parts import MAX_OF_A_KIND, StringParts
from sktabembed._features.text.words import DECIMALS, TextNumbers
from sktabembed._onnx.graph import RUNTIME_DOMAIN, Graph
from sktabembed._onnx.levels import MISSING_STRINGS

# The code points to fold. Surrogates have no UTF-8, and later characters need no folding.
FOLDED = (range(1, 0xD800), range(0xE000, 0x20000))


def read_strings(graph: Graph, column: Column, codes: str | None) -> str:
    """Return the column's strings: "" if missing, and known levels spelt as they were at fit."""
    strings = graph.input(column.name, TensorProto.STRING)
    if isinstance(column, CategoryColumn):
        levels = graph.op("Gather", np.array(column.levels, dtype=object), codes)
        strings = graph.op("Where", graph.op("Equal", codes, UNSEEN), strings, levels)
    is_missing = graph.op("Equal", _look_up(graph, strings, dict.fromkeys(MISSING_STRINGS, 1)), 1)
    return graph.op("Where", is_missing, np.array([MISSING], dtype=object), strings)


def text_numbers(graph: Graph, step: TextNumbers, strings: dict[int, str]) -> list[str]:
    if not step.directions.size:
        return []
    # Row by row, since a batch's counts would be a dense matrix of rows by terms.
    values = graph.for_each_string(strings[step.column], lambda g, text: _project(g, step, text))
    values = graph.op("Round", graph.op("Mul", values, 10.0**DECIMALS))
    values = graph.op("Div", values, 10.0**DECIMALS)
    return [graph.op("Gather", values, i, axis=1) for i in range(step.directions.shape[1])]


def string_parts(graph: Graph, step: StringParts, strings: dict[int, str]) -> list[str]:
    def matches(pattern: str, positions: list[int], filler: str) -> list[str]:
        if not positions:
            return []
        found = _tokenize(graph, strings[step.column], tokenexp=pattern, pad_value=filler)
        shape = graph.op("Concat", graph.op("Shape", strings[step.column]), [MAX_OF_A_KIND], axis=0)
        fillers = graph.op("Expand", np.array([filler], dtype=object), shape)
        found = graph.op("Concat", found, fillers, axis=1)
        return [graph.op("Gather", found, i, axis=1) for i in positions]

    numbers, runs = (
        matches(step.pattern, step.numbers, "NaN"),
        matches(LETTERS, step.labels, MISSING),
    )
    return [graph.op("Cast", text, to=TensorProto.DOUBLE) for text in numbers] + [
        _look_up(graph, run, {level: code for code, level in enumerate(levels)})
        for run, levels in zip(runs, step.levels, strict=True)
    ]


def _project(graph: Graph, step: TextNumbers, text: str) -> str:
    counts = _count_terms(graph, step.terms, text)
    found = graph.op("Squeeze", graph.op("NonZero", counts), [0])
    counts, weights, directions = (
        graph.op("Cast", graph.op("Gather", table, found), to=TensorProto.DOUBLE)
        for table in (counts, step.weights, step.directions)
    )
    vector = graph.op("Mul", graph.op("Add", graph.op("Log", counts), 1.0), weights)
    norm = graph.op("Sqrt", graph.op("ReduceSumSquare", vector))
    shares = graph.op("Unsqueeze", graph.op("Div", vector, norm), [1])
    return graph.op("ReduceSum", graph.op("Mul", shares, directions), [0], keepdims=0)


def _count_terms(graph: Graph, terms: list[str], text: str) -> str:
    """Count the terms of one text, as n-grams of its folded characters."""
    characters = _tokenize(
        graph, graph.op("Reshape", text, [1]), separators=[""], pad_value=MISSING
    )
    characters = graph.op("Slice", graph.op("Squeeze", characters, [0]), [0], [MAX_CHARACTERS])
    alphabet = {" ", *"".join(terms)}
    folds = {c: fold_character(c) for points in FOLDED for c in map(chr, points)}
    known = {c: ord(c) for c in alphabet} | {c: ord(f) for c, f in folds.items() if f in alphabet}
    space = [ord(" ")]
    points = graph.op("Concat", space, _look_up(graph, characters, known), space, axis=0)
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


def _look_up(graph: Graph, strings: str, codes: dict[str, int]) -> str:
    keys = sorted(codes)
    return graph.op(
        "LabelEncoder",
        strings,
        domain="ai.onnx.ml",
        keys_strings=keys,
        values_int64s=[codes[key] for key in keys],
        default_int64=UNSEEN,
    )
