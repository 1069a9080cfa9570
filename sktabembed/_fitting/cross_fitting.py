"""What ``fit_transform`` returns: features of the training rows that omit those rows' targets."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from sktabembed._features.encoder import TableEncoder
from sktabembed._fitting.core import fit_core
from sktabembed._fitting.fit import read, start
from sktabembed._fitting.forests import level_values
from sktabembed._fitting.plan.plan import make_plan
from sktabembed._fitting.plan.spec import Spec
from sktabembed._fitting.preparation import prepare
from sktabembed._model.trees import tree_inputs

N_NETWORKS = 5
# With fewer rows, a fold's network would be too poor to stand in for the model.
MIN_ROWS = 50
MAX_MAPPED_ROWS = 20_000
# The rank correlation from which two halves of the rows agree on the order of a column's levels.
MIN_AGREEMENT = 0.6
# Levels with one mean may differ in what the numbers do. This many numbers are looked at.
N_SLOPES = 32


def cross_fit(
    spec: Spec, arguments: dict[str, Any], representation: str, fitted: np.ndarray
) -> np.ndarray:
    """Replace each row of ``fitted``, the model's representation of ``X``, by one out of fold.

    One more network is trained for each fold. A linear map, which never sees the target, takes its
    representation to the model's.
    """
    if len(fitted) < MIN_ROWS:
        return fitted
    features = replace(spec.features, expects_shifts=False)
    spec = spec.aside(cv=N_NETWORKS, n_members=N_NETWORKS, n_neighbors=0)
    spec = replace(spec, features=features, automatic=None, verbose=0, callbacks=None)
    context = start(spec)
    arguments = {name: value for name, value in arguments.items() if not name.endswith("_val")}
    spec, raw = read(spec, context, **arguments, in_memory=True)
    plan = make_plan(spec, raw, context)
    rows = prepare(plan, raw, context)
    (pack,), result = fit_core(plan, rows, context).model.packs, fitted.copy()
    represent = partial(pack.represent, representation=representation)
    for member, split in enumerate(rows.splits if rows.has_holdout else ()):
        sides = split.train[:MAX_MAPPED_ROWS], split.held  # Training left these rows shuffled.
        outputs = (pack.run(represent, rows.seen_by(split, side).as_float32()) for side in sides)
        known, new = (np.split(side, N_NETWORKS, axis=1)[member] for side in outputs)
        ridge = Ridge(alpha=1e-3 * len(known) * float(known.var(axis=0).mean()) + 1e-6)
        ridge.fit(known.astype(np.float64), fitted[rows.origins[sides[0]]])
        result[rows.origins[split.held]] = ridge.predict(new).reshape(len(new), -1)
    return result


def fit_encoding(
    spec: Spec, X: Any, y: Any, groups: Any
) -> tuple[TableEncoder, list[np.ndarray], np.ndarray]:
    """Return a ``FrameEncoder``'s encoder, its number for each level, and the numbers for ``X``."""
    context = start(spec)
    spec, raw = read(spec, context, X=X, y=y, groups=groups, in_memory=True)
    rows = prepare(make_plan(spec, raw, context), raw, context)
    # A level gets the rank of its effect, if both halves of the rows agree. Otherwise that order is
    # mostly noise and would leak the targets, so the levels keep their codes.
    index = np.arange(rows.n_trained)
    halves = (level_values(rows, index[rows.folds % 2 == half], N_SLOPES) for half in (0, 1))
    numbers = [
        ranks if abs(np.corrcoef(first, second)[0, 1]) >= MIN_AGREEMENT else np.sort(ranks)
        for ranks, first, second in zip(level_values(rows, index, N_SLOPES), *halves, strict=True)
    ]
    return rows.encoder, numbers, tree_inputs(rows.encoded, numbers)
