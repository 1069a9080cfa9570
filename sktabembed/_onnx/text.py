"""The steps that look inside strings, as ONNX operations.

Standard ONNX cannot split a string into characters, so these use onnxruntime's ``Tokenizer``.
The ``texts`` end in a spare row, which the results lack.
"""

from typing import Any

import numpy as np

from sktabembed._columns.cells import MISSING
from sktabembed._columns.text import LETTERS, normalize_character
from sktabembed._features.column_steps import MAX_OF_A_KIND, StringParts
from sktabembed._features.text import DECIMALS, TextNumbers
from sktabembed._onnx.columns import look_up
from sktabembed._onnx.graph import DOUBLE, RUNTIME_DOMAIN, Graph
from sktabembed._onnx.values import Value

# The code points to normalise. Surrogates have no UTF-8, and later characters stay as they are.
NORMALIZED = (range(1, 0xD800), range(0xE000, 0x20000))


def text_numbers(graph: Graph, step: TextNumbers, texts: str) -> list[Value]:
    if not step.directions.size:
        return []
    # Row by row, since a batch's counts would be a dense matrix of rows by terms.
    values = graph.for_each_string(texts, lambda g, text: _project(g, step, text))
    found: Any = Value(graph, graph.op("Slice", values, [0], [-1]))
    found = np.rint(found * 10.0**DECIMALS) / 10.0**DECIMALS
    return [found[:, i] for i in range(step.directions.shape[1])]


def string_parts(graph: Graph, step: StringParts, texts: str) -> list[Value]:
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
    pairs = zip(parts, "f" * len(numbers) + "i" * len(runs), strict=True)
    return [Value(graph, graph.op("Slice", part, [0], [-1]), kind) for part, kind in pairs]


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
