"""Two measures of what an embedding keeps of a feature: its order, and its value."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.utils import check_random_state

from sktabembed._parameters import check_integer
from sktabembed.inspection._base import Display, Embedded, as_written

MAX_PROBE_ROWS = 20_000


def ordered_share(
    estimator: Any, X: Any, *, member: int = 0, n_triplets: int = 5000, random_state: Any = 0
) -> pd.Series:
    """Return, for each embedded feature, the share of sampled triplets that it keeps in order.

    A triplet ``x1 < x2 < x3`` is in order if the embedding of ``x3`` is farther from that of ``x1``
    than the embedding of ``x2`` is. A text gets the mean of its topics, scores and parts.

    Parameters
    ----------
    estimator : estimator
    X : table
        The triplets are drawn from its rows, and those with ties or missing values are dropped.
    member : int, default=0
    n_triplets : int, default=5000
    random_state : int, RandomState or None, default=0
    """
    check_integer("n_triplets", n_triplets)
    embedded = Embedded(estimator, member)
    values = embedded.values(X)
    rows = check_random_state(random_state).randint(len(values), size=(3, n_triplets))
    low, middle, high = triplets = np.sort(values[rows], axis=0)
    first, second, third = map(embedded.embed, triplets)
    ordered = np.linalg.norm(third - first, axis=2) > np.linalg.norm(second - first, axis=2)
    valid = (low < middle) & (middle < high)
    shares = pd.DataFrame(np.where(valid, ordered, np.nan), columns=embedded.labels).mean()
    return shares.groupby(level=0, sort=False).mean()


def reconstruction_error(
    estimator: Any, X_train: Any, X_test: Any, *, member: int = 0, random_state: Any = 0
) -> pd.Series:
    """Return each feature's test MSE when a small decoder recovers it from the frozen embeddings.

    A larger error means that the embedding has lost more. It is measured on the scaled values.
    A text gets the mean of its topics, scores and parts.

    Parameters
    ----------
    estimator : estimator
    X_train, X_test : table
        Rows to fit the decoder on (128 ReLU units, stopped early), and rows to measure it on.
        At most 20,000 of each are used.
    member : int, default=0
    random_state : int, RandomState or None, default=0
    """
    embedded, rng = Embedded(estimator, member), check_random_state(random_state)

    def pair(X: Any) -> tuple[np.ndarray, np.ndarray]:
        values = rng.permutation(embedded.values(X))[:MAX_PROBE_ROWS]
        return embedded.embed(values).reshape(len(values), -1), embedded.scale(values)

    (inputs, targets), (test_inputs, test_targets) = pair(X_train), pair(X_test)
    decoder = MLPRegressor(hidden_layer_sizes=[128], early_stopping=True, random_state=rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        decoder.fit(inputs, targets.squeeze())
    errors = decoder.predict(test_inputs).reshape(test_targets.shape) - test_targets
    return pd.Series((errors**2).mean(axis=0), embedded.labels).groupby(level=0, sort=False).mean()


class OrderingDisplay(Display):
    """A bar for each feature's share of ordered triplets.

    Parameters
    ----------
    shares : Series
        As :func:`ordered_share` returns it.
    """

    def __init__(self, *, shares: pd.Series) -> None:
        self.shares = shares

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, ax: Any = None, **options: Any
    ) -> "OrderingDisplay":
        """Draw the shares; ``options`` go to :func:`ordered_share`."""
        return cls(shares=ordered_share(estimator, X, **options)).plot(ax)

    def _draw(self, ax: Any) -> None:
        ax.barh(self.shares.index.map(as_written)[::-1], self.shares[::-1])
        ax.set(xlabel="Share of triplets in order", xlim=(0, 1))


class ReconstructionDisplay(Display):
    """A bar for each feature's reconstruction error.

    Parameters
    ----------
    errors : Series
        As :func:`reconstruction_error` returns it.
    """

    def __init__(self, *, errors: pd.Series) -> None:
        self.errors = errors

    @classmethod
    def from_estimator(
        cls, estimator: Any, X_train: Any, X_test: Any, *, ax: Any = None, **options: Any
    ) -> "ReconstructionDisplay":
        """Draw the errors; ``options`` go to :func:`reconstruction_error`."""
        return cls(errors=reconstruction_error(estimator, X_train, X_test, **options)).plot(ax)

    def _draw(self, ax: Any) -> None:
        ax.barh(self.errors.index.map(as_written)[::-1], self.errors[::-1])
        ax.set(xlabel="Mean squared error of the recovered scaled value")
