"""Reproduce Tables 3 to 7 of Ma and Yao (2025).

By default every model has the same small sizes and runs with five seeds, for at most 20 epochs,
on Elevators and House. Table 6, and the two kinds of token bin, also run on tables with categories.
Each result is appended to --out as it comes, and results already there are not run again.
"""

import re
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, roc_auc_score, root_mean_squared_error

from benchmarks.papers.common import HERE, make_parser
from benchmarks.papers.modules_models import Task, load_task, modules_model
from benchmarks.papers.modules_report import report
from benchmarks.papers.referee import train_runs
from benchmarks.records import Record, run_missing
from sktabembed.model_selection import search_space, suggest_parameters

REDUCED = {"trials": 0, "seeds": 5, "max_epochs": 20}
FULL = {"trials": 320, "seeds": 10, "max_epochs": 1000}
# Which of the models run on a table by default, as a regular expression.
TYPES, BINS = "-V-LR$|additive|gating", "-[QT]T-L0$"
USUAL = {
    "elevators": "",
    "house_16h": "",
    "california_housing_geron": BINS,
    "adult": f"{TYPES}|{BINS}",
    "diamonds": TYPES,
}


def tune(model: Any, task: Task, trials: int, narrowed: Record) -> tuple[Record, list[float]]:
    """Search the paper's space, and return the best setting and each trial's validation loss.

    ``narrowed`` has distributions that replace the paper's.
    """
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    space, tried = search_space(model, "embedding_paper"), []
    space = {name: narrowed.get(name, values) for name, values in space.items()}

    def objective(trial: optuna.Trial) -> float:
        tried.append(suggest_parameters(trial, space))
        history = task.fit(clone(model).set_params(**tried[-1])).history_
        return float(min(epoch["valid_loss"] for epoch in history))

    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
    study.optimize(objective, n_trials=trials, catch=ValueError)  # A trial may diverge.
    losses = [np.inf if trial.value is None else trial.value for trial in study.trials]
    return tried[study.best_trial.number], losses


def run(folder: Path, table: str, model: str, trials: int, seeds: int, max_epochs: int) -> Record:
    started, task = time.perf_counter(), load_task(folder, table)
    estimator = modules_model(model, task.regression).set_params(max_epochs=max_epochs)
    tuned = tune(estimator, task, trials, {})[0] if trials else {}
    split = task.train, np.r_[task.validation, task.test]
    parts = {"validation": task.X.index.to_series().isin(task.validation)}
    runs = train_runs(estimator.set_params(**tuned), task.X, task.y, [split] * seeds, parts)
    kept, y = [run.best["validation"] for run in runs], task.y[task.test]
    predictions = [best.prediction[len(task.validation) :] for best in kept]
    if task.regression:
        record = {"scores": [root_mean_squared_error(y, p) for p in predictions]}
    else:
        record = {
            "scores": [balanced_accuracy_score(y, p.argmax(1)) for p in predictions],
            "auc": np.mean([roc_auc_score(y, p[:, 1]) for p in predictions]),
        }
    return record | {
        "regression": task.regression,
        "best_epoch": np.mean([best.epoch for best in kept]),
        "n_parameters": estimator.n_parameters_ // seeds,
        "tuned": tuned,
        "seconds": time.perf_counter() - started,
    }


def main(argv: list[str] | None = None) -> None:
    parser = make_parser("modules", __doc__)
    parser.add_argument("--full", action="store_true", help=f"the paper's protocol: {FULL}")
    for name, value in REDUCED.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=int, help=f"default: {value}")
    parser.add_argument("--tables", nargs="+", help="run every model on these")
    parser.add_argument("--models", nargs="+", help="only these, such as MLP-QP-L0+PCR")
    arguments = parser.parse_args(argv)
    given = {name: value for name in REDUCED if (value := getattr(arguments, name)) is not None}
    protocol = (FULL if arguments.full else REDUCED) | given
    published = pd.read_csv(HERE / "modules_published.csv")
    jobs = [
        {"table": table, "model": model} | protocol
        for table in arguments.tables or USUAL
        for model in arguments.models or published["model"].unique()
        if arguments.tables or re.search(USUAL[table], model)
    ]
    records = run_missing(jobs, partial(run, arguments.data), arguments.out, arguments.jobs)
    print(report(records, published))


if __name__ == "__main__":
    main()
