"""Target statistics computed separately for each set of training rows.

Out-of-fold statistics keep a row's target out of its own features, but not out of the other rows'.
From those a network can work out the targets of its validation rows. So each member gets statistics
of its training rows alone.
"""

from dataclasses import dataclass, replace

import numpy as np

from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._features.steps import Supervision, TypedTable, features_of


@dataclass(frozen=True)
class Views:
    """Replacements for some columns of an ``Encoded``, one *view* for each set of training rows."""

    positions: list[int]
    """Of the replaced columns, among the embedded numbers."""
    numbers: np.ndarray
    """Of shape ``(n_views, n_rows, n_positions)``, as ``skip`` is. Rows that are appended to the
    ``Encoded`` later are alike in every view."""
    skip: np.ndarray

    def apply(self, encoded: Encoded, view: int, index: np.ndarray) -> Encoded:
        """Return the rows of ``encoded`` at ``index``, as this view has them."""
        rows, viewed = encoded.take(index), np.flatnonzero(index < self.numbers.shape[1])
        rows.numbers[viewed[:, None], self.positions] = self.numbers[view, index[viewed]]
        rows.skip[viewed[:, None], self.positions] = self.skip[view, index[viewed]]
        return rows


def make_views(
    encoder: TableEncoder,
    encoded: Encoded,
    table: TypedTable,
    target: Supervision,
    trained: list[np.ndarray],
) -> Views | None:
    """Return a view for each array of ``trained`` rows, or ``None`` if no feature uses the target.

    ``table`` and ``target`` have the first rows of ``encoded``. The others stay as they are.
    """
    views = None
    for view, rows in enumerate(trained):
        weights = np.zeros(len(table))
        weights[rows] = target.weights[rows]
        steps = (step.refitted(table, replace(target, weights=weights)) for step in encoder.steps)
        made = features_of(filter(None, steps), table, target.folds)
        parts = {part: (where, values) for part, where, values in encoder.scale_features(made)}
        if "numbers" not in parts:
            return None
        where = parts["numbers"][0]
        copies = (np.stack([part[:, where]] * len(trained)) for part in encoded[:2])
        views = views or Views(where, *copies)
        views.numbers[view, : len(table)] = parts["numbers"][1]
        views.skip[view, : len(table)] = parts["skip"][1]
    return views
