"""Fit candidates on splits of a table's training rows, and keep what they predict."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.tables import load_split
from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._columns.table import read_table
from sktabembed._ensemble.candidates import Job, with_features
from sktabembed._fitting.finishing.scores import truth_of
from sktabembed._fitting.opening import open_fit
from sktabembed._fitting.pack import fit_packs
from sktabembed._fitting.recipes import Recipe
from sktabembed._fitting.seeds import Seeds
from sktabembed._members import first_members

MAX_ROWS = 25_000
# Up to this many rows: this many of the five splits, and this many members for each candidate.
EFFORT = ((2500, 4, 4), (8000, 2, 2), (np.inf, 1, 2))


@dataclass(frozen=True)
class Trial:
    """One candidate on one split. Predictions and truths are coded."""

    seconds: float
    predicted: np.ndarray
    truth: np.ndarray
    out_of_fold: np.ndarray
    """For the rows that the candidate held out for itself, which choose the weights of a mix."""
    own_truth: np.ndarray
    link: str
    shape: tuple[int, int]


def trials(folder: Path, table: str, candidates: list[Any], cache: Path) -> dict[str, list[Trial]]:
    """Return each candidate's trials, fitting those that the ``cache`` lacks."""
    split = load_split(folder, table)
    rows = np.random.default_rng(0).permutation(len(split.X_train))[:MAX_ROWS]
    X, y = split.X_train.iloc[np.sort(rows)], split.y_train.iloc[np.sort(rows)]
    _, n_splits, n_members = next(effort for effort in EFFORT if len(X) <= effort[0])
    folds = (KFold if split.regression else StratifiedKFold)(5, shuffle=True, random_state=0)
    kind = TanhEmbedMLPRegressor if split.regression else TanhEmbedMLPClassifier
    found: dict[str, list[Trial]] = {candidate.name: [] for candidate in candidates}
    for number, (train, test) in enumerate(list(folds.split(X, y))[:n_splits]):
        paths = {name: cache / f"{table}-{number}-{name}.pickle" for name in found}
        if missing := [one for one in candidates if not paths[one.name].exists()]:
            sides = X.iloc[train], y.iloc[train], X.iloc[test], y.iloc[test]
            for candidate, trial in zip(
                missing, _fit(kind, missing, n_members, *sides), strict=True
            ):
                pd.to_pickle(vars(trial), paths[candidate.name])
        for name, path in paths.items():
            found[name].append(Trial(**pd.read_pickle(path)))
    return found


def _fit(kind: Any, candidates: list[Any], m: int, X: Any, y: Any, X_test: Any, y_test: Any) -> Any:
    config = replace(kind()._config(), expects_shifts=False)
    config = replace(config, packs=[replace(config.architecture, members=first_members(m))])
    arguments = dict.fromkeys(["sample_weight", "X_val", "y_val", "sample_weight_val", "groups"])
    config, rows = open_fit(config, Seeds(0), arguments | {"X": X, "y": y}, lambda own, _: own)
    transform, table = rows.target_transform, read_table(X_test)
    truth = truth_of(transform, transform.encode(y_test.to_numpy()))
    held = np.unique(np.concatenate([split.held for split in rows.splits]))
    for candidate in candidates:
        started, seed = time.process_time(), sum(candidate.name.encode())
        own = replace(rows, splits=[replace(s, train=s.train.copy()) for s in rows.splits])
        if isinstance(candidate, Recipe):
            pack = candidate.pack(config.architecture, config.automatic or (), m)
            (fitted,), _ = fit_packs(replace(config, packs=[pack]), own, Seeds(seed))
        else:
            own = with_features(config, own, candidate.features, seed)
            fitted = candidate.fit(Job(config, own, seed))
        seconds, own_truth = time.process_time() - started, truth_of(transform, rows.target[held])
        predicted, shape = fitted.predictor.predict(own.encoder.transform(table)), X.shape
        yield Trial(
            seconds, predicted, truth, fitted.out_of_fold[held], own_truth, transform.link, shape
        )
