"""The embeddings that cut each feature into bins."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from sktabembed._nn.bins import ZERO_STARTED, PiecewiseLinear, Tokens
from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.ordering import CosinePenalty, TripletPenalty
from sktabembed._parameters import check_choice, check_number
from sktabembed.embeddings._base import LAYERS, Embedding, Plan, Sample
from sktabembed.preprocessing import PiecewiseLinearEncoder


@dataclass(kw_only=True, eq=False, repr=False)
class BinnedEmbedding(Embedding):
    n_bins: int = 48
    strategy: str = "quantile"
    min_samples_leaf: int | str = "auto"
    min_impurity_decrease: float = 1e-4
    order_penalty: float = 0.0

    @property
    def _has_target_bins(self) -> bool:
        return self.strategy == "target"

    def _check(self) -> None:
        self._encoder(classes=False)._check_parameters()
        check_number("order_penalty", self.order_penalty)
        super()._check()

    def _plan(self, sample: Sample) -> Plan:
        X, y = sample.info.X, sample.info.y
        if X is None:
            raise ValueError(f"{type(self).__name__} finds its bins in info.X, which is None.")
        encoder = self._encoder(classes=sample.info.is_classification)
        if self._has_target_bins and y is not None:
            # A member's bins must not depend on its validation targets.
            members = [encoder.fit(X[rows], y[rows]).bin_edges_ for rows in sample.member_rows]
        else:
            members = [encoder.fit(X).bin_edges_] * len(sample.member_rows)
        sizes = np.array([[len(edges) for edges in features] for features in members])
        padded = np.full((*sizes.shape, sizes.max()), np.inf, dtype=np.float32)
        for member, feature in np.ndindex(sizes.shape):
            padded[member, feature, : sizes[member, feature]] = members[member][feature]
        return {"groups": self._groups(sample, sizes.mean(axis=0)), "edges": padded}

    def _encoder(self, *, classes: bool) -> PiecewiseLinearEncoder:
        return PiecewiseLinearEncoder(
            self.n_bins,
            self.strategy,
            min_samples_leaf=self.min_samples_leaf,
            min_impurity_decrease=self.min_impurity_decrease,
            target_type="classes" if classes else "continuous",
        )


@dataclass(kw_only=True, eq=False, repr=False)
class PiecewiseLinearEmbedding(BinnedEmbedding):
    """Embed a value as a point on a learned broken line, which bends at the edges of its bins.

    Parameters
    ----------
    d_embedding : int or "auto", default="auto"
        Outputs for each feature. ``"auto"`` is as in :class:`TanhEmbedding`.
    n_bins, strategy, min_samples_leaf, min_impurity_decrease
        As in :class:`~sktabembed.preprocessing.PiecewiseLinearEncoder`. Each member finds its
        target-aware bins on its own training rows.
    layers : {"L0", "L", "L0R", "LR", "LRLR", "L+L0"}, default="LR"
        ``L`` is a linear layer, ``L0`` one without a bias, and ``R`` a ReLU. ``"L+L0"`` is TabM's
        form: a linear embedding plus bin vectors that start at zero.
    order_penalty : float, default=0.0
        Weight of the piecewise cosine penalty, which keeps the line from turning back.
    order_margin : float, default=0.1
        The cosine below which a pair of bin vectors is penalised.
    skip, sharing, n_groups, learning_rate_factor
        As in :class:`TanhEmbedding`, but ``skip`` is off by default. With target-aware bins,
        ``sharing="bins"`` groups features by their number of bins.
    """

    layers: str = "LR"
    order_margin: float = 0.1

    def _check(self) -> None:
        super()._check()
        check_choice("layers", self.layers, (*LAYERS, ZERO_STARTED))
        check_number("order_margin", self.order_margin, positive=True)

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        module = PiecewiseLinear(spec, torch.tensor(plan["edges"], device="cpu"), self.layers)
        if self.order_penalty:
            module.ordering = CosinePenalty(self.order_penalty, self.order_margin)
        return module


@dataclass(kw_only=True, eq=False, repr=False)
class TokenEmbedding(BinnedEmbedding):
    """Embed a value as its bin's learned vector, times the value.

    Parameters
    ----------
    d_embedding : int or "auto", default="auto"
        Outputs for each feature. ``"auto"`` is as in :class:`TanhEmbedding`.
    n_bins, strategy, min_samples_leaf, min_impurity_decrease
        As in :class:`~sktabembed.preprocessing.PiecewiseLinearEncoder`. Each member finds its
        target-aware bins on its own training rows.
    layers : {"L0", "L", "L0R", "LR", "LRLR"}, default="L0"
        ``L`` is a linear layer, ``L0`` one without a bias, and ``R`` a ReLU.
    order_penalty : float, default=0.0
        Weight of the triplet penalty, which keeps nearer bins' vectors nearer; 0.1 is usual.
    order_anchor : {"lowest", "middle"}, default="lowest"
        Which bin of a triplet the distances are measured from: Ma and Yao's, or TP-BERTa's.
    skip, sharing, n_groups, learning_rate_factor
        As in :class:`TanhEmbedding`, but ``skip`` is off by default. With target-aware bins,
        ``sharing="bins"`` groups features by their number of bins.
    """

    layers: str = "L0"
    order_anchor: str = "lowest"

    def _check(self) -> None:
        super()._check()
        check_choice("layers", self.layers, LAYERS)
        check_choice("order_anchor", self.order_anchor, ("lowest", "middle"))

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        module = Tokens(spec, torch.tensor(plan["edges"], device="cpu"), self.layers)
        if self.order_penalty:
            module.ordering = TripletPenalty(spec, self.order_penalty, self.order_anchor)
        return module
