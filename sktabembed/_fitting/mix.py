"""Decide which packs a model has, and how many members each of them gets."""

import math
from dataclasses import replace
from itertools import cycle, islice

from sktabembed._columns.roles import check_constraints
from sktabembed._data.reading import FitData
from sktabembed._fitting.backtest import can_backtest
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.distillation import can_distil
from sktabembed._fitting.recipes import RECENT, RECIPES, mix_for
from sktabembed._members import first_members

# The fewest members in a pack of a mix. A smaller pack would spend its time on overhead.
MIN_MEMBERS = 2
# Below this time limit a pack has the fewest members, since each would get too few steps.
UNHURRIED_SECONDS = 120


def with_mix(config: FitConfig, given: FitData) -> FitConfig:
    """Return the config with its default packs, whose members share the same validation folds."""
    base, automatic = config.architecture, config.automatic
    is_dated = can_backtest(config, given)
    if automatic is None or config.n_neighbors:  # Each pack would store the neighbours again.
        count = base.defaults.n_members
        packs = [replace(base, members=first_members(count))]
        recent = replace(base, members=first_members(MIN_MEMBERS))
    else:
        count, recipes = mix_for(given.n_rows, len(given.data.table.columns), is_dated)
        recipes = [own for own in recipes if not own.is_distilled or can_distil(config, given)]
        is_hurried = config.time_limit is not None and config.time_limit < UNHURRIED_SECONDS
        # With constraints the step is not compiled, and so is slower.
        if is_hurried or check_constraints(config.monotonic_cst):
            count = MIN_MEMBERS
        if config.n_members == "auto":  # Few holdouts serve all members, so each must be small.
            config = replace(config, min_folds=max(2 * count, config.min_folds))
        packs = [recipe.pack(base, automatic, count) for recipe in recipes]
        recent = RECIPES[RECENT].pack(base, automatic, count)
    if is_dated and not config.n_neighbors:
        packs.append(replace(recent, is_recent=True))
    return replace(config, packs=packs, holdouts=[[math.inf, count]])


def with_members(config: FitConfig, count: int) -> FitConfig:
    """Share ``count`` members among the packs, where ``n_members`` or ``cv`` has set it."""
    if count == sum(pack.n_members for pack in config.packs):
        return config
    n_packs = min(len(config.packs), count // MIN_MEMBERS)
    if n_packs <= 1:
        return replace(config, packs=[replace(config.architecture, members=first_members(count))])
    packs = [
        replace(pack, members=list(islice(cycle(pack.members), len(range(i, count, n_packs)))))
        for i, pack in enumerate(config.packs[:n_packs])
    ]
    return replace(config, packs=packs)
