"""The recipes and the trees that ``benchmarks.portfolio`` chooses from."""

from dataclasses import replace
from typing import Any

from sktabembed._fitting.candidates.trees import Boosting, ExtraTrees
from sktabembed._fitting.plan import portfolio
from sktabembed._fitting.plan.portfolio import SMALL, recipe

FINE = 32, 96, 8

REFERENCE = "tanh_mlp"
RECIPES = [
    *portfolio.RECIPES.values(),
    *(
        replace(one, name=f"{one.name}_muon", optimizer="muon", rate_factor=0.7)
        for one in portfolio.RECIPES.values()
        if not one.is_deep
    ),
    recipe("light", [128, 64], SMALL, (1, 3), periodic=0.25, takes_logarithm=True),
    recipe("narrow_fine", [32], FINE, (1, 4), periodic=0.25, decay_factor=3),
    recipe("medium_strong", [64, 64], SMALL, (0.5, 2), dropouts=(0.3, 0.4), decay_factor=5),
    recipe("fine_components", [128, 128, 64], FINE, (0.75, 2), periodic=0.25, n_components=8),
    recipe("shallow", [256], SMALL, (0.5, 2), dropouts=(0.3, 0.2), decay_factor=3),
]
TREES: list[Any] = [
    Boosting("boosting"),
    ExtraTrees("extra_trees", max_features=0.5),
    Boosting("shallow_boosting", max_leaves=5, learning_rate=0.08),
    Boosting("unscreened_boosting", features="unscreened"),
    ExtraTrees("unscreened_trees", max_features=0.3, features="unscreened"),
]
