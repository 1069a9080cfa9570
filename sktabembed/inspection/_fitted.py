"""Look inside a fitted estimator, and at what one member's embedding does with a feature."""

import warnings
from numbers import Integral
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPRegressor
from sklearn.utils import check_random_state

from sktabembed._columns.notation import unix_seconds
from sktabembed._columns.table import read_table
from sktabembed._model.model import Model
from sktabembed._nn.layers import Dense
from sktabembed._nn.network import NetworkGroup
from sktabembed._nn.tanh import TanhSteps
from sktabembed._parameters import check_integer, refuse, suggestion
from sktabembed._runtime import default_modes

# For each column of learned_thresholds, the value of w * x + b, taking w as positive.
EXTENTS = {"outer_low": -1.0, "low": -0.5, "threshold": 0.0, "high": 0.5, "outer_high": 1.0}
MAX_PROBE_ROWS = 20_000


def check_ours(estimator: Any) -> None:
    """Refuse an estimator of another library, and a wrapper around one of ours."""
    if not hasattr(type(estimator), "_fitted"):
        raise TypeError(
            f"estimator must be one of sktabembed's; got {type(estimator).__name__}. From a "
            "Pipeline pass its last step, and from a FoldEnsemble one of its estimators_."
        )


def fitted_networks(estimator: Any) -> Model:
    check_ours(estimator)
    if (model := estimator._fitted).leaderboard:
        raise TypeError(
            f"{type(estimator).__name__} blends several models, and this looks inside one. Fit a "
            "TanhEmbedMLPRegressor or TanhEmbedMLPClassifier for it."
        )
    return cast(Model, model)


class Embedded:
    """One member's embedding of the non-derived numerical features, in their original units."""

    def __init__(self, estimator: Any, member: int) -> None:
        model = fitted_networks(estimator)
        members = NetworkGroup(pack.network for pack in model.packs).members
        check_integer("member", member, 0)
        if member >= len(members):
            refuse("member", member, f"from 0 to {len(members) - 1}")
        self.estimator, self.encoder = estimator, model.encoder
        self.network, self.member = members[member]
        if self.network.embedding is None:
            raise ValueError(
                "This model embeds no feature on its own: its embedding is 'none' or 'dense', or "
                "it has no numerical column of more than two values."
            )
        if self.network.monotone is not None:
            raise ValueError(
                "With monotonic_cst, some features bypass the embedding that this looks at. Fit "
                "a model without it, or use sklearn.inspection.PartialDependenceDisplay."
            )
        self.module = self.network.embedding
        numbers = self.encoder.numbers
        self.features: list[int] = self.encoder.embedded[: self.encoder.n_underived_embedded]
        self.names: list[str] = [numbers[i].name for i in self.features]
        listed = set(estimator.derived_features_)
        self.labels: list[str] = [
            self.encoder.columns[numbers[i].sources[0]].name if name in listed else name
            for i, name in zip(self.features, self.names, strict=True)
        ]
        """Like ``names``, but features made from a text column take that column's name."""

    def position(self, feature: str | int) -> int:
        """Find a feature, given by name or by its column's position, among the embedded ones."""
        columns, name = self.encoder.columns, feature
        if isinstance(feature, Integral) and -len(columns) <= int(feature) < len(columns):
            name = columns[int(feature)].name
        if name not in self.names:
            raise ValueError(
                f"feature={feature!r} is not among the embedded features {self.names[:20]}. Only "
                f"numbers of more than two values are embedded.{suggestion(name, self.names)}"
            )
        return self.names.index(str(name))

    def values(self, X: Any) -> np.ndarray:
        """Return the embedded features of ``X``, with NaN for missing values."""
        return self.encoder.unscaled(self.estimator._read(X))[:, self.features]

    def unscale(self, position: int, scaled: np.ndarray) -> np.ndarray:
        scaler = self.encoder.scalers.get("numbers")
        if scaler is None:
            return scaled
        return scaler._only([position]).inverse_transform(scaled[:, None])[:, 0]

    @torch.no_grad()
    @default_modes()
    def embed(self, values: np.ndarray) -> np.ndarray:
        """Embed values ``(n, k)``, given in their original units, as ``(n, k, d)``."""
        scaled = torch.tensor(self.scale(values), dtype=torch.float32).to(self.network.device)
        if isinstance(projection := self.network.inputs.projection, Dense):
            scaled = torch.nn.functional.pad(scaled, (0, projection.weight.shape[2]))
        pieces = (piece.expand(self.network.n_members, -1, -1) for piece in scaled.split(512))
        vectors = torch.cat([self.module(piece)[self.member].cpu() for piece in pieces])
        return vectors[:, : len(self.features)].numpy()

    def scale(self, values: np.ndarray) -> np.ndarray:
        """Scale the values as the network reads them, followed by the derived features."""
        filled = np.tile(self.encoder.medians[self.encoder.embedded], (len(values), 1))
        np.copyto(filled[:, : len(self.features)], values, where=~np.isnan(values))
        return self.encoder._scaled("numbers", filled)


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
        On the feature's original scale; dates and durations may be given as seconds too.
    member : int, default=0
    """
    embedded = Embedded(estimator, member)
    position, points = embedded.position(feature), _as_numbers(values)
    rows = np.where(np.arange(len(embedded.names)) == position, points[:, None], np.nan)
    vectors = embedded.embed(rows)[:, position]
    return pd.DataFrame(vectors, index=pd.Index(points, name=embedded.names[position]))


def learned_thresholds(estimator: Any, feature: str | int, *, member: int = 0) -> pd.DataFrame:
    """Return one feature's tanh units, sorted by threshold, on the feature's original scale.

    Parameters
    ----------
    estimator : estimator
        Fitted, with a tanh embedding.
    feature : str or int
        A column's name or position.
    member : int, default=0

    Returns
    -------
    DataFrame
        A row for each tanh unit with a slope. ``threshold`` is where it crosses zero; it is
        nearly linear from ``low`` to ``high``, and nearly flat beyond ``outer_low`` and
        ``outer_high``. ``slope`` is on the scaled feature. Under a scaling by ranks, positions
        stop at the ends of the training range.
    """
    embedded = Embedded(estimator, member)
    steps, position = embedded.module, embedded.position(feature)
    if not isinstance(steps, TanhSteps):
        raise ValueError("Only a tanh embedding has thresholds. For others, use feature_embedding.")
    slope, bias = (
        steps.by_feature(p)[embedded.member, position, 0].cpu().double().numpy()
        for p in (steps.weight, steps.bias)
    )
    is_tanh = np.arange(len(slope)) < len(slope) - sum(steps.n_periodic[embedded.member :][:1])
    slope, bias = slope[is_tanh & (slope != 0)], bias[is_tanh & (slope != 0)]
    units = pd.DataFrame(
        {
            name: embedded.unscale(position, -bias / slope + extent / np.abs(slope))
            for name, extent in EXTENTS.items()
        }
    )
    return units.assign(slope=slope).iloc[np.argsort(-bias / slope)].reset_index(drop=True)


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
        scaled = embedded.scale(values)[:, : values.shape[1]]
        return embedded.embed(values).reshape(len(values), -1), scaled

    (inputs, targets), (test_inputs, test_targets) = pair(X_train), pair(X_test)
    decoder = MLPRegressor(hidden_layer_sizes=[128], early_stopping=True, random_state=rng)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        decoder.fit(inputs, targets.squeeze())
    errors = decoder.predict(test_inputs).reshape(test_targets.shape) - test_targets
    return pd.Series((errors**2).mean(axis=0), embedded.labels).groupby(level=0, sort=False).mean()


def _as_numbers(values: Any) -> np.ndarray:
    points = read_table(pd.Series(np.ravel(values)).to_frame(), "values").columns[0].values
    if points.dtype.kind in "mM":
        return unix_seconds(points) if points.dtype.kind == "M" else points / np.timedelta64(1, "s")
    return points.astype(np.float64)
