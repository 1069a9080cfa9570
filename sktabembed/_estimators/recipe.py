"""What ``"auto"`` comes to for a table of a given size."""

from sktabembed.backbones._base import Habits

# A member keeps its latest epoch within this share of its best loss. Small holdouts are noisy, and
# an average of members gains from longer training than any one of them does.
SLACK = 0.01


def auto_batch_size(n_rows: int) -> int:
    if n_rows <= 3000:
        return 64
    return 256 if n_rows <= 100_000 else 512


def auto_epochs(habits: Habits, n_rows: int, has_holdout: bool) -> int:
    return habits.max_epochs
