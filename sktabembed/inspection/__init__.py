"""See what a fitted estimator has learnt.

The functions return numbers and need no matplotlib; each Display draws the result of one function,
or a fitted attribute.
"""

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from sktabembed._compat import publish_functions, require
from sktabembed._docstrings import complete_docstrings
from sktabembed._nn.bins import Binned
from sktabembed._parameters import check_choice, check_integer
from sktabembed._targets.transforms import ClassTransform
from sktabembed.inspection._drift import drift_report
from sktabembed.inspection._fitted import (
    Embedded,
    check_ours,
    feature_embedding,
    fitted_networks,
    learned_thresholds,
    ordered_share,
    reconstruction_error,
)
from sktabembed.inspection._noise import NOISES, noise_scores

__all__ = [
    "DriftDisplay",
    "EmbeddingDisplay",
    "ImportanceDisplay",
    "NoiseDisplay",
    "OrderingDisplay",
    "ReconstructionDisplay",
    "ThresholdDisplay",
    "TrainingCurveDisplay",
    "drift_report",
    "feature_embedding",
    "learned_thresholds",
    "noise_scores",
    "ordered_share",
    "reconstruction_error",
]

N_CURVE_POINTS = 300
N_BINS = 48

Self = TypeVar("Self", bound="Display")


class Display:
    """Holds what is to be drawn, as scikit-learn's Displays do."""

    def plot(self: Self, ax: Any = None) -> Self:
        """Draw on ``ax``, or on a new figure, and keep them as ``ax_`` and ``figure_``."""
        if ax is None:
            _, ax = require("matplotlib.pyplot", "plot").subplots(layout="constrained")
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    def _draw(self, ax: Any) -> None:
        raise NotImplementedError


@dataclass(kw_only=True, eq=False, repr=False)
class TrainingCurveDisplay(Display):
    """Training and held-out loss by epoch, with the epochs that the members kept."""

    history: pd.DataFrame
    """An estimator's ``history_``, indexed by epoch."""
    best_epochs: np.ndarray
    """Its ``best_epochs_``."""

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> "TrainingCurveDisplay":
        """Draw a fitted estimator's curves; a ``scoring`` gets a second axis."""
        fitted_networks(estimator)
        history = pd.DataFrame(estimator.history_).set_index("epoch")
        return cls(history=history, best_epochs=estimator.best_epochs_).plot(ax)

    def _draw(self, ax: Any) -> None:
        for column, label in (("train_loss", "training loss"), ("valid_loss", "held-out loss")):
            if column in self.history:
                ax.plot(self.history[column], label=label)
        for i, epoch in enumerate(np.unique(self.best_epochs)):
            ax.axvline(epoch, color="grey", linestyle=":", label=None if i else "best epoch")
        ax.set(xlabel="Epoch", ylabel="Loss")
        ax.locator_params(axis="x", integer=True)
        handles = ax.get_legend_handles_labels()[0]
        if "valid_score" in self.history:
            ax = ax.twinx()
            handles += ax.plot(self.history["valid_score"], color="C2", label="held-out score")
            ax.set_ylabel("Score")
        ax.legend(handles=handles, loc="center right")


@dataclass(kw_only=True, eq=False, repr=False)
class ImportanceDisplay(Display):
    """A bar for each column, as long as its share of ``feature_importances_``."""

    importances: pd.Series
    """By column name, the greatest first."""

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, max_features: int | None = 20, ax: Any = None
    ) -> "ImportanceDisplay":
        """Draw the ``max_features`` most important columns of an estimator or an ensemble."""
        check_ours(estimator)
        check_integer("max_features", max_features, also=[None])
        importances = pd.Series(estimator.feature_importances_, list(estimator.column_roles_))
        ranked = importances.sort_values(ascending=False, kind="stable")
        return cls(importances=ranked.iloc[:max_features]).plot(ax)

    def _draw(self, ax: Any) -> None:
        names = self.importances.index.map(as_written)
        ax.barh(range(len(names)), self.importances, tick_label=names)
        ax.yaxis.set_inverted(True)
        ax.set_xlabel("Share of the importance")


@dataclass(kw_only=True, eq=False, repr=False)
class DriftDisplay(Display):
    """A bar for each column's distance. Drifted columns are red, and show their effect."""

    report: pd.DataFrame
    """Rows of a :func:`drift_report`, in the order to draw them."""

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        min_distance: float = 0.1,
        max_features: int | None = 20,
        ax: Any = None,
    ) -> "DriftDisplay":
        """Draw up to ``max_features`` columns: the drifted ones first, then by distance."""
        check_integer("max_features", max_features, also=[None])
        report = drift_report(estimator, X, min_distance=min_distance).dropna(subset="distance")
        ranked = report.sort_values(["drifted", "distance"], ascending=False)
        return cls(report=ranked.iloc[:max_features]).plot(ax)

    def _draw(self, ax: Any) -> None:
        report, places = self.report, np.arange(len(self.report))
        is_drifted = report["drifted"].to_numpy()
        kinds = (is_drifted, "C3", "Drifted"), (~is_drifted, "0.7", "Small, or within chance")
        for marks, color, name in kinds:
            if marks.any():
                bars = ax.barh(places[marks], report["distance"][marks], color=color, label=name)
                if marks is is_drifted:
                    texts = [f"effect {float(f'{e:.3g}'):+,g}" for e in report["effect"][marks]]
                    ax.bar_label(bars, texts, padding=4)
        ax.set_yticks(places, report.index.map(as_written))
        ax.yaxis.set_inverted(True)
        ax.set(xticks=np.linspace(0, 1, 6), xlim=(0, 1.25))  # With space for the effects.
        ax.set_xlabel("Jensen-Shannon distance from the training rows")
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)


@dataclass(kw_only=True, eq=False, repr=False)
class NoiseDisplay(Display):
    """Score against the share of corrupted values, in a colour by model and a style by noise."""

    scores: pd.DataFrame
    """As :func:`noise_scores` returns it. The bands are one standard deviation over its repeats."""

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, y: Any, *, ax: Any = None, **options: Any
    ) -> "NoiseDisplay":
        """Draw one estimator, or a dict of them; ``options`` go to :func:`noise_scores`."""
        return cls(scores=noise_scores(estimator, X, y, **options)).plot(ax)

    def _draw(self, ax: Any) -> None:
        models = list(self.scores["model"].unique())
        styles = dict(zip(NOISES, ("-", "--", ":"), strict=True))
        for (model, noise), rows in self.scores.groupby(["model", "noise"], sort=False):
            by_rate = rows.groupby("rate")["score"]
            mean, spread, color = by_rate.mean(), by_rate.std(ddof=0), f"C{models.index(model)}"
            ax.plot(mean, styles[noise], color=color, label=f"{model}, {noise}")
            ax.fill_between(mean.index, mean - spread, mean + spread, color=color, alpha=0.15)
        ax.set(xlabel="Share of values replaced", ylabel="Score")
        ax.legend()


@dataclass(kw_only=True, eq=False, repr=False)
class EmbeddingDisplay(Display):
    """One feature's embedding: a curve for each dimension, or a point for each bin."""

    points: pd.DataFrame
    """Indexed by the feature's values: the embedding, or its two projected coordinates."""
    kind: Literal["curves", "pca", "tsne"]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        feature: str | int,
        *,
        kind: Literal["curves", "pca", "tsne"] = "curves",
        member: int = 0,
        ax: Any = None,
    ) -> "EmbeddingDisplay":
        """Draw over the feature's range in ``X``.

        A projection shows the middle of each of the embedding's bins or, if it has none, of 48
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
        shown = points if kind == "curves" else _project(points, kind)
        return cls(points=shown, kind=kind).plot(ax)

    def _draw(self, ax: Any) -> None:
        values = self.points.index
        if self.kind == "curves":
            ax.plot(values, self.points.to_numpy(), linewidth=1)
            ax.set(xlabel=as_written(values.name), ylabel="Embedding")
            return
        x, y = self.points.to_numpy().T
        ax.plot(x, y, color="lightgrey", linewidth=0.7, zorder=0)
        dots = ax.scatter(x, y, c=np.arange(len(x)))
        bar = ax.figure.colorbar(dots, ax=ax, label=as_written(values.name))
        ticks = np.unique(np.linspace(0, len(x) - 1, 6).astype(int))
        bar.set_ticks(ticks, labels=[f"{value:.4g}" for value in values[ticks]])
        name = "PCA" if self.kind == "pca" else "t-SNE"
        ax.set(xlabel=f"{name} 1", ylabel=f"{name} 2")


@dataclass(kw_only=True, eq=False, repr=False)
class ThresholdDisplay(Display):
    """One feature's thresholds and their widths, over the binned mean of the target."""

    thresholds: pd.DataFrame
    """As :func:`learned_thresholds` returns it."""
    target: pd.Series
    """The target's mean, indexed by the bins' median values and named for its axis."""
    feature: str

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        feature: str | int,
        *,
        member: int = 0,
        n_bins: int = 30,
        ax: Any = None,
    ) -> "ThresholdDisplay":
        """Draw the thresholds over the first target's mean, or over the share of the last class."""
        check_integer("n_bins", n_bins)
        thresholds = learned_thresholds(estimator, feature, member=member)
        embedded = Embedded(estimator, member)
        position = embedded.position(feature)
        values = pd.Series(embedded.values(X)[:, position])
        target = estimator._task().read(y, len(values), "y").reshape(len(values), -1)[:, 0]
        label, transform = "Mean target", fitted_networks(estimator).target_transform
        if isinstance(transform, ClassTransform) and not transform.multilabel:
            last = transform.classes[-1]
            label, target = f"Share of class {last}", target == last
        bins = np.ceil(n_bins * values.rank(pct=True))
        means = pd.Series(target).groupby(bins).mean().set_axis(values.groupby(bins).median())
        name = embedded.names[position]
        return cls(thresholds=thresholds, target=means.rename(label), feature=name).plot(ax)

    def _draw(self, ax: Any) -> None:
        units, label = self.thresholds, as_written(self.target.name)
        ax.plot(self.target, color="C1", marker=".", label=label)
        limits = ax.get_xlim()
        # The height of a line means nothing, so it is a share of the axes, not a target value.
        heights = (np.arange(len(units)) + 1) / (len(units) + 1)
        style = {"transform": ax.get_xaxis_transform(), "color": "C0", "zorder": 1}
        ax.hlines(heights, units["outer_low"], units["outer_high"], linewidth=0.7, **style)
        ax.hlines(heights, units["low"], units["high"], linewidth=3, label="Tanh units", **style)
        ax.scatter(units["threshold"], heights, s=4, **style)
        ax.set(xlim=limits, xlabel=as_written(self.feature), ylabel=label)
        ax.legend()


@dataclass(kw_only=True, eq=False, repr=False)
class OrderingDisplay(Display):
    """A bar for each feature's share of ordered triplets."""

    shares: pd.Series
    """As :func:`ordered_share` returns it."""

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Any, *, ax: Any = None, **options: Any
    ) -> "OrderingDisplay":
        """Draw the shares; ``options`` go to :func:`ordered_share`."""
        return cls(shares=ordered_share(estimator, X, **options)).plot(ax)

    def _draw(self, ax: Any) -> None:
        ax.barh(self.shares.index.map(as_written)[::-1], self.shares[::-1])
        ax.set(xlabel="Share of triplets in order", xlim=(0, 1))


@dataclass(kw_only=True, eq=False, repr=False)
class ReconstructionDisplay(Display):
    """A bar for each feature's reconstruction error."""

    errors: pd.Series
    """As :func:`reconstruction_error` returns it."""

    @classmethod
    def from_estimator(
        cls, estimator: Any, X_train: Any, X_test: Any, *, ax: Any = None, **options: Any
    ) -> "ReconstructionDisplay":
        """Draw the errors; ``options`` go to :func:`reconstruction_error`."""
        return cls(errors=reconstruction_error(estimator, X_train, X_test, **options)).plot(ax)

    def _draw(self, ax: Any) -> None:
        ax.barh(self.errors.index.map(as_written)[::-1], self.errors[::-1])
        ax.set(xlabel="Mean squared error of the recovered scaled value")


def as_written(text: Any) -> str:
    """Keep matplotlib from reading what stands between two dollar signs as a formula."""
    return str(text).replace("$", r"\$")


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


publish_functions(globals())
complete_docstrings(Display.__subclasses__())
