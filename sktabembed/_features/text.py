"""A few numbers that sum up the words of a text.

A text is first reduced to counts of terms: words, pairs of words, and runs of characters in a word.
Each term is a substring of the normalised text with a space at either end, so that one pass over
the characters counts them all, here and in an ONNX graph.
"""

import copy
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from sktabembed._columns.roles import Column
from sktabembed._columns.text import UNSPACED, normalize_text
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable

MAX_TERMS = 30_000
MAX_TERM_LENGTH = 30
# The characters in one chunk of text. The vocabulary is built from the first chunk.
CHUNK_CHARACTERS = 1_000_000
# In chunking, shorter texts count as this many characters, since they cost about as much.
MIN_CHARACTERS = 50
# In drawing a sample, longer texts count as this many, so that it still has enough of them.
MAX_SAMPLED_CHARACTERS = 5000
N_CODE_POINTS, FIRST_EMOJI = 0x110000, "\u2600"
# The step learns from texts drawn at random, up to this many characters.
SAMPLE_CHARACTERS = 8_000_000
# The longest text. Counting its terms takes about 100 bytes a character.
MAX_CHARACTERS = 1_000_000
# The extra weight of a whole word, to balance its many character n-grams.
WORD_WEIGHT = 2
# Features are rounded to this many decimals, or scaling by ranks would magnify rounding errors.
DECIMALS = 6
N_RIDGES = 5
PENALTIES = (10.0, 3.0, 1.0, 0.3)
# A regression is kept if its out-of-fold covariance with the target is this many standard errors.
MIN_EVIDENCE = 2.0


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
        starts = (i for i, c in enumerate(word) if c >= FIRST_EMOJI or UNSPACED.match(c))
        terms += [word[i : i + n] for i in starts for n in (1, 2)]
    return terms


@dataclass
class TextNumbers(FeatureStep):
    """Project the TF-IDF vector of each text onto a few directions.

    The *topics* are the vectors' leading singular directions. The *scores* are ridge regressions of
    the target, which for a training row come from the other folds.
    """

    column: int
    n_topics: int = 0
    """The number of topics. Before ``fit``, it is the maximum."""
    terms: list[str] = field(default_factory=list)
    weights: np.ndarray = field(default_factory=lambda: np.empty(0, np.float32))
    """Each term's inverse document frequency, times ``WORD_WEIGHT`` for whole words."""
    directions: np.ndarray = field(default_factory=lambda: np.empty((0, 0), np.float32))
    """Of shape (n_terms, n_features): the topics, then the scores."""
    n_characters: int = 5000
    """How much of a text is read. Only models from earlier releases keep this default."""
    narrows: bool = False
    """Whether full-width letters are read as ordinary ones, as ``fit`` decides for new models."""

    is_listed = True

    def __post_init__(self) -> None:
        self._by_fold: np.ndarray | None = None
        self._ridges: Ridges | None = None

    def fit(self, table: TypedTable, target: Supervision | None) -> None:
        self.n_characters, self.narrows = MAX_CHARACTERS, True
        texts, codes = self._read(table)
        order = np.random.default_rng(0).permutation(len(texts))
        order = order[first_texts([texts[i] for i in order], SAMPLE_CHARACTERS)]
        sample, n_rows = [texts[i] for i in order], np.bincount(codes)[order]
        self.terms = find_terms(sample, n_rows, table.min_rows)
        if not self.terms:
            self.n_topics = 0
            return
        counts = sparse.vstack([self._counter.count(sample[chunk]) for chunk in chunks(sample)])
        self.weights = np.log((1 + len(sample)) / (1 + counts.getnnz(0))).astype(np.float32) + 1
        self.weights[[term[0] == term[-1] == " " for term in self.terms]] *= WORD_WEIGHT
        vectors = self._tf_idf(counts, np.float32)
        if target is not None:
            positions = np.full(len(texts), -1)
            positions[order] = np.arange(len(order))
            ridges = Ridges(vectors, positions[codes])
            self._by_fold, explained = ridges.choose(target)
            # Only where texts repeat can a network tell which rows a score was learnt from.
            self._ridges = ridges if len(texts) < len(codes) / 2 else None
            # The topics of a text that says little about the target are mostly noise.
            self.n_topics = round(self.n_topics * min(max(2 * explained**2, 1 / 8), 1))
        self.directions = np.empty((len(self.terms), 0), dtype=np.float32)
        if self.n_topics:
            first = vectors[first_texts(sample)]
            _, sizes, topics = randomized_svd(first, self.n_topics, n_iter=3, random_state=0)
            self.directions = topics[sizes > 1e-3 * sizes[0]].T
        self.n_topics = self.directions.shape[1]
        if self._by_fold is not None:
            self.directions = np.hstack([self.directions, self._by_fold.mean(axis=0)])
        if not self.directions.size:  # The text gave nothing, so its terms need not be stored.
            self.terms, self.weights, self.directions = [], self.weights[:0], self.directions[:0]

    def refitted(self, table: TypedTable, target: Supervision) -> "TextNumbers | None":
        if self._ridges is None or not self._ridges.signals:
            return None
        twin = copy.copy(self)
        twin._by_fold = self._ridges.fit(target)
        return twin

    def features(self, columns: list[Column]) -> list[Feature]:
        name, n_scores = columns[self.column].name, self.directions.shape[1] - self.n_topics
        sizes = {"topic": self.n_topics, "score": n_scores}
        return [
            Feature(f"{name} (text {kind} {i + 1})", (self.column,))
            for kind, size in sizes.items()
            for i in range(size)
        ]

    def transform(self, table: TypedTable, folds: np.ndarray | None) -> list[np.ndarray]:
        if not self.directions.size:
            return []
        texts, codes = self._read(table)
        if folds is None or self._by_fold is None:
            return list(self._project(texts, self.directions)[codes].T)
        topics = self.directions[:, : self.n_topics]
        values = self._project(texts, np.hstack([topics, *self._by_fold]))
        scores = values[:, self.n_topics :].reshape(len(texts), N_RIDGES, self._by_fold.shape[2])
        return [*values[codes, : self.n_topics].T, *scores[codes, folds % N_RIDGES].T]

    @cached_property
    def _counter(self) -> TermCounter:
        return TermCounter(self.terms, self.narrows)

    def _tf_idf(self, counts: sparse.csr_matrix, dtype: type) -> sparse.csr_matrix:
        vectors = counts.astype(dtype, copy=False)
        vectors.data = (1 + np.log(vectors.data)) * self.weights[vectors.indices]
        return normalize(vectors, copy=False)

    def _project(self, texts: list[str], directions: np.ndarray) -> np.ndarray:
        counted = (self._counter.count(texts[chunk]) for chunk in chunks(texts))
        values = [self._tf_idf(counts, np.float64) @ directions for counts in counted]
        return np.vstack(values).round(DECIMALS)

    def _read(self, table: TypedTable) -> tuple[list[str], np.ndarray]:
        texts, codes = table.strings(self.column)
        if (longest := max(map(len, texts))) > MAX_CHARACTERS:
            raise ValueError(
                f"Column {table.columns[self.column].name!r} has a text of {longest:,} characters, "
                f"and the limit is {MAX_CHARACTERS:,}. Shorten it, or split the column."
            )
        return [text[: self.n_characters] for text in texts], codes


class Ridges:
    """Ridge regressions of the target. Ridge ``i`` leaves out the folds ``i mod N_RIDGES``.

    ``positions`` says which of the ``vectors`` each row has, or is -1 for a row to ignore.
    """

    def __init__(self, vectors: sparse.csr_matrix, positions: np.ndarray) -> None:
        self.vectors, self.positions = vectors, positions
        self.signals: list[int] = []
        """The signals that the vectors predict."""
        self.penalty = PENALTIES[-1]

    def choose(self, target: Supervision) -> tuple[np.ndarray, float]:
        """Choose the penalty and the signals. Return the coefficients, and the best held-out R²."""
        weights, folds = self._weights(target), target.folds % N_RIDGES
        if np.unique(folds[weights > 0]).size < 2:
            return self.fit(target), 0.0
        signals = target.signal - np.average(target.signal, axis=0, weights=weights)
        first = folds == folds[weights > 0].min()

        @cache
        def error(penalty: float) -> float:
            solution = self._solve(signals[:, 0], weights * ~first, penalty)
            errors = (self.vectors @ solution)[self.positions] - signals[:, 0]
            return float((weights * first) @ errors**2)

        # A weaker penalty takes longer to solve, so stop at the first that does not help.
        enough = (a for a, b in pairwise(PENALTIES) if error(a) <= error(b))
        self.penalty = next(enough, self.penalty)
        self.signals = list(range(signals.shape[1]))
        coefficients, self.signals, explained = self.fit(target), [], 0.0
        for j, signal in enumerate(signals.T):
            predictions = (self.vectors @ coefficients[..., j].T)[self.positions, folds]
            products = weights * signal * predictions
            if products.sum() > MIN_EVIDENCE * np.linalg.norm(products):
                self.signals.append(j)
                unexplained = weights @ (signal - predictions) ** 2 / (weights @ signal**2)
                explained = max(explained, float(1 - unexplained))
        return coefficients[..., self.signals], explained

    def fit(self, target: Supervision) -> np.ndarray:
        """Return coefficients of shape (N_RIDGES, n_terms, n_signals), for the chosen signals."""
        weights, folds = self._weights(target), target.folds % N_RIDGES
        coefficients = np.empty((N_RIDGES, self.vectors.shape[1], len(self.signals)), np.float32)
        for j, signal in enumerate(target.signal[:, self.signals].T):
            centred = signal - weights @ signal / (weights.sum() or 1)
            for fold in range(N_RIDGES):
                others = weights * (folds != fold)
                coefficients[fold, :, j] = self._solve(centred, others, self.penalty)
        return coefficients

    def _weights(self, target: Supervision) -> np.ndarray:
        weights = np.where(self.positions >= 0, target.weights, 0)
        return np.asarray(weights * np.count_nonzero(weights) / (weights.sum() or 1))

    def _solve(self, signal: np.ndarray, weights: np.ndarray, penalty: float) -> np.ndarray:
        """Rows with the same vector count as one, with their total weight and mean signal."""
        positions, count = self.positions.clip(min=0), self.vectors.shape[0]
        totals = np.bincount(positions, weights, count)
        means = np.bincount(positions, weights * signal, count) / np.maximum(totals, 1e-12)
        # By LSQR, since scikit-learn's Ridge would copy X to float64 at each step.
        X, roots = self.vectors, np.sqrt(totals)
        weighted = LinearOperator(
            X.shape,
            matvec=lambda w: roots * (X @ w.astype(X.dtype)),
            rmatvec=lambda r: X.T @ (roots * r).astype(X.dtype),
            dtype=np.float64,
        )
        found = lsqr(weighted, roots * means, np.sqrt(penalty), atol=1e-3, btol=1e-3, iter_lim=50)
        return np.asarray(found[0], dtype=np.float32)
