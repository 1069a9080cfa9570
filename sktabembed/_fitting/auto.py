"""The values of ``"auto"`` parameters for a table of a given size."""

from sktabembed.backbones import BackboneDefaults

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
SMALL_BATCH_ROWS = 3000
# Larger batches make fewer steps. Up to MAX_FINE_ROWS, a regression gains from more of them.
MAX_FINE_ROWS = 100_000


def auto_batch_size(n_rows: int) -> int:
    if n_rows <= SMALL_BATCH_ROWS:
        return 64
    return 256 if n_rows <= 30_000 else 512


def auto_epochs(
    defaults: BackboneDefaults,
    n_rows: int,
    n_batches: int,
    can_grow: bool,
    fits_detail: bool = False,
) -> tuple[int, int]:
    """Return the length that a schedule starts with, and the longest that it may become.

    It ``fits_detail`` if it predicts values, for new rows that are like the training ones.
    """
    epochs: float = defaults.max_epochs * min(1, (USUAL_ROWS / n_rows) ** (1 / 3))
    if fits_detail and SMALL_BATCH_ROWS < n_rows <= MAX_FINE_ROWS:
        epochs *= defaults.detail_factor
    planned = round(max(epochs, MIN_EPOCHS, min(MIN_STEPS / n_batches, MAX_SMALL_EPOCHS)))
    growth = MAX_GROWTH if n_rows <= USUAL_ROWS else MAX_LARGE_GROWTH
    longest = min(growth * defaults.max_epochs, MAX_ROWS_SEEN // n_rows)
    return planned, max(planned, longest * can_grow)
