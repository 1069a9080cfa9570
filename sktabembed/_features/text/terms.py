"""Find and count the terms of texts: words, pairs of words, and runs of characters in a word.

Each term is a substring of the folded text with a space at either end, so that one pass over the
characters counts them all, here and in an ONNX graph.
"""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from sktabembed._columns.text import UNSPACED, normalize_text

MAX_TERMS = 30_000
MAX_TERM_LENGTH = 30
# The characters in one chunk of text. The vocabulary is built from the first chunk.
CHUNK_CHARACTERS = 1_000_000
# In chunking, shorter texts count as this many characters, since they cost about as much.
MIN_CHARACTERS = 50
# In drawing a sample, longer texts count as this many, so that it still has enough of them.
MAX_SAMPLED_CHARACTERS = 5000
N_CODE_POINTS = 0x110000


def find_terms(texts: list[str], n_rows: np.ndarray, min_rows: int) -> list[str]:
    """Return the commonest terms of the first texts, which stand for ``n_rows`` rows each."""
    first, of_word = first_texts(texts), cache(_terms_of_word)

    def terms_of(text: str) -> set[str]:
        words = normalize_text(text).split(" ")
        pairs = [f" {a} {b} " for a, b in pairwise(words) if a and b]
        return {pair for pair in pairs if len(pair) <= MAX_TERM_LENGTH}.union(*map(of_word, words))

    n_texts: Counter[str] = Counter()
    n_repeats: Counter[str] = Counter()
    for terms, n in zip(map(terms_of, texts[first]), n_rows[first].tolist(), strict=True):
        n_texts.update(terms)
        if n > 1:
            n_repeats.update(dict.fromkeys(terms, n - 1))
    min_rows = max(min_rows, 2)  # A term of one row says nothing about another.
    shared = sorted(term for term, n in n_texts.items() if n + n_repeats[term] >= min_rows)
    shared.sort(key=lambda term: (-n_texts[term], -n_repeats[term]))
    return sorted(shared[:MAX_TERMS])


class TermCounter:
    """Counts fixed terms by walking down their prefix tree, from every character at once.

    ``CountVectorizer.transform`` would make a Python string of each run of characters.
    """

    def __init__(self, terms: list[str], narrows: bool = True) -> None:
        self._narrows = narrows
        # Edge i leads to node i + 1, and is keyed by the node that it leaves and its character.
        edges: dict[int, int] = {}
        ends = []
        for term in terms:
            node = 0
            for character in term:
                node = edges.setdefault(node * N_CODE_POINTS + ord(character), len(edges) + 1)
            ends.append(node)
        self._n_terms, self._edges = len(terms), pd.Index(list(edges), dtype=np.int64)
        self._term_at = np.full(len(edges) + 1, -1, dtype=np.int32)
        self._term_at[ends] = np.arange(len(terms))

    def count(self, texts: list[str]) -> sparse.csr_matrix:
        """Return a matrix of shape ``(n_texts, n_terms)``."""
        # No term has a line break, so none runs on into the next text.
        lines = [f" {normalize_text(text, self._narrows)} \n" for text in texts]
        points = np.frombuffer("".join(lines).encode("utf-32-le"), dtype="<u4")
        owners = np.repeat(np.arange(len(texts), dtype=np.int32), list(map(len, lines)))
        positions, nodes = np.arange(len(points)), np.zeros(len(points), dtype=np.int64)
        rows, terms = [], []
        while positions.size:
            nodes = self._edges.get_indexer(nodes * N_CODE_POINTS + points[positions]) + 1
            positions, nodes = positions[nodes > 0] + 1, nodes[nodes > 0]
            found = self._term_at[nodes]
            rows.append(owners[positions[found >= 0]])
            terms.append(found[found >= 0])
        entries = np.concatenate(rows), np.concatenate(terms)
        ones = np.ones(len(entries[0]), dtype=np.float32)
        return sparse.csr_matrix((ones, entries), shape=(len(texts), self._n_terms))


def first_texts(texts: list[str], size: int = CHUNK_CHARACTERS) -> slice:
    """Return as many texts as have about ``size`` characters."""
    lengths = np.clip(list(map(len, texts)), MIN_CHARACTERS, MAX_SAMPLED_CHARACTERS)
    return slice(int(lengths.cumsum().searchsorted(size)))


def chunks(texts: list[str]) -> Iterator[slice]:
    """Cut the list into pieces of about ``CHUNK_CHARACTERS``."""
    pieces = np.maximum(list(map(len, texts)), MIN_CHARACTERS).cumsum() // CHUNK_CHARACTERS
    edges = [0, *(np.flatnonzero(np.diff(pieces)) + 1), len(texts)]
    return (slice(start, stop) for start, stop in pairwise(edges))


def _terms_of_word(word: str) -> list[str]:
    padded = f" {word} "
    terms = [padded] if word and len(padded) <= MAX_TERM_LENGTH else []
    terms += [padded[i : i + n] for n in (3, 4) for i in range(len(padded) - n + 1)]
    if not word.isascii():  # Where words are not spaced, one or two characters make one.
        terms += [word[i : i + n] for i, c in enumerate(word) if _is_word(c) for n in (1, 2)]
    return terms


def _is_word(character: str) -> bool:
    return character >= "\u2600" or bool(UNSPACED.match(character))  # Emoji start there.
