"""Train several runs of one model as the members of one fit, and judge each run on its own."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import is_classifier


@dataclass
class Best:
    loss: float = np.inf
    epoch: int = 0
    prediction: np.ndarray = field(default_factory=lambda: np.empty(0))
    """For all of the run's held-out rows."""


@dataclass
class Run:
    best: dict[str, Best]
    """The epoch that each part of the held-out rows would pick."""
    n_epochs: int = 0


class Referee:
    """A scorer that applies a paper's patience to each member, and notes its best predictions.

    Parameters
    ----------
    n_members, patience : int
    parts : dict of boolean Series over the table
        The loss on the first part stops a run.
    """

    def __init__(self, n_members: int, patience: int, parts: dict[str, pd.Series]) -> None:
        self.patience, self.parts = patience, parts
        self.runs = [Run({name: Best() for name in parts}) for _ in range(n_members)]
        self.n_calls, self.before = 0, self.runs

    def __call__(self, estimator: Any, X: pd.DataFrame, y: np.ndarray) -> float:
        self.before = [
            Run({k: replace(b) for k, b in r.best.items()}, r.n_epochs) for r in self.runs
        ]
        run = self.runs[self.n_calls % len(self.runs)]
        self.n_calls += 1
        deciding = next(iter(run.best.values()))
        if run.n_epochs - deciding.epoch >= self.patience:
            return -np.inf
        run.n_epochs += 1
        if is_classifier(estimator):
            prediction = estimator.predict_proba(X)
            losses = -np.log(prediction[np.arange(len(y)), y].clip(min=1e-30))
        else:
            prediction = estimator.predict(X)
            losses = (prediction - y) ** 2
        for name, best in run.best.items():
            loss = losses[self.parts[name].to_numpy()[X.index]].mean()
            if loss < best.loss:
                best.loss, best.epoch, best.prediction = loss, run.n_epochs, prediction
        return -deciding.loss if deciding.epoch == run.n_epochs else -np.inf


def train_runs(
    model: Any, X: pd.DataFrame, y: np.ndarray, splits: list[Any], parts: dict[str, pd.Series]
) -> list[Run]:
    """Train one run for each split. ``X`` has a range index, and classes are 0, 1, ..."""
    referee = Referee(len(splits), model.patience, parts)
    model.set_params(cv=splits, n_members=len(splits), scoring=referee).fit(X, y)
    return referee.before  # The last call was for oof_score_, and is no epoch.
