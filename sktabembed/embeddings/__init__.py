"""Embeddings of numerical features, to pass as an estimator's ``embedding``.

They are descriptions: they hold parameters only, and ``build`` returns the torch module. Any object
whose ``build(info)`` returns a module from ``(n, k)`` to ``(n, k, d)`` serves as well.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import torch
from torch import nn

from sktabembed._compat import BaseEstimator
from sktabembed._members import MEMBERS, MemberSettings
from sktabembed._nn.bins import ZERO_STARTED, PiecewiseLinear, Tokens
from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.inputs import Mixer
from sktabembed._nn.layers import Dense, draw_seed
from sktabembed._nn.linear import LinearLines
from sktabembed._nn.ordering import CosinePenalty, TripletPenalty
from sktabembed._nn.periodic import PeriodicWaves
from sktabembed._nn.rebuilt import Rebuilt
from sktabembed._nn.tanh import OUTER_ACTIVATIONS, TanhSteps
from sktabembed._parameters import (
    MAX_WIDTH,
    Auto,
    as_list,
    check_choice,
    check_flag,
    check_integer,
    check_number,
    check_size,
)
from sktabembed.embeddings._sharing import check_sharing, find_groups
from sktabembed.preprocessing import PiecewiseLinearEncoder

__all__ = [
    "DenseEmbedding",
    "EmbeddingInfo",
    "LinearEmbedding",
    "PeriodicEmbedding",
    "PiecewiseLinearEmbedding",
    "TanhEmbedding",
    "TokenEmbedding",
]


LAYERS = ("L0", "L", "L0R", "LR", "LRLR")


class EmbeddingSizes(NamedTuple):
    d_embedding: int
    n_thresholds: int
    n_knots: int


def auto_sizes(n_features: int) -> EmbeddingSizes:
    """Return the default sizes, which shrink as the features grow in number, to bound the cost."""
    if n_features <= 12:
        return EmbeddingSizes(16, 64, 160)
    if n_features <= 24:
        return EmbeddingSizes(12, 48, 96)
    return EmbeddingSizes(8, 48, 64) if n_features <= 200 else EmbeddingSizes(4, 24, 32)


def choose_width(d_embedding: int | str, n_features: int) -> int:
    return auto_sizes(n_features).d_embedding if isinstance(d_embedding, str) else int(d_embedding)


@dataclass(frozen=True, kw_only=True, eq=False)
class EmbeddingInfo:
    """The information passed to an embedding's ``build``.

    Attributes
    ----------
    n_features : int
        The number ``k`` of features to embed.
    X : ndarray of shape (n_rows, n_features) or None
        Scaled training rows, with missing values imputed; a sample of them if there are very many.
    y : ndarray of shape (n_rows, n_targets) or None
        Their standardised targets, or their class indices.
    is_classification : bool
    """

    n_features: int
    X: np.ndarray | None = field(default=None, repr=False)
    y: np.ndarray | None = field(default=None, repr=False)
    is_classification: bool = False


@dataclass(frozen=True)
class Sample:
    """The rows that an embedding may look at before training."""

    info: EmbeddingInfo
    member_rows: list[np.ndarray | slice]
    """Which of them each member trains on."""
    seed: int
    bounded: bool = False
    """Whether all values, those at prediction too, lie in [-1, 1]."""
    columns: tuple[np.ndarray, int] | None = None
    """The position of each feature's column (derived ones have none), and the number of columns."""
    members: Sequence[MemberSettings] = MEMBERS[:1]


Plan = dict[str, Any]


@dataclass(kw_only=True, eq=False, repr=False)
class Embedding(BaseEstimator):
    """Describes an embedding. Building it takes two steps, so that a stored model needs no rows.

    ``_plan`` reduces what depends on the data to plain values, and ``_pack`` builds from those.
    """

    d_embedding: int | Auto = "auto"
    skip: bool = False
    sharing: Annotated[Any, "str, sequence or grouper"] = "private"
    n_groups: float = 0.5
    learning_rate_factor: float = 3.0

    @property
    def _has_target_bins(self) -> bool:
        return False

    def build(self, info: EmbeddingInfo) -> nn.Module:
        """Return a module from ``(n, k)`` to ``(n, k, d)``, drawn from torch's global seed."""
        self._check()
        seed = draw_seed(torch.default_generator)
        plan = self._plan(Sample(info, [slice(None)], seed))
        return self._rebuild(plan, choose_width(self.d_embedding, info.n_features), seed)

    def _rebuild(self, plan: Plan, d: int, seed: int) -> nn.Module:
        spec = EmbeddingSpec(torch.Generator().manual_seed(seed), 1, plan["groups"], d)
        return Rebuilt(self._pack(spec, plan), self, plan, d, seed)

    def _check(self) -> None:
        check_size("d_embedding", self.d_embedding, MAX_WIDTH, also=["auto"])
        check_flag("skip", self.skip)
        check_number("learning_rate_factor", self.learning_rate_factor)
        check_sharing(self.sharing, self.n_groups, binned=self._has_target_bins)

    def _plan(self, sample: Sample) -> Plan:
        return {"groups": self._groups(sample)}

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        raise NotImplementedError

    def _groups(self, sample: Sample, bin_counts: np.ndarray | None = None) -> list[int]:
        info = sample.info
        return find_groups(
            self.sharing,
            self.n_groups,
            info.n_features,
            X=info.X,
            columns=sample.columns,
            bin_counts=bin_counts,
            seed=sample.seed,
        )


# Starting frequencies grow with the square root of the number of rows, up to a limit.
USUAL_ROWS, MAX_DETAIL_ROWS = 1000, 30_000


@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedding(Embedding):
    """Describe a value by soft answers to "is it above this threshold?", with learned thresholds.

    Each answer is ``tanh(w * x + b)``: a smooth split at ``-b / w``, as sharp as ``w`` is large.

    Parameters
    ----------
    d_embedding : int or "auto", default="auto"
        Outputs for each feature. ``"auto"`` is 16 for up to 12 features, 12 up to 24, 8 up to 200
        and then 4; for the FT-Transformer it is 64.
    layers : {"LTLR", "LT"}, default="LTLR"
        Whether a linear layer and an activation follow the thresholds.
    outer_activation : {"relu", "silu", "tanh", "identity"}, default="relu"
        That activation. With any but ReLU, training is slower, since it is not compiled.
    n_thresholds : int or "auto", default="auto"
        Thresholds for each feature under ``"LTLR"``. For ``init="grid"``, ``"auto"`` is 64 for up
        to 12 features, 48 up to 200 and then 24. Otherwise it is ``d_embedding``, as in the paper.
    n_periodic : int or "auto", default="auto"
        How many of a feature's units are ``sin(w * x + b)`` instead of thresholds; it needs
        ``"LTLR"`` and ``"grid"``. ``"auto"`` then makes a quarter or a third of them periodic
        in some of the members. The first member has none.
    init : {"grid", "principled", "standard", "uniform"}, default="grid"
        Thresholds start on a jittered grid over [-1, 1], or anywhere in it (the paper's ``-a``).
        The other two start nearly linear: Xavier's rule (``-s``), and ``U(±1/sqrt(d))`` (``-r``).
    slope : float, sequence of float or "auto", default="auto"
        Starting ``w`` for ``"grid"`` and ``"principled"``; a sequence is assigned to the members in
        turn. ``"auto"`` is half the number of thresholds, which on a grid the members multiply by
        0.75, 4, 0.2, 1.5 and 9.
    n_knots : int, "auto" or None, default="auto"
        Evaluate the embedding at this many points of [-1, 1] and interpolate, which is quicker.
        It needs ``scaling="quantile"``. ``"auto"`` does so where it can, at 32 to 160 points, more
        for fewer features or more thresholds. ``None`` never does.
    skip : bool, default=True
        Give the backbone the scaled value as well.
    sharing : str, sequence or grouper, default="private"
        Which features use the same parameters: ``"private"``, ``"shared"``, groups by
        ``"correlation"`` or column ``"order"``, a label for each column, or a grouper such as
        :class:`~sktabembed.preprocessing.SpearmanKMeans`.
    n_groups : int or float, default=0.5
        Groups of a named scheme; a float is a share of the number of features.
    learning_rate_factor : float, default=3.0
        The embedding's learning rate, as a multiple of the estimator's.
    """

    layers: Literal["LTLR", "LT"] = "LTLR"
    outer_activation: Literal["relu", "silu", "tanh", "identity"] = "relu"
    n_thresholds: int | Auto = "auto"
    n_periodic: int | Auto = "auto"
    init: Literal["grid", "principled", "standard", "uniform"] = "grid"
    slope: float | Sequence[float] | Auto = "auto"
    n_knots: int | Auto | None = "auto"
    skip: bool = True

    def _check(self) -> None:
        super()._check()
        check_choice("layers", self.layers, ("LTLR", "LT"))
        check_choice("outer_activation", self.outer_activation, OUTER_ACTIVATIONS)
        if self.layers == "LT" and self.outer_activation != "relu":
            raise ValueError("outer_activation follows a second layer. Set layers='LTLR'.")
        check_choice("init", self.init, ("grid", "principled", "standard", "uniform"))
        check_integer("n_thresholds", self.n_thresholds, also=["auto"])
        check_integer("n_knots", self.n_knots, 2, also=["auto", None])
        if not (isinstance(self.slope, str) and self.slope == "auto"):
            for slope in as_list(self.slope) or [self.slope]:
                check_number("slope", slope, positive=True)
        check_integer("n_periodic", self.n_periodic, 0, also=["auto"])
        if self.n_periodic not in ("auto", 0) and not self._is_grid:
            raise ValueError("n_periodic needs layers='LTLR' and init='grid'. Set it to 0.")
        if self.layers == "LT" and self.n_thresholds not in ("auto", self.d_embedding):
            raise ValueError(
                "With layers='LT' each threshold is an output, so d_embedding counts them. Set "
                "d_embedding and leave n_thresholds at 'auto'."
            )

    def _plan(self, sample: Sample) -> Plan:
        if self.n_knots not in ("auto", None) and not sample.bounded:
            raise ValueError(
                f"n_knots={self.n_knots} interpolates over [-1, 1], and only scaling='quantile' "
                "keeps new values inside it. Use that scaling, or n_knots=None."
            )
        return super()._plan(sample) | {
            "bounded": sample.bounded,
            "waves": self._waves(sample),
            "sharpness": [member.slope for member in sample.members],
        }

    @property
    def _is_grid(self) -> bool:
        return (self.layers, self.init) == ("LTLR", "grid")

    def _waves(self, sample: Sample) -> list[list[float]]:
        """Return each member's number of periodic units, and the spread of their frequencies."""
        info, members = sample.info, sample.members
        n_units = self._count_thresholds(0, auto_sizes(info.n_features)) if self._is_grid else 0
        n_rows = USUAL_ROWS if info.X is None else min(len(info.X), MAX_DETAIL_ROWS)
        detail = (n_rows / USUAL_ROWS) ** 0.5
        if isinstance(self.n_periodic, str):
            return [[int(own.periodic * n_units), detail * own.frequency] for own in members]
        if self.n_periodic > n_units:
            raise ValueError(
                f"n_periodic={self.n_periodic} is more than the {n_units} units that a feature "
                "has. Lower it, or raise n_thresholds."
            )
        return [[int(self.n_periodic), detail * own.frequency] for own in members]

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        # The plan stores the resolved "auto" values, so stored models survive new defaults.
        sizes = auto_sizes(len(spec.groups))
        n_units = plan.setdefault("n_thresholds", self._count_thresholds(spec.d, sizes))
        n_knots = self.n_knots
        if n_knots == "auto":
            n_knots = max(sizes.n_knots, 4 * n_units // 3) if plan["bounded"] else None
        sharpness = plan.get("sharpness", [1.0]) if self.init == "grid" else [1.0]
        automatic = [factor * n_units / 2 for factor in sharpness]
        return TanhSteps(
            spec,
            n_units=n_units,
            mixed=self.layers == "LTLR",
            outer=self.outer_activation,
            init=self.init,
            slopes=automatic if isinstance(self.slope, str) else as_list(self.slope),
            n_knots=plan.setdefault("n_knots", n_knots),
            waves=plan.get("waves", [(0, 0.0)]),
        )

    def _count_thresholds(self, d: int, sizes: EmbeddingSizes) -> int:
        if not isinstance(self.n_thresholds, str):
            return self.n_thresholds
        return sizes.n_thresholds if self._is_grid else d


@dataclass(kw_only=True, eq=False, repr=False)
class LinearEmbedding(Embedding):
    """Embed a value as ``w * x + b``, followed by the trailing layers.

    Parameters
    ----------
    d_embedding : int or "auto", default="auto"
        Outputs for each feature. ``"auto"`` is as in :class:`TanhEmbedding`.
    layers : {"L0", "L", "L0R", "LR", "LRLR"}, default="LR"
        ``L`` is a linear layer, ``L0`` one without a bias, and ``R`` a ReLU.
    init : {"uniform", "standard", "principled"}, default="uniform"
        ``U(±1/sqrt(d))`` (the tanh paper's ``-r``), Kaiming's rule (``-s``), or a constant
        ``slope`` with the bends spread over the range (``-a``).
    slope : float or "auto", default="auto"
        Starting ``w`` for ``"principled"``. ``"auto"`` is ``d_embedding``.
    skip, sharing, n_groups, learning_rate_factor
        As in :class:`TanhEmbedding`, but ``skip`` is off by default.
    """

    layers: Literal["L0", "L", "L0R", "LR", "LRLR"] = "LR"
    init: Literal["uniform", "standard", "principled"] = "uniform"
    slope: float | Auto = "auto"

    def _check(self) -> None:
        super()._check()
        check_choice("layers", self.layers, LAYERS)
        check_choice("init", self.init, ("uniform", "standard", "principled"))
        check_number("slope", self.slope, positive=True, also=["auto"])

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        slope = spec.d if isinstance(self.slope, str) else self.slope
        return LinearLines(spec, layers=self.layers, init=self.init, slope=slope)


@dataclass(kw_only=True, eq=False, repr=False)
class PeriodicEmbedding(Embedding):
    """Embed a value through sines and cosines of learned frequencies.

    Parameters
    ----------
    d_embedding : int or "auto", default="auto"
        Outputs for each feature. ``"auto"`` is as in :class:`TanhEmbedding`.
    n_frequencies : int, default=16
        Each gives a sine and a cosine.
    sigma : float, default=1.0
        Standard deviation of the starting frequencies, in cycles per unit of the scaled value.
        This is the setting to tune: larger values resolve finer detail, and overfit sooner.
    layers : {"L0", "L", "L0R", "LR", "LRLR"}, default="LR"
        ``L`` is a linear layer, ``L0`` one without a bias, and ``R`` a ReLU.
    skip, sharing, n_groups, learning_rate_factor
        As in :class:`TanhEmbedding`, but ``skip`` is off by default.
    """

    n_frequencies: int = 16
    sigma: float = 1.0
    layers: Literal["L0", "L", "L0R", "LR", "LRLR"] = "LR"

    def _check(self) -> None:
        super()._check()
        check_integer("n_frequencies", self.n_frequencies)
        check_number("sigma", self.sigma, positive=True)
        check_choice("layers", self.layers, LAYERS)

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        return PeriodicWaves(
            spec, n_frequencies=self.n_frequencies, sigma=self.sigma, layers=self.layers
        )


@dataclass(kw_only=True, eq=False, repr=False)
class BinnedEmbedding(Embedding):
    n_bins: int = 48
    strategy: Literal["quantile", "target"] = "quantile"
    min_samples_leaf: int | Auto = "auto"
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

    layers: Literal["L0", "L", "L0R", "LR", "LRLR", "L+L0"] = "LR"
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

    layers: Literal["L0", "L", "L0R", "LR", "LRLR"] = "L0"
    order_anchor: Literal["lowest", "middle"] = "lowest"

    def _check(self) -> None:
        super()._check()
        check_choice("layers", self.layers, LAYERS)
        check_choice("order_anchor", self.order_anchor, ("lowest", "middle"))

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        module = Tokens(spec, torch.tensor(plan["edges"], device="cpu"), self.layers)
        if self.order_penalty:
            module.ordering = TripletPenalty(spec, self.order_penalty, self.order_anchor)
        return module


@dataclass(kw_only=True, eq=False, repr=False)
class DenseEmbedding(BaseEstimator):
    """One dense layer over all the columns, as wide as a per-feature embedding would be.

    It is a control: it separates the gain of embedding each feature from that of a wider input.
    It makes no tokens, so the FT-Transformer and the meta-feature embeddings cannot follow it.

    Parameters
    ----------
    d_embedding : int or "auto", default="auto"
        Outputs for each numerical feature; every other input adds one. ``"auto"`` is as in
        :class:`TanhEmbedding`.
    activation : {"relu", "tanh"}, default="relu"
        The tanh paper's FR, or its FT.
    """

    d_embedding: int | Auto = "auto"
    activation: Literal["relu", "tanh"] = "relu"

    def build(self, info: EmbeddingInfo) -> nn.Module:
        """Return a module from ``(n, k)`` to ``(n, k, d)``, drawn from torch's global seed."""
        self._check()
        k, d = info.n_features, choose_width(self.d_embedding, info.n_features)
        module = self._rebuild(k, d, draw_seed(torch.default_generator))
        return nn.Sequential(module, nn.Unflatten(1, (k, d)))

    def _rebuild(self, k: int, d: int, seed: int) -> nn.Module:
        mixer = Mixer(Dense(torch.Generator().manual_seed(seed), 1, k, k * d), self.activation)
        return Rebuilt(mixer, self, k, d, seed)

    def _check(self) -> None:
        check_size("d_embedding", self.d_embedding, MAX_WIDTH, also=["auto"])
        check_choice("activation", self.activation, ("relu", "tanh"))


_BY_NAME: dict[str, type] = {
    "tanh": TanhEmbedding,
    "linear": LinearEmbedding,
    "ple": PiecewiseLinearEmbedding,
    "periodic": PeriodicEmbedding,
    "token": TokenEmbedding,
    "dense": DenseEmbedding,
}
