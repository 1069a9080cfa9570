from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.tanh import OUTER_ACTIVATIONS, TanhSteps
from sktabembed._parameters import as_list, check_choice, check_integer, check_number
from sktabembed.embeddings._base import (
    Embedding,
    EmbeddingSizes,
    Plan,
    Sample,
    auto_sizes,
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

    layers: str = "LTLR"
    outer_activation: str = "relu"
    n_thresholds: int | str = "auto"
    n_periodic: int | str = "auto"
    init: str = "grid"
    slope: float | Sequence[float] | str = "auto"
    n_knots: int | str | None = "auto"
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
