"""The recipes and the trees that ``benchmarks.portfolio`` chooses from."""

from dataclasses import replace
from typing import Any

from sktabembed._fitting.candidates.trees import Boosting, ExtraTrees
from sktabembed._fitting.plan import portfolio
from sktabembed._fitting.plan.portfolio import SMALL, SMOOTH, TINY, recipe

FINE = 32, 96, 8
DENSE: dict[str, Any] = {"activation": "relu", "is_dense": True}

REFERENCE = "tanh_mlp"
RECIPES = [
    *portfolio.RECIPES.values(),
    *(
        replace(one, name=f"{one.name}_muon", optimizer="muon", rate_factor=0.7)
        for one in portfolio.RECIPES.values()
        if not one.is_deep
    ),
    recipe("narrow_fine", [32], FINE, (1, 4), periodic=0.25, decay_factor=3),
    recipe("narrow_smooth", [32], TINY, (0.25, 0.5), dropouts=(0.3, 0.2), decay_factor=10),
    recipe("narrow_components", [64], SMALL, (0.25, 1), n_components=8, decay_factor=3),
    recipe("medium", [64, 64], FINE, (0.75, 4), periodic=0.25),
    recipe("medium_plain", [64, 64], SMALL, (0.5, 2)),
    recipe("medium_strong", [64, 64], SMALL, (0.5, 2), dropouts=(0.3, 0.4), decay_factor=5),
    recipe("medium_sharp", [64, 64], FINE, (4, 9), powers=(1, 1), activation="relu"),
    recipe("periodic", [128, 64], (32, 128, 6), (0.75, 4), periodic=0.75, rate_factor=0.5, **DENSE),
    recipe(
        "smooth_components",
        [128, 128, 64],
        SMOOTH,
        (0.3, 0.7),
        powers=(0, 0.25),
        n_components=16,
        **DENSE,
    ),
    recipe("fine_components", [128, 128, 64], FINE, (0.75, 2), periodic=0.25, n_components=8),
    recipe("deep", [64, 64, 64, 64], FINE, (0.75, 2), periodic=0.25, dropouts=(0, 0.03)),
    recipe(
        "large_log",
        [128, 128, 64],
        None,
        (0.75, 4),
        periodic=0.125,
        dropouts=(0.1, 0.02),
        takes_logarithm=True,
    ),
    recipe(
        "components_log",
        [128, 64],
        SMALL,
        (0.25, 1),
        dropouts=(0.02, 0.1),
        n_components=16,
        takes_logarithm=True,
    ),
    recipe("shallow", [256], SMALL, (0.5, 2), dropouts=(0.3, 0.2), decay_factor=3),
    recipe(
        "nearly_linear",
        [16],
        (4, 8, 1),
        (0.25, 0.5),
        dropouts=(0.1, 0.1),
        powers=(0, 0.5),
        activation="tanh",
        is_dense=True,
        rate_factor=0.3,
        decay_factor=30,
    ),
    recipe("thin", [32], TINY, (0.5, 2), dropouts=(0.15, 0.3), decay_factor=3),
    recipe(
        "thin_components",
        [64],
        (4, 8, 1),
        (0.25, 1),
        dropouts=(0.15, 0.3),
        n_components=32,
        decay_factor=3,
        rate_factor=0.3,
    ),
]
TREES: list[Any] = [
    Boosting("boosting"),
    ExtraTrees("extra_trees", max_features=0.5),
    Boosting("shallow_boosting", max_leaves=5, learning_rate=0.08),
    Boosting("unscreened_boosting", features="unscreened"),
    ExtraTrees("unscreened_trees", max_features=0.3, features="unscreened"),
]
