"""Count the terms of texts: words, pairs of words, and runs of characters within a word.

Each term is a substring of the folded text with a space at either end, so that a graph can count
them all in one pass over the characters.
"""

from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer

from sktabembed._columns.text import MAX_CHARACTERS, UNSPACED, fold

MAX_TERMS = 30_000
MAX_TERM_LENGTH = 30
# The vocabulary comes from this much text, and texts are counted in chunks of it.
CHUNK_CHARACTERS = 1_000_000


def find_terms(texts: list[str], n_rows: np.ndarray) -> list[str]:
    """Return the commonest terms of the first texts, which stand for ``n_rows`` rows each."""
    first = next(chunks(texts))
    phrases, counts = _count_phrases(texts[first])
    if not any(map(_terms_of, phrases)):
        return []
    vectorizer = CountVectorizer(analyzer=_terms_of, dtype=np.float32)
    present = (counts @ vectorizer.fit_transform(phrases)).sign()
    n_texts, n_rows = np.ones(present.shape[0]) @ present, n_rows[first] @ present
    commonest = np.lexsort([-n_rows, -n_texts])
    # A term of one row tells nothing about another, and may be private.
    kept = commonest[n_rows[commonest] > 1][:MAX_TERMS]
    return list(vectorizer.get_feature_names_out()[np.sort(kept)])


def count_terms(texts: list[str], vocabulary: dict[str, int]) -> sparse.csr_matrix:
    """Return a matrix of shape ``(n_texts, n_terms)``. Each distinct word is taken apart once."""
    phrases, counts = _count_phrases(texts)
    found = [[vocabulary[t] for t in _terms_of(p) if t in vocabulary] for p in phrases]
    return (counts @ _as_matrix(found, len(vocabulary))).sorted_indices()


def chunks(texts: list[str], size: int = CHUNK_CHARACTERS) -> Iterator[slice]:
    """Cut the list into pieces of about ``size`` characters."""
    pieces = np.cumsum([min(len(text), MAX_CHARACTERS) + 1 for text in texts]) // size
    edges = [0, *(np.flatnonzero(np.diff(pieces)) + 1), len(texts)]
    return (slice(start, stop) for start, stop in pairwise(edges))


def _count_phrases(texts: list[str]) -> tuple[list[str], sparse.csr_matrix]:
    """A phrase is a word, or two with a single separator between them."""
    numbering: dict[str, int] = {}
    found = []
    for words in (fold(text).split(" ") for text in texts):
        pairs = [f"{first} {second}" for first, second in pairwise(words) if first and second]
        found.append([numbering.setdefault(p, len(numbering)) for p in words + pairs if p])
    return list(numbering), _as_matrix(found, len(numbering))


def _terms_of(phrase: str) -> list[str]:
    padded = f" {phrase} "
    whole = [padded] if 4 < len(padded) <= MAX_TERM_LENGTH else []
    if " " in phrase:
        return whole
    terms = whole + [padded[i : i + n] for n in (3, 4) for i in range(len(padded) - n + 1)]
    if not phrase.isascii():  # Where words are not spaced, one or two characters make one.
        terms += [phrase[i : i + 2] for i in range(len(phrase) - 1) if _is_word(phrase[i])]
        terms += filter(_is_word, phrase)
    return terms


def _is_word(character: str) -> bool:
    return character >= "\u2600" or bool(UNSPACED.match(character))  # Emoji start there.


def _as_matrix(found: list[list[int]], width: int) -> sparse.csr_matrix:
    starts = np.cumsum([0, *map(len, found)])
    indices = np.fromiter(chain.from_iterable(found), np.int32, starts[-1])
    ones = np.ones(len(indices), dtype=np.float32)
    return sparse.csr_matrix((ones, indices, starts), shape=(len(found), width))
