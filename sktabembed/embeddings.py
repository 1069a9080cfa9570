"""Embeddings of numerical features, to pass as an estimator's ``embedding``.

They are descriptions: they hold parameters only, and ``build`` returns the torch module. Any object
whose ``build(info)`` returns a module from ``(n, k)`` to ``(n, k, d)`` serves as well.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone
from torch import nn

from sktabembed._compat import BaseEstimator
from sktabembed._docstrings import complete_docstrings
from sktabembed._members import MEMBERS, MemberSettings
from sktabembed._nn.bins import PiecewiseLinear, Tokens
from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.inputs import Mixer
from sktabembed._nn.layers import Dense, draw_seed
from sktabembed._nn.linear import LinearLines
from sktabembed._nn.ordering import CosinePenalty, TripletPenalty
from sktabembed._nn.periodic import PeriodicWaves
from sktabembed._nn.rebuilt import Rebuilt
from sktabembed._nn.tanh import TanhSteps
from sktabembed._parameters import (
    MAX_BINS,
    MAX_WIDTH,
    Auto,
    Count,
    NonNegative,
    Positive,
    as_list,
    check_choice,
    check_fields,
    check_integer,
    check_number,
    is_sequence,
)
from sktabembed.preprocessing import (
    PiecewiseLinearEncoder,
    SpearmanKMeans,
    check_n_groups,
    count_groups,
)

__all__ = [
    "DenseEmbedding",
    "EmbeddingInfo",
    "LinearEmbedding",
    "PeriodicEmbedding",
    "PiecewiseLinearEmbedding",
    "TanhEmbedding",
    "TokenEmbedding",
]


Layers = Literal["L0", "L", "L0R", "LR", "LRLR"]
Width = Annotated[int, partial(check_integer, limit=MAX_WIDTH)]
SCHEMES = ("private", "shared", "correlation", "order", "bins")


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
    """The information passed to an embedding's ``build``."""

    n_features: int
    """The number ``k`` of features to embed."""
    X: np.ndarray | None = field(default=None, repr=False)
    """Scaled training rows, ``(n_rows, n_features)``, with missing values imputed; a sample of
    them if there are very many."""
    y: np.ndarray | None = field(default=None, repr=False)
    """Their standardised targets or class indices, ``(n_rows, n_targets)``."""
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
    """The position in ``X`` of each feature that is not derived, and the width of ``X``."""
    members: Sequence[MemberSettings] = MEMBERS[:1]


Plan = dict[str, Any]


@dataclass(kw_only=True, eq=False, repr=False)
class Embedding(BaseEstimator):
    """Describes an embedding. Building it takes two steps, so that a stored model needs no rows.

    ``_plan`` reduces what depends on the data to plain values, and ``_pack`` builds from those.
    """

    d_embedding: Width | Auto = "auto"
    """Outputs for each feature. ``"auto"`` is 16 for up to 12 features, 12 up to 24, 8 up to 200
    and then 4; for the FT-Transformer it is 64."""
    skip: bool = False
    """Give the backbone the scaled value as well."""
    sharing: Annotated[Any, "str, sequence or grouper"] = "private"
    """Which features use the same parameters: ``"private"``, ``"shared"``, groups by
    ``"correlation"`` or column ``"order"``, a label for each column, or a grouper such as
    :class:`~sktabembed.preprocessing.SpearmanKMeans`."""
    n_groups: int | float = 0.5
    """Groups of a named scheme; a float is a share of the number of features."""
    learning_rate_factor: NonNegative = 3.0
    """The embedding's learning rate, as a multiple of the estimator's."""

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
        check_fields(self)
        check_n_groups(self.n_groups)
        if is_sequence(self.sharing) or hasattr(self.sharing, "fit"):
            return
        check_choice("sharing", self.sharing, SCHEMES, "a list of group labels, a grouper")
        if self.sharing == "bins" and getattr(self, "strategy", None) != "target":
            raise ValueError(
                "sharing='bins' groups features by their number of target-aware bins, so it needs "
                "a piecewise-linear or token embedding with strategy='target'."
            )

    def _plan(self, sample: Sample) -> Plan:
        return {"groups": self._groups(sample)}

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        raise NotImplementedError

    def _groups(self, sample: Sample, bin_counts: Any = None) -> list[int]:
        """Return each feature's group, numbered in the order of the groups' first features."""
        sharing, n_groups, n_features = self.sharing, self.n_groups, sample.info.n_features
        if is_sequence(sharing):
            labels = _listed_groups(np.asarray(sharing), n_features, sample.columns)
        elif sharing == "private":
            labels = np.arange(n_features)
        elif sharing == "shared":
            labels = np.zeros(n_features)
        elif sharing in ("order", "bins"):
            keys = bin_counts if sharing == "bins" else np.arange(n_features)
            order, labels = np.argsort(keys, kind="stable"), np.empty(n_features)
            blocks = np.array_split(order, count_groups(n_groups, n_features))
            for group, block in enumerate(blocks):
                labels[block] = group
        else:
            grouper = SpearmanKMeans(n_groups) if sharing == "correlation" else clone(sharing)
            if grouper.get_params().get("random_state", sample.seed) is None:
                grouper.set_params(random_state=sample.seed)
            labels = np.asarray(getattr(grouper.fit(sample.info.X), "labels_", ()))
            if labels.shape != (n_features,):
                raise ValueError(
                    f"sharing={sharing!r} must group columns, as SpearmanKMeans and "
                    f"FeatureAgglomeration do: its labels_ has shape {labels.shape}, and there "
                    f"are {n_features} features."
                )
        return list(pd.factorize(labels, use_na_sentinel=False)[0].tolist())


def _listed_groups(
    labels: np.ndarray, n_features: int, columns: tuple[np.ndarray, int] | None
) -> np.ndarray:
    """Turn the labels that the user listed, by column or by feature, into one for each feature."""
    positions, n_columns = columns or (np.arange(n_features), n_features)
    if len(labels) == n_columns:
        labels = labels[positions]
    elif len(labels) != len(positions):
        raise ValueError(
            f"sharing has {len(labels)} labels. Give one for each of the {n_columns} columns of X "
            f"(those of categories are unused), or for each of the {len(positions)} embedded "
            "features."
        )
    # Derived features come last, and each is a group alone.
    groups = pd.factorize(labels, use_na_sentinel=False)[0]
    return np.r_[groups, np.arange(len(positions), n_features)]


# Starting frequencies grow with the square root of the number of rows, up to a limit.
USUAL_ROWS, MAX_DETAIL_ROWS = 1000, 30_000


@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedding(Embedding):
    """Describe a value by soft answers to "is it above this threshold?", with learned thresholds.

    Each answer is ``tanh(w * x + b)``: a smooth split at ``-b / w``, as sharp as ``w`` is large.
    """

    layers: Literal["LTLR", "LT"] = "LTLR"
    """Whether a linear layer and an activation follow the thresholds."""
    outer_activation: Literal["relu", "silu", "tanh", "identity"] = "relu"
    """That activation. With any but ReLU, training is slower, since it is not compiled."""
    n_thresholds: Count | Auto = "auto"
    """Thresholds for each feature under ``"LTLR"``. For ``init="grid"``, ``"auto"`` is 64 for up to
    12 features, 48 up to 200 and then 24. Otherwise it is ``d_embedding``, as in the paper."""
    n_periodic: Annotated[int, partial(check_integer, minimum=0)] | Auto = "auto"
    """How many of a feature's neurons are ``sin(w * x + b)`` instead of thresholds; it needs
    ``"LTLR"`` and ``"grid"``. ``"auto"`` then makes a quarter or a third of them periodic in some
    of the members. The first member has none."""
    init: Literal["grid", "principled", "standard", "uniform"] = "grid"
    """Thresholds start on a jittered grid over [-1, 1], or anywhere in it (the paper's ``-a``). The
    other two start nearly linear: Xavier's rule (``-s``), and ``U(±1/sqrt(d))`` (``-r``)."""
    slope: float | Sequence[float] | Auto = "auto"
    """Starting ``w`` for ``"grid"`` and ``"principled"``; a sequence is assigned to the members in
    turn. ``"auto"`` is half the number of thresholds, which on a grid the members multiply by 0.75,
    4, 0.2, 1.5 and 9."""
    n_knots: Annotated[int, partial(check_integer, minimum=2)] | Auto | None = "auto"
    """Evaluate the embedding at this many points of [-1, 1] and interpolate, which is quicker. It
    needs ``scaling="quantile"``. ``"auto"`` does so where it can, at 32 to 160 points, more for
    fewer features or more thresholds. ``None`` never does."""
    skip: bool = True

    def _check(self) -> None:
        super()._check()
        if self.layers == "LT" and self.outer_activation != "relu":
            raise ValueError("outer_activation follows a second layer. Set layers='LTLR'.")
        if not (isinstance(self.slope, str) and self.slope == "auto"):
            for slope in as_list(self.slope) or [self.slope]:
                check_number("slope", slope, positive=True)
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
        """Return each member's number of sine neurons, and the spread of their frequencies."""
        info, members = sample.info, sample.members
        n_units = self._count_thresholds(0, auto_sizes(info.n_features)) if self._is_grid else 0
        n_rows = USUAL_ROWS if info.X is None else min(len(info.X), MAX_DETAIL_ROWS)
        detail = (n_rows / USUAL_ROWS) ** 0.5
        if isinstance(self.n_periodic, str):
            return [[int(m.periodic * n_units), detail * m.frequency] for m in members]
        if self.n_periodic > n_units:
            raise ValueError(
                f"n_periodic={self.n_periodic} is more than the {n_units} units that a feature "
                "has. Lower it, or raise n_thresholds."
            )
        return [[int(self.n_periodic), detail * m.frequency] for m in members]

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
    """Embed a value as ``w * x + b``, followed by the trailing layers."""

    layers: Layers = "LR"
    """``L`` is a linear layer, ``L0`` one without a bias, and ``R`` a ReLU."""
    init: Literal["uniform", "standard", "principled"] = "uniform"
    """``U(±1/sqrt(d))`` (the tanh paper's ``-r``), Kaiming's rule (``-s``), or a constant ``slope``
    with the bends spread over the range (``-a``)."""
    slope: Positive | Auto = "auto"
    """Starting ``w`` for ``"principled"``. ``"auto"`` is ``d_embedding``."""

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        slope = spec.d if isinstance(self.slope, str) else self.slope
        return LinearLines(spec, layers=self.layers, init=self.init, slope=slope)


@dataclass(kw_only=True, eq=False, repr=False)
class PeriodicEmbedding(Embedding):
    """Embed a value through sines and cosines of learned frequencies."""

    n_frequencies: Count = 16
    """Each gives a sine and a cosine."""
    sigma: Positive = 1.0
    """Standard deviation of the starting frequencies, in cycles per unit of the scaled value. This
    is the setting to tune: larger values resolve finer detail, and overfit sooner."""
    layers: Layers = "LR"
    """``L`` is a linear layer, ``L0`` one without a bias, and ``R`` a ReLU."""

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        return PeriodicWaves(
            spec, n_frequencies=self.n_frequencies, sigma=self.sigma, layers=self.layers
        )


@dataclass(kw_only=True, eq=False, repr=False)
class BinnedEmbedding(Embedding):
    n_bins: Annotated[int, partial(check_integer, limit=MAX_BINS)] = 48
    """As in :class:`~sktabembed.preprocessing.PiecewiseLinearEncoder`, like the next three."""
    strategy: Literal["quantile", "target"] = "quantile"
    """With ``"target"``, each member finds its bins on the rows that it trains on, and
    ``sharing="bins"`` can group the features by their number of bins."""
    min_samples_leaf: Count | Auto = "auto"
    min_impurity_decrease: NonNegative = 1e-4

    def _plan(self, sample: Sample) -> Plan:
        X, y = sample.info.X, sample.info.y
        if X is None:
            raise ValueError(f"{type(self).__name__} finds its bins in info.X, which is None.")
        encoder = PiecewiseLinearEncoder(
            self.n_bins,
            self.strategy,
            min_samples_leaf=self.min_samples_leaf,
            min_impurity_decrease=self.min_impurity_decrease,
            target_type="classes" if sample.info.is_classification else "continuous",
        )
        if self.strategy == "target" and y is not None:
            # A member's bins must not depend on its validation targets.
            members = [encoder.fit(X[rows], y[rows]).bin_edges_ for rows in sample.member_rows]
        else:
            members = [encoder.fit(X).bin_edges_] * len(sample.member_rows)
        sizes = np.array([[len(edges) for edges in features] for features in members])
        padded = np.full((*sizes.shape, sizes.max()), np.inf, dtype=np.float32)
        for member, feature in np.ndindex(sizes.shape):
            padded[member, feature, : sizes[member, feature]] = members[member][feature]
        return {"groups": self._groups(sample, sizes.mean(axis=0)), "edges": padded}


@dataclass(kw_only=True, eq=False, repr=False)
class PiecewiseLinearEmbedding(BinnedEmbedding):
    """Embed a value as a point on a learned broken line, which bends at the edges of its bins."""

    layers: Literal[Layers, "L+L0"] = "LR"
    """``L`` is a linear layer, ``L0`` one without a bias, and ``R`` a ReLU. ``"L+L0"`` is TabM's
    form: a linear embedding plus bin vectors that start at zero."""
    order_penalty: NonNegative = 0.0
    """Weight of the piecewise cosine penalty, which keeps the line from turning back."""
    order_margin: Positive = 0.1
    """The cosine below which a pair of bin vectors is penalised."""

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        module = PiecewiseLinear(spec, torch.tensor(plan["edges"], device="cpu"), self.layers)
        if self.order_penalty:
            module.ordering = CosinePenalty(self.order_penalty, self.order_margin)
        return module


@dataclass(kw_only=True, eq=False, repr=False)
class TokenEmbedding(BinnedEmbedding):
    """Embed a value as its bin's learned vector, times the value."""

    layers: Layers = "L0"
    """``L`` is a linear layer, ``L0`` one without a bias, and ``R`` a ReLU."""
    order_penalty: NonNegative = 0.0
    """Weight of the triplet penalty, which keeps nearer bins' vectors nearer; 0.1 is usual."""
    order_anchor: Literal["lowest", "middle"] = "lowest"
    """Which bin of a triplet the distances are measured from: Ma and Yao's, or TP-BERTa's."""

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
    """

    d_embedding: Width | Auto = "auto"
    """Outputs for each numerical feature; every other input adds one. ``"auto"`` is as in
    :class:`TanhEmbedding`."""
    activation: Literal["relu", "tanh"] = "relu"
    """The tanh paper's FR, or its FT."""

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
        check_fields(self)


_BY_NAME: dict[str, type] = {
    "tanh": TanhEmbedding,
    "linear": LinearEmbedding,
    "ple": PiecewiseLinearEmbedding,
    "periodic": PeriodicEmbedding,
    "token": TokenEmbedding,
    "dense": DenseEmbedding,
}
complete_docstrings([EmbeddingInfo, *_BY_NAME.values()])
