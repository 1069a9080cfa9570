"""The kinds of tanh MLP that the default model and the ensemble are mixed from."""

import copy
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

from sktabembed._members import MEMBERS, MemberSettings
from sktabembed._model.architecture import Architecture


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
    is_distilled: bool = False
    rate_factor: float = 1.0
    decay_factor: float = 1.0
    """Factors on the MLP's usual learning rate and weight decay."""

    def pack(self, base: Architecture, automatic: Collection[str], n_members: int) -> Architecture:
        """Return the ``base`` with this recipe's values for the ``automatic`` parameters."""
        parts = {"embedding": copy.copy(base.embedding), "backbone": copy.copy(base.backbone)}
        for part in parts.values():
            names = self.parameters.keys() & automatic & vars(part).keys()
            vars(part).update({name: self.parameters[name] for name in names})
        return replace(
            base,
            **parts,
            members=list(islice(cycle(self.members), n_members)),
            n_components=self.n_components,
            starts_from_lasso=self.starts_from_lasso,
            takes_logarithm=self.takes_logarithm,
            is_distilled=self.is_distilled,
            rate_factor=self.rate_factor if "learning_rate" in automatic else 1.0,
            decay_factor=self.decay_factor if "weight_decay" in automatic else 1.0,
        )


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


TINY, SMALL, SMOOTH = (8, 16, 2), (16, 32, 4), (8, 32, 4)

RECIPES = {
    own.name: own
    for own in [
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
            (32, 64, 6),
            (1, 4),
            dropouts=(0, 0),
            activation="relu",
            decay_factor=0.1,
            is_distilled=True,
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
# These lists come from ``benchmarks.portfolio``. Where fewer packs are wanted, the first are taken.
MIX = [
    "medium_components",
    "medium_log",
    "smooth",
    "tanh_mlp",
    "distilled",
    "large_components",
    "narrow_log",
]
WIDE_MIX = ["narrow", "thin_dense", "linear_thin", "narrow_log", "thin_selective"]
# With a time column, the packs that did worst on later rows make room for the backtest.
DATED_MIX = ["medium_components", "medium_log", "tanh_mlp", "narrow_log"]
RECENT = "medium_log"
# For up to this many rows: the members of each pack, and the number of packs. A table wider than
# USUAL_COLUMNS counts as longer.
EFFORTS = ((5000, 4, 7), (12_000, 3, 7), (60_000, 2, 7), (math.inf, 2, 4))
USUAL_COLUMNS, WIDE_COLUMNS = 50, 200


def mix_for(n_rows: int, n_columns: int, is_dated: bool) -> tuple[int, list[Recipe]]:
    """Return the number of members in each pack, and the packs' recipes."""
    size = n_rows * max(1, n_columns / USUAL_COLUMNS)
    _, n_members, n_packs = next(effort for effort in EFFORTS if size <= effort[0])
    names = DATED_MIX if is_dated else MIX
    if n_columns > WIDE_COLUMNS:  # Its first pack is of the usual size if there are rows for that.
        names = [(MIX if 2 * n_rows >= n_columns else WIDE_MIX)[0], *WIDE_MIX[1:]]
    return n_members, [RECIPES[name] for name in names[:n_packs]]
