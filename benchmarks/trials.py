"""Fit candidates on splits of a table's training rows, and keep what they predict."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.tables import load_split
from sktabembed._columns.table import read_table
from sktabembed._fitting.fit import read, start
from sktabembed._fitting.plan.plan import make_plan
from sktabembed._fitting.plan.portfolio import Recipe
from sktabembed._fitting.plan.scaling import scaled
from sktabembed._fitting.plan.spec import Spec
from sktabembed._fitting.preparation import prepare, with_features
from sktabembed._fitting.scores import truth_of
from sktabembed._targets.task import default_task

MAX_ROWS = 25_000
# A candidate's cost is its time to fit, and then to predict this many rows.
PREDICTED_ROWS = 20_000
# Up to this many rows: this many of the five splits, and this many members for each candidate.
EFFORT = ((1500, 4, 4), (5000, 2, 4), (np.inf, 2, 2))


@dataclass(frozen=True)
class Trial:
    """One candidate on one split. Predictions and truths are standardised."""

    seconds: float
    predicted: np.ndarray
    truth: np.ndarray
    out_of_fold: np.ndarray
    """For the rows that the candidate held out for itself, which choose the weights of a mix."""
    held_truth: np.ndarray
    link: str
    shape: tuple[int, int]


def trials(folder: Path, table: str, candidates: list[Any], cache: Path) -> dict[str, list[Trial]]:
    """Return each candidate's trials, fitting those that the ``cache`` lacks."""
    split = load_split(folder, table)
    rows = np.random.default_rng(0).permutation(len(split.X_train))[:MAX_ROWS]
    X, y = split.X_train.iloc[np.sort(rows)], split.y_train.iloc[np.sort(rows)]
    _, n_splits, n_members = next(effort for effort in EFFORT if len(X) <= effort[0])
    folds = (KFold if split.regression else StratifiedKFold)(5, shuffle=True, random_state=0)
    task = default_task(has_classes=not split.regression)
    spec = Spec.checked(task, {"time_feature": None, "random_state": 0, "n_members": n_members})
    found: dict[str, list[Trial]] = {candidate.name: [] for candidate in candidates}
    for number, (train, test) in enumerate(list(folds.split(X, y))[:n_splits]):
        paths = {name: cache / f"{table}-{number}-{name}.pickle" for name in found}
        if missing := [one for one in candidates if not paths[one.name].exists()]:
            sides = X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test]
            for candidate, trial in zip(missing, _fit(spec, missing, *sides), strict=True):
                pd.to_pickle(vars(trial), paths[candidate.name])
        for name, path in paths.items():
            found[name].append(Trial(**pd.read_pickle(path)))
    return found


def _fit(spec: Spec, candidates: list[Any], X: Any, y: Any, X_test: Any, y_test: Any) -> Any:
    spec, raw = read(spec, start(spec), X=X, y=y)
    context, table = start(spec), read_table(X_test)
    rows = prepare(make_plan(spec, raw, context), raw, context)
    transform = rows.target_transform
    truth = truth_of(transform, transform.encode(y_test.to_numpy()))
    held = np.unique(np.concatenate([split.held for split in rows.splits]))
    for candidate in candidates:
        if isinstance(candidate, Recipe):
            sized = scaled(candidate, spec.portfolio.efforts["medium"], len(X))
            pack = sized.pack().with_members(len(rows.splits))
            (candidate,) = make_plan(replace(spec, candidates=[pack]), raw, start(spec)).candidates
        started = time.process_time()
        seeded = context.aside(sum(candidate.name.encode()), context.deadline)
        fitted = candidate.fit(with_features(rows, candidate.features, seeded), seeded)
        encoded, trained = fitted.predictor.encoder.transform(table), time.process_time()
        predicted = fitted.predictor.predict(encoded)
        seconds = trained - started + (time.process_time() - trained) * PREDICTED_ROWS / len(table)
        out_of_fold, held_truth = fitted.out_of_fold[held], truth_of(transform, rows.target[held])
        yield Trial(seconds, predicted, truth, out_of_fold, held_truth, transform.link, X.shape)
