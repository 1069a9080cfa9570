"""How the deep packs, the batch, the epochs and the features grow with the rows of a table.

Each is a power of the rows, so that no value jumps between a small table and one of millions.
"""

import math
from dataclasses import replace
from typing import Any

from sktabembed._fitting.candidates.trees import Boosting, ExtraTrees
from sktabembed._fitting.plan.portfolio import SMALL_ROWS, BuiltIn, Effort, Recipe
from sktabembed._fitting.rows import FeaturePlan
from sktabembed.backbones import MLP

# A deep recipe gives its width at this many rows. Products are quickest at multiples of WIDTH_STEP.
DEEP_ROWS, WIDTH_POWER, WIDTH_STEP = 400_000, 0.15, 64
# From MIN_DEPTH layers at SMALL_ROWS, it gains this many for each tenfold of the rows, or fewer
# if the effort has too few epochs to train them.
MIN_DEPTH, DEPTH_SLOPE = 2, 0.7
# Its weight decay forgets a step after about this many epochs.
DECAY_EPOCHS = 12
# The batch at SMALL_ROWS. It grows with their square root, so that Muon's share of a step falls.
FIRST_BATCH, MAX_BATCH, BATCH_STEP = 256, 8192, 64
# A schedule starts about as long as a noisy table needs, and doubles while its latest half cuts the
# validation loss by MIN_GAIN. So only a table that is still being learnt gets many epochs.
FIRST_EPOCHS, MIN_EPOCHS, MAX_GROWTH, MIN_GAIN = 45, 4, 8, 0.05
# That length falls with the cube root of the rows, and from about this many far more quickly.
MANY_ROWS = 120_000
# A column has an input for each of its levels only if they have this many rows on average.
LEVEL_ROWS, MAX_LEVELS = 110, 1200
# Boosting's rounds times its outputs and rows are at most this. It is left out below MIN_ROUNDS.
MAX_BOOSTED, MIN_ROUNDS = 40_000_000, 50
# Extra trees read a sample, so beyond this many rows they add less and less, and get fewer batches.
FOREST_ROWS = 30_000


def scaled(recipe: Recipe, effort: Effort, n_rows: int) -> Recipe:
    """Return the recipe with the sizes that suit the rows, if it is a deep one."""
    if not recipe.is_deep:
        return recipe
    n_rows = max(n_rows, SMALL_ROWS)
    (width,) = recipe.parameters["hidden_layer_sizes"]
    width *= effort.size * (n_rows / DEEP_ROWS) ** WIDTH_POWER
    more = DEPTH_SLOPE * min(effort.epochs, 1) * math.log10(n_rows / SMALL_ROWS)
    sizes = {
        "hidden_layer_sizes": [_multiple(width, WIDTH_STEP)] * (MIN_DEPTH + round(more)),
        "d_embedding": _multiple(recipe.parameters["d_embedding"] * min(effort.size, 1.5), 4),
    }
    usual = MLP._defaults.learning_rate * recipe.rate_factor * MLP._defaults.weight_decay
    return replace(
        recipe,
        parameters={**recipe.parameters, **sizes},
        members=[
            m._replace(dropout=m.dropout * (SMALL_ROWS / n_rows) ** 2) for m in recipe.members
        ],
        decay_factor=_batch_size(n_rows) / (n_rows * DECAY_EPOCHS * usual),
    )


def scaled_training(effort: Effort, n_rows: int, fits_detail: bool = False) -> dict[str, Any]:
    """Return some fields of ``Training``, for a table of over ``SMALL_ROWS``."""
    share = 1 / (1 + n_rows / MANY_ROWS)
    epochs = effort.epochs * FIRST_EPOCHS * (SMALL_ROWS / n_rows) ** (1 / 3) * share
    epochs *= MLP._defaults.detail_factor ** (share * fits_detail)
    first = round(max(epochs, MIN_EPOCHS * math.sqrt(effort.epochs)))
    return {
        "batch_size": _batch_size(n_rows),
        "n_epochs": first,
        "max_epochs": max(first, min(effort.max_rows_seen // n_rows, MAX_GROWTH * first)),
        "min_gain": MIN_GAIN / effort.epochs,
    }


def scaled_features(features: FeaturePlan, effort: Effort, n_rows: int) -> FeaturePlan:
    max_levels = min(math.ceil(n_rows / LEVEL_ROWS), MAX_LEVELS)
    return replace(features, screened_rows=effort.screened_rows, max_levels=max_levels)


def bounded(trees: Boosting | ExtraTrees, n_rows: int, n_outputs: int) -> list[BuiltIn]:
    """Return an ensemble's trees at a size whose cost stops growing with the rows, or none."""
    if isinstance(trees, ExtraTrees):
        n_batches = min(round(trees.n_batches * FOREST_ROWS / n_rows), trees.n_batches)
        return [replace(trees, n_batches=n_batches)] if n_batches else []
    n_rounds = MAX_BOOSTED // (n_rows * n_outputs)
    return [replace(trees, max_rounds=min(n_rounds, trees.max_rounds))] * (n_rounds >= MIN_ROUNDS)


def _batch_size(n_rows: int) -> int:
    return min(_multiple(FIRST_BATCH * math.sqrt(n_rows / SMALL_ROWS), BATCH_STEP), MAX_BATCH)


def _multiple(value: float, step: int) -> int:
    return step * max(round(value / step), 1)
