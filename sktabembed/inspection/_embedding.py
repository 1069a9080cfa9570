"""One feature's embedding over its range."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from sktabembed._columns.notation import unix_seconds
from sktabembed._columns.table import read_table
from sktabembed._nn.bins import Binned
from sktabembed._parameters import check_choice
from sktabembed.inspection._base import Display, Embedded, as_written

N_CURVE_POINTS = 300
N_BINS = 48


def feature_embedding(
    estimator: Any, feature: str | int, values: Any, *, member: int = 0
) -> pd.DataFrame:
    """Return the embedding of each of ``values``: a row each, and a column for each dimension.

    Parameters
    ----------
    estimator : estimator
        Fitted, with an embedding of each feature.
    feature : str or int
        A column's name or position.
    values : array-like of shape (n_values,)
        In the feature's own units; dates and durations may be given as seconds too.
    member : int, default=0
    """
    embedded = Embedded(estimator, member)
    position, points = embedded.position(feature), _as_numbers(values)
    vectors = embedded.embed(embedded.alone(position, points))[:, position]
    return pd.DataFrame(vectors, index=pd.Index(points, name=embedded.names[position]))


class EmbeddingDisplay(Display):
    """One feature's embedding: a curve for each dimension, or a point for each bin.

    Parameters
    ----------
    points : DataFrame
        Indexed by the feature's values: the embedding, or its two projected coordinates.
    kind : {"curves", "pca", "tsne"}
    """

    def __init__(self, *, points: pd.DataFrame, kind: str) -> None:
        self.points, self.kind = points, kind

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        feature: str | int,
        *,
        kind: str = "curves",
        member: int = 0,
        ax: Any = None,
    ) -> "EmbeddingDisplay":
        """Draw over the feature's range in ``X``.

        A projection shows the middle of each of the embedding's own bins or, if it has none, of 48
        quantile bins of ``X``. An ordered embedding gives a smooth run of colour.
        """
        check_choice("kind", kind, ("curves", "pca", "tsne"))
        embedded = Embedded(estimator, member)
        position = embedded.position(feature)
        column = embedded.values(X)[:, position]
        if kind == "curves":
            values = np.unique(np.nanquantile(column, np.linspace(0, 1, N_CURVE_POINTS)))
        else:
            values = _bin_middles(embedded, position, column)
        points = feature_embedding(estimator, feature, values, member=member)
        return cls(points=points if kind == "curves" else _project(points, kind), kind=kind).plot(
            ax
        )

    def _draw(self, ax: Any) -> None:
        values = self.points.index
        if self.kind == "curves":
            ax.plot(values, self.points.to_numpy(), linewidth=1)
            ax.set(xlabel=as_written(values.name), ylabel="Embedding")
            return
        x, y = self.points.to_numpy().T
        ax.plot(x, y, color="lightgrey", linewidth=0.7, zorder=0)
        bar = ax.figure.colorbar(
            ax.scatter(x, y, c=np.arange(len(x))), ax=ax, label=as_written(values.name)
        )
        ticks = np.unique(np.linspace(0, len(x) - 1, 6).astype(int))
        bar.set_ticks(ticks, labels=[f"{value:.4g}" for value in values[ticks]])
        name = "PCA" if self.kind == "pca" else "t-SNE"
        ax.set(xlabel=f"{name} 1", ylabel=f"{name} 2")


def _as_numbers(values: Any) -> np.ndarray:
    points = read_table(pd.Series(np.ravel(values)).to_frame(), "values").columns[0].values
    if points.dtype.kind in "mM":
        return unix_seconds(points) if points.dtype.kind == "M" else points / np.timedelta64(1, "s")
    return points.astype(np.float64)


def _bin_middles(embedded: Embedded, position: int, column: np.ndarray) -> np.ndarray:
    if not isinstance(embedded.module, Binned):
        return np.unique(np.nanquantile(column, (np.arange(N_BINS) + 0.5) / N_BINS))
    lower, inverse = (
        table[embedded.member, position].cpu().double().numpy()
        for table in (embedded.module.lower_edges, embedded.module.inverse_widths)
    )
    return embedded.unscale(position, lower[inverse > 0] + 0.5 / inverse[inverse > 0])


def _project(points: pd.DataFrame, kind: str) -> pd.DataFrame:
    if min(points.shape) < 2:
        raise ValueError(
            f"kind={kind!r} needs two bins and two dimensions, and {points.index.name!r} has "
            f"{points.shape[0]} and {points.shape[1]}. Use kind='curves'."
        )
    perplexity = min(30, (len(points) - 1) / 3)
    method = PCA(2) if kind == "pca" else TSNE(perplexity=perplexity, init="pca", random_state=0)
    return pd.DataFrame(np.asarray(method.fit_transform(points.to_numpy())), index=points.index)
