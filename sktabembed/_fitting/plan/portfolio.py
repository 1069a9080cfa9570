"""The kinds of network and tree that the default model and the ensemble are mixed from."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sktabembed._features.derived.screening import SCREENED_ROWS
from sktabembed._fitting.candidates.networks import Networks
from sktabembed._fitting.candidates.row_sources import RowSource
from sktabembed._fitting.candidates.trees import Boosting, ExtraTrees
from sktabembed._members import MEMBERS, MemberSettings
from sktabembed._model.architecture import Architecture
from sktabembed.backbones import MLP, RealMLP
from sktabembed.embeddings import TanhEmbedding

BuiltIn = Networks | Boosting | ExtraTrees

# The values of ``estimators`` that stand for many candidates.
PORTFOLIO_NAMES = ("auto", "neural")
# Up to FEW_ROWS, batches are so small that Muon would take most of a step, and it gains little.
# Beyond SMALL_ROWS, the batch, the epochs and the deep packs grow with the rows.
FEW_ROWS, SMALL_ROWS = 3000, 7000
# The parameters that a recipe may set.
MIXED = frozenset(
    ["hidden_layer_sizes", "activation", "sparse_first_layer", "learning_rate", "weight_decay"]
) | {"n_thresholds", "n_knots", "d_embedding"}


def tanh_mlp() -> Architecture:
    return Architecture(TanhEmbedding(), MLP(), members=list(MEMBERS))


@dataclass(frozen=True)
class Recipe:
    """What one pack makes of the parameters that the user has left at ``"auto"``."""

    name: str
    members: Sequence[MemberSettings]
    """They are taken in turn."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Those of ``TanhEmbedding`` and ``MLP``."""
    n_components: int = 0
    starts_from_lasso: bool = False
    takes_logarithm: bool = False
    rows: RowSource = "all"
    rate_factor: float = 1.0
    decay_factor: float = 1.0
    """Factors on the MLP's usual learning rate and weight decay."""
    optimizer: str = "adamw"
    is_deep: bool = False
    """Whether the table and the effort set its width, depth, dropout and decay, in ``scaled``."""

    def pack(
        self, base: Architecture | None = None, automatic: Collection[str] = MIXED
    ) -> Networks:
        """Return the ``base`` with this recipe's values for the ``automatic`` parameters."""
        base = base or tanh_mlp()
        parts = {"embedding": copy.copy(base.embedding), "backbone": copy.copy(base.backbone)}
        for part in parts.values():
            names = self.parameters.keys() & automatic & vars(part).keys()
            vars(part).update({name: self.parameters[name] for name in names})
        architecture = replace(
            base,
            **parts,
            members=list(self.members),
            n_components=self.n_components,
            optimizer=self.optimizer,
            rate_factor=self.rate_factor if "learning_rate" in automatic else 1.0,
            decay_factor=self.decay_factor if "weight_decay" in automatic else 1.0,
        )
        return Networks(
            self.name,
            architecture,
            rows=self.rows,
            starts_from_lasso=self.starts_from_lasso,
            takes_logarithm=self.takes_logarithm,
            is_scaled=True,
        ).with_members(len(MEMBERS))


def recipe(
    name: str,
    widths: list[int],
    sizes: tuple[int, int, int] | None,
    slopes: tuple[float, float],
    *,
    periodic: float = 0,
    dropouts: tuple[float, float] = (0.05, 0.15),
    powers: tuple[float, float] = (0.5, 0.75),
    is_dense: bool = False,
    activation: str = "silu",
    **others: Any,
) -> Recipe:
    """``sizes`` are the thresholds, the knots and the width of the embedding. Pairs alternate."""
    members = [
        MemberSettings(slopes[0], periodic, 0.5, dropouts[0], powers[0], 3, 2),
        MemberSettings(slopes[1], periodic, 2, dropouts[1], powers[1], 1, 1),
    ]
    parameters = {
        "hidden_layer_sizes": widths,
        "activation": activation,
        "sparse_first_layer": not is_dense,
    }
    parameters |= dict(zip(("n_thresholds", "n_knots", "d_embedding"), sizes or (), strict=False))
    return Recipe(name, members, parameters, **others)


TINY, SMALL, SMOOTH, DETAILED = (8, 16, 2), (16, 32, 4), (8, 32, 4), (48, 96, 8)
DEEP: dict[str, Any] = {"optimizer": "muon", "rate_factor": 0.5, "is_deep": True}

RECIPES = {
    one.name: one
    for one in [
        recipe("medium_components", [128, 64], SMALL, (0.5, 2), n_components=16),
        recipe(
            "medium_log",
            [128, 64],
            None,
            (0.75, 4),
            periodic=0.25,
            dropouts=(0.02, 0.05),
            takes_logarithm=True,
        ),
        recipe(
            "smooth",
            [128, 128, 64],
            SMOOTH,
            (0.3, 0.7),
            powers=(0, 0.25),
            is_dense=True,
            activation="relu",
            rate_factor=0.5,
        ),
        Recipe("tanh_mlp", MEMBERS),
        recipe(
            "large_components", [256, 128], SMALL, (0.5, 2), dropouts=(0.1, 0.02), n_components=32
        ),
        recipe(
            "narrow_log",
            [32],
            SMALL,
            (0.5, 2),
            dropouts=(0.05, 0.1),
            decay_factor=3,
            takes_logarithm=True,
        ),
        recipe(
            "sharp_components",
            [128, 64],
            (32, 64, 4),
            (2, 6),
            periodic=0.25,
            n_components=16,
            rate_factor=0.6,
        ),
        recipe(
            "distilled",
            [192, 64],
            (64, 128, 8),
            (2, 4),
            periodic=0.5,
            dropouts=(0, 0),
            activation="relu",
            decay_factor=0.1,
            rows="distilled",
        ),
        recipe(
            "linear_thin",
            [32],
            TINY,
            (0.5, 2),
            powers=(0.25, 0.5),
            decay_factor=3,
            starts_from_lasso=True,
        ),
        recipe(
            "deep",
            [192],
            DETAILED,
            (2, 1),
            periodic=0.25,
            dropouts=(0.1, 0.1),
            powers=(0, 0.25),
            is_dense=True,
            takes_logarithm=True,
            **DEEP,
        ),
        recipe(
            "periodic",
            [192],
            (64, 128, 8),
            (2, 2),
            periodic=0.75,
            dropouts=(0, 0),
            powers=(0.25, 0.5),
            activation="relu",
            **DEEP,
        ),
        recipe("narrow", [32], SMALL, (0.25, 1), dropouts=(0.15, 0.15), decay_factor=3),
        recipe(
            "thin_dense",
            [64],
            (4, 8, 1),
            (0.25, 1),
            dropouts=(0.3, 0.3),
            powers=(0, 0.25),
            is_dense=True,
            rate_factor=0.2,
            decay_factor=10,
        ),
        recipe(
            "thin_selective", [32], TINY, (1, 4), powers=(1, 1.5), rate_factor=0.5, decay_factor=3
        ),
    ]
}


@dataclass(frozen=True, kw_only=True)
class Effort:
    """What a value of ``effort`` affords."""

    mixes: Sequence[tuple[float, int, Sequence[Recipe]]]
    """For up to this many rows: the members of each pack, and the packs."""
    size: float = 1
    """A factor on the widths of the deep packs' layers and embeddings."""
    epochs: float = 1
    """A factor on the length of a schedule, beyond ``SMALL_ROWS``."""
    max_rows_seen: int = 8_000_000
    """A schedule grows until a member has seen this many rows."""
    screened_rows: int = 500_000

    def mix_for(self, n_rows: float) -> tuple[int, Sequence[Recipe]]:
        return next((count, recipes) for most, count, recipes in self.mixes if n_rows <= most)


@dataclass(frozen=True, kw_only=True)
class Portfolio:
    """What a plan chooses from. Each list has the most useful first, and may be cut short."""

    efforts: Mapping[str, Effort]
    wide_mix: Sequence[Recipe]
    dated_mix: Sequence[Recipe]
    """With a time column, the packs that did worst on later rows leave time for the backtest."""
    usual: Sequence[BuiltIn]
    """The ensemble's candidates. Beyond ``FEW_ROWS``, the effort's mix replaces its networks."""
    wide: Sequence[BuiltIn]
    """On a wide table these take the place of its usual networks."""
    further: Sequence[BuiltIn]
    """These run only if a time limit leaves time for them."""
    on_request: Sequence[BuiltIn]
    """These are fitted only if they are asked for by name: they store rows, or add too little."""

    @property
    def by_name(self) -> dict[str, BuiltIn]:
        return {c.name: c for c in [*self.wide, *self.usual, *self.further, *self.on_request]}


def _recipes(names: str) -> list[Recipe]:
    return [RECIPES[name] for name in names.split()]


_SMALL_MIX = _recipes("medium_components medium_log sharp_components tanh_mlp large_components")
_MIX = _recipes("medium_components deep medium_log large_components tanh_mlp distilled")
_WIDE_MIX = _recipes("narrow thin_dense linear_thin narrow_log thin_selective")
_REALMLP = replace(
    tanh_mlp(), embedding=TanhEmbedding(slope=4), backbone=RealMLP(hidden_layer_sizes=[128] * 3)
)
# These lists follow ``benchmarks.portfolio``, whose differences below about 0.02 are noise. A pack
# that predicts the mean of many quantiles, or that is distilled from boosting, gained no more.
PORTFOLIO = Portfolio(
    efforts={
        "low": Effort(
            mixes=[
                (FEW_ROWS, 4, _recipes("medium_components")),
                (60_000, 2, _recipes("medium_components medium_log")),
                (math.inf, 1, _recipes("deep")),
            ],
            size=0.7,
            epochs=0.4,
            max_rows_seen=6_000_000,
            screened_rows=SCREENED_ROWS,
        ),
        "medium": Effort(
            mixes=[
                (1500, 4, _SMALL_MIX + _recipes("smooth narrow_log")),
                (FEW_ROWS, 4, _SMALL_MIX + _recipes("distilled")),
                (12_000, 3, _MIX),
                (60_000, 2, _MIX),
                (150_000, 2, _recipes("deep medium_components medium_log")),
                (math.inf, 2, _recipes("deep medium_components")),
            ],
        ),
        "high": Effort(
            mixes=[
                (1500, 8, _SMALL_MIX + _recipes("smooth narrow_log periodic")),
                (SMALL_ROWS, 8, _MIX + _recipes("periodic sharp_components")),
                (60_000, 6, _MIX + _recipes("periodic")),
                (math.inf, 4, _recipes("deep periodic medium_components")),
            ],
            size=2,
            epochs=1.5,
            max_rows_seen=16_000_000,
        ),
    },
    wide_mix=_WIDE_MIX,
    dated_mix=_recipes("medium_components medium_log tanh_mlp narrow_log"),
    usual=[
        RECIPES["medium_components"].pack(),
        Boosting("boosting"),
        *(one.pack() for one in _recipes("large_components medium_log")),
        ExtraTrees("extra_trees", max_features=0.5),
        *(one.pack() for one in _recipes("sharp_components narrow_log smooth tanh_mlp distilled")),
        ExtraTrees("unscreened_trees", max_features=0.3, features="unscreened"),
    ],
    wide=[one.pack() for one in _WIDE_MIX],
    further=[
        Boosting("unscreened_boosting", features="unscreened"),
        Networks("realmlp", _REALMLP, {"n_epochs": 64, "max_epochs": 64}),
    ],
    on_request=[
        Networks("neighbors", tanh_mlp(), features="plain", n_neighbors=16),
        Boosting("shallow_boosting", max_leaves=5, learning_rate=0.08),
    ],
)
