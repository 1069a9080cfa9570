"""Representations of the training rows that do not hold those rows' own targets."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.mix import with_members
from sktabembed._fitting.opening import open_fit
from sktabembed._fitting.pack import fit_packs
from sktabembed._fitting.seeds import Seeds, draw_entropy
from sktabembed._model.pack import Pack

N_FOLDS = 5
# With fewer rows, a fold's network would be too poor to stand in for the model.
MIN_ROWS = 50
MAX_MAPPED_ROWS = 20_000


def cross_fit(
    config: FitConfig, arguments: dict[str, Any], representation: str, fitted: np.ndarray
) -> np.ndarray:
    """Replace each row of ``fitted``, the model's representation of ``X``, by one out of fold.

    One more network is trained for each fold. A linear map, which never sees the target, takes its
    representation to the model's own.
    """
    if len(fitted) < MIN_ROWS:
        return fitted
    config = config.aside(1, cv=N_FOLDS, n_members=N_FOLDS, n_neighbors=0, expects_shifts=False)
    arguments = {
        name: None if name.endswith("_val") else value for name, value in arguments.items()
    }
    seeds = Seeds(draw_entropy(config.random_state))
    config, rows = open_fit(config, seeds, arguments | {"in_memory": True}, lambda own, _: own)
    config = with_members(config, N_FOLDS)
    pack, result = fit_packs(config, rows, seeds)[0][0].predictor, fitted.copy()
    assert isinstance(pack, Pack)
    represent = partial(pack.represent, representation=representation)
    for member, split in enumerate(rows.splits if rows.has_holdout else ()):
        sides = split.train[:MAX_MAPPED_ROWS], split.held  # Training left these rows shuffled.
        known, new = (
            np.split(pack.run(represent, rows.seen_by(split, own).as_float32()), N_FOLDS, axis=1)[
                member
            ]
            for own in sides
        )
        ridge = Ridge(alpha=1e-3 * len(known) * float(known.var(axis=0).mean()) + 1e-6)
        ridge.fit(known.astype(np.float64), fitted[rows.origins[sides[0]]])
        result[rows.origins[split.held]] = ridge.predict(new).reshape(len(new), -1)
    return result
