"""What ``fit_transform`` returns: features of the training rows that omit those rows' targets."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from sktabembed._features.encoder import TableEncoder
from sktabembed._features.level_statistics import LevelSums
from sktabembed._features.steps import N_FOLDS
from sktabembed._fitting.core import fit_core
from sktabembed._fitting.fit import read, start
from sktabembed._fitting.plan.plan import make_plan
from sktabembed._fitting.plan.spec import Spec
from sktabembed._fitting.preparation import prepare
from sktabembed._fitting.rows import Prepared

N_NETWORKS = 5
# With fewer rows, a fold's network would be too poor to stand in for the model.
MIN_ROWS = 50
MAX_MAPPED_ROWS = 20_000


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
    pairs = list(zip(rows.encoded.codes.T, rows.encoder.frequencies, strict=True))
    ranks = [_level_ranks(rows, codes, len(shares)) for codes, shares in pairs]
    levels = [one[rows.folds, codes] for one, (codes, _) in zip(ranks, pairs, strict=True)]
    crossed = np.column_stack([rows.encoded.numbers, rows.encoded.flags, *levels])
    return rows.encoder, [one[-1] for one in ranks], crossed.astype(np.float32)


def _level_ranks(rows: Prepared, codes: np.ndarray, n_levels: int) -> np.ndarray:
    """Rank the levels by their effect on the target: without each fold, then with all the rows."""
    signal = rows.target_transform.signal(rows.target, rows.target)
    sums = LevelSums(signal.shape[1])
    sums.add(n_levels, codes, signal, rows.weights, rows.folds)
    effects = np.stack([sums.statistics(without=fold) for fold in (*range(N_FOLDS), None)])
    direction = np.linalg.svd(effects[-1], full_matrices=False)[2][0]
    line = effects @ (direction * np.sign(direction[np.abs(direction).argmax()]))
    return np.asarray(line.argsort(kind="stable").argsort(), dtype=np.float32)
