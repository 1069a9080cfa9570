"""A few numbers that sum up the words of a text."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, lsqr
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from sktabembed._columns.roles import Column
from sktabembed._features.steps import Feature, FeatureStep, Supervision, TypedTable
from sktabembed._features.text.strings import read_strings
from sktabembed._features.text.terms import TermCounter, chunks, find_terms, first_texts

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

    @property
    def string_columns(self) -> Sequence[int]:
        return (self.column,)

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
        self.directions = _topics(vectors[first_texts(sample)], self.n_topics)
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
        counts = (self._counter.count(texts[chunk]) for chunk in chunks(texts))
        values = [self._tf_idf(own, np.float64) @ directions for own in counts]
        return np.vstack(values).round(DECIMALS)

    def _read(self, table: TypedTable) -> tuple[list[str], np.ndarray]:
        texts, codes = read_strings(table, self.column)
        if (longest := max(map(len, texts))) > MAX_CHARACTERS:
            raise ValueError(
                f"Column {table.columns[self.column].name!r} has a text of {longest:,} characters, "
                f"and the limit is {MAX_CHARACTERS:,}. Shorten it, or split the column."
            )
        return [text[: self.n_characters] for text in texts], codes


def _topics(vectors: sparse.csr_matrix, n_topics: int) -> np.ndarray:
    """Return at most ``n_topics`` singular directions, as columns."""
    if not n_topics:
        return np.empty((vectors.shape[1], 0), dtype=np.float32)
    _, values, directions = randomized_svd(vectors, n_topics, n_iter=3, random_state=0)
    return np.asarray(directions[values > 1e-3 * values[0]].T)


class Ridges:
    """Regressions of the target's signals on ``vectors``. Ridge ``i`` leaves out some folds.

    Those are the folds ``i mod N_RIDGES``. ``positions`` says which vector each row has, or is -1
    for a row to leave out altogether.
    """

    def __init__(self, vectors: sparse.csr_matrix, positions: np.ndarray) -> None:
        self.vectors, self.positions = vectors, positions
        self.signals: list[int] = []
        """The signals that the vectors predict."""
        self.penalty = PENALTIES[-1]

    def choose(self, target: Supervision) -> tuple[np.ndarray, float]:
        """Choose the penalty and the signals.

        Returns
        -------
        coefficients : ndarray of shape (N_RIDGES, n_terms, n_signals)
        explained : float
            The highest share of a signal's variance that they explain, out of fold.
        """
        weights, folds = self._weights(target), target.folds % N_RIDGES
        if np.unique(folds[weights > 0]).size < 2:
            return self.fit(target), 0.0
        signals = target.signal - np.average(target.signal, axis=0, weights=weights)
        first = folds == folds[weights > 0].min()

        @cache
        def error(penalty: float) -> float:
            solution = self._solve(signals[:, 0], weights * ~first, penalty)
            return float(
                (weights * first) @ ((self.vectors @ solution)[self.positions] - signals[:, 0]) ** 2
            )

        # A weaker penalty takes longer to solve, so stop at the first that does not help.
        self.penalty = next(
            (a for a, b in pairwise(PENALTIES) if error(a) <= error(b)), self.penalty
        )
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
        """Return the coefficients for the chosen signals."""
        weights, folds = self._weights(target), target.folds % N_RIDGES
        coefficients = np.empty((N_RIDGES, self.vectors.shape[1], len(self.signals)), np.float32)
        for j, signal in enumerate(target.signal[:, self.signals].T):
            centred = signal - weights @ signal / (weights.sum() or 1)
            for fold in range(N_RIDGES):
                coefficients[fold, :, j] = self._solve(
                    centred, weights * (folds != fold), self.penalty
                )
        return coefficients

    def _weights(self, target: Supervision) -> np.ndarray:
        weights = np.where(self.positions >= 0, target.weights, 0)
        return np.asarray(weights * np.count_nonzero(weights) / (weights.sum() or 1))

    def _solve(self, signal: np.ndarray, weights: np.ndarray, penalty: float) -> np.ndarray:
        """Rows with the same vector count as one, with their total weight and mean signal."""
        positions, count = self.positions.clip(min=0), self.vectors.shape[0]
        totals = np.bincount(positions, weights, count)
        means = np.bincount(positions, weights * signal, count) / np.maximum(totals, 1e-12)
        return _ridge(self.vectors, means, totals, penalty)


def _ridge(X: sparse.csr_matrix, y: np.ndarray, weights: np.ndarray, penalty: float) -> np.ndarray:
    """Solve a ridge by LSQR. scikit-learn's ``Ridge`` would copy ``X`` to float64 at each step."""
    roots = np.sqrt(weights)
    weighted = LinearOperator(
        X.shape,
        matvec=lambda w: roots * (X @ w.astype(X.dtype)),
        rmatvec=lambda r: X.T @ (roots * r).astype(X.dtype),
        dtype=np.float64,
    )
    solution = lsqr(weighted, roots * y, np.sqrt(penalty), atol=1e-3, btol=1e-3, iter_lim=50)[0]
    return np.asarray(solution, dtype=np.float32)
