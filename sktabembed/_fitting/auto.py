"""The values of ``"auto"`` parameters for a table of a given size."""

import math

from sktabembed._model.architecture import Architecture
from sktabembed._training.choice import MIN_COMPILED_ROWS
from sktabembed.backbones import MLP
from sktabembed.backbones._base import BackboneDefaults
from sktabembed.embeddings import TanhEmbedding

# Up to this many rows a table gets the backbone's usual epochs; beyond, fewer but longer ones.
USUAL_ROWS = 4500
MIN_EPOCHS = 3
# A small table gets more epochs, up to a limit, so that it still has this many steps.
MIN_STEPS = 400
MAX_SMALL_EPOCHS = 80
# A schedule may grow to 8 times the backbone's epochs (4 times above USUAL_ROWS), and until a
# member has seen MAX_ROWS_SEEN rows.
MAX_GROWTH, MAX_LARGE_GROWTH = 8, 4
MAX_ROWS_SEEN = 20_000_000
# Pairs of (most rows, number of members). A table wider than USUAL_COLUMNS counts as longer.
MEMBERS = ((5000, 24), (30_000, 12), (200_000, 6))
# Members that share a holdout can be weighed against each other, if it is large enough for that.
FEW_HOLDOUTS, MANY_HOLDOUTS = 2, 12
USUAL_COLUMNS = 50
# Below TINY_ROWS the compiled step is not used, so members cost more and there are fewer.
TINY_ROWS, TINY_MEMBERS = MIN_COMPILED_ROWS * 9 // 8, 8
# Below this time limit no members are added, since each would get too few steps.
UNHURRIED_SECONDS = 120


def auto_members(
    architecture: Architecture, n_rows: int, n_columns: int, time_limit: float | None
) -> int:
    """Return the number of members. The tanh MLP, which trains fast, gets more on small tables."""
    usual = architecture.defaults.n_members
    if (type(architecture.embedding), type(architecture.backbone)) != (TanhEmbedding, MLP):
        return usual
    if time_limit is not None and time_limit < UNHURRIED_SECONDS:
        return usual
    if n_rows < TINY_ROWS:
        return TINY_MEMBERS
    size = n_rows * max(1, n_columns / USUAL_COLUMNS)
    return next((count for limit, count in MEMBERS if size <= limit), usual)


def auto_holdouts(architecture: Architecture, n_members: int) -> list[list[float]]:
    """Return pairs of (most rows, number of distinct validation folds)."""
    if n_members == architecture.defaults.n_members:
        return [[math.inf, n_members]]
    return [[MEMBERS[0][0], min(n_members, MANY_HOLDOUTS)], [math.inf, FEW_HOLDOUTS]]


def auto_batch_size(n_rows: int) -> int:
    if n_rows <= 3000:
        return 64
    return 256 if n_rows <= 30_000 else 512


def auto_epochs(
    defaults: BackboneDefaults, n_rows: int, n_batches: int, can_grow: bool
) -> tuple[int, int]:
    """Return the length that a schedule starts with, and the longest that it may become."""
    epochs = defaults.max_epochs * min(1, (USUAL_ROWS / n_rows) ** (1 / 3))
    planned = round(max(epochs, MIN_EPOCHS, min(MIN_STEPS / n_batches, MAX_SMALL_EPOCHS)))
    growth = MAX_GROWTH if n_rows <= USUAL_ROWS else MAX_LARGE_GROWTH
    longest = min(growth * defaults.max_epochs, MAX_ROWS_SEEN // n_rows)
    return planned, max(planned, longest * can_grow)
