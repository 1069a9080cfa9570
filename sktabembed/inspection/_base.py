"""Access to a fitted estimator, and to the embedding of one of its members."""

from numbers import Integral
from typing import Any, cast

import numpy as np
import torch

from sktabembed._model.model import Model
from sktabembed._nn.group import NetworkGroup
from sktabembed._nn.layers import Dense
from sktabembed._parameters import check_integer, refuse, suggestion
from sktabembed._runtime import default_modes


def check_ours(estimator: Any) -> None:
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
        self.own: list[int] = self.encoder.embedded[: self.encoder.n_underived_embedded]
        self.names: list[str] = [numbers[i].name for i in self.own]
        listed = set(estimator.derived_features_)
        self.labels: list[str] = [
            self.encoder.columns[numbers[i].sources[0]].name if name in listed else name
            for i, name in zip(self.own, self.names, strict=True)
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
        return self.encoder.unscaled(self.estimator._read(X))[:, self.own]

    def scale(self, values: np.ndarray) -> np.ndarray:
        return self._scale_all(values)[:, : len(self.own)]

    def unscale(self, position: int, scaled: np.ndarray) -> np.ndarray:
        scaler = self.encoder.scalers.get("numbers")
        if scaler is None:
            return scaled
        return scaler.inverse_transform(self._widened(self.alone(position, scaled)))[:, position]

    def alone(self, position: int, values: np.ndarray) -> np.ndarray:
        """Return rows in which every other feature is missing."""
        rows = np.full((len(values), len(self.names)), np.nan)
        rows[:, position] = values
        return rows

    @torch.no_grad()
    @default_modes()
    def embed(self, values: np.ndarray) -> np.ndarray:
        """Embed values ``(n, k)``, given in their original units, as ``(n, k, d)``."""
        scaled = torch.tensor(self._scale_all(values), dtype=torch.float32).to(self.network.device)
        if isinstance(projection := self.network.inputs.projection, Dense):
            scaled = torch.nn.functional.pad(scaled, (0, projection.weight.shape[2]))
        pieces = (piece.expand(self.network.n_members, -1, -1) for piece in scaled.split(512))
        vectors = torch.cat([self.module(piece)[self.member].cpu() for piece in pieces])
        return vectors[:, : len(self.own)].numpy()

    def _scale_all(self, values: np.ndarray) -> np.ndarray:
        values = self._widened(values)
        filled = np.where(np.isnan(values), self.encoder.medians[self.encoder.embedded], values)
        return self.encoder._scaled("numbers", filled)

    def _widened(self, values: np.ndarray) -> np.ndarray:
        """Append the derived features, as missing."""
        n_derived = len(self.encoder.embedded) - len(self.own)
        return np.pad(values, [(0, 0), (0, n_derived)], constant_values=np.nan)
