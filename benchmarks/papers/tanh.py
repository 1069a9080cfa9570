"""Reproduce the tables and Figure 3 of Liu, Elkan and Hirani (2025).

By default only Table 3 on California and Churn has the sizes of the paper. Elsewhere, layers are at
most 64 wide, embeddings 32, blocks two and runs 60 epochs, and the learning rate is at least 0.001.
Each result is appended to --out as it comes, and results already there are not run again.
"""

import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import mean_squared_error, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold

from benchmarks.papers.common import HERE, make_parser
from benchmarks.papers.referee import train_runs
from benchmarks.papers.tanh_models import tanh_model
from benchmarks.papers.tanh_report import draw_figure, report
from benchmarks.records import Record, run_missing
from benchmarks.tables import load_table

TABLES = ["california_housing", "house_16h", "adult", "churn_modelling", "gesture_phase"]
AFFORDABLE = ["california_housing", "churn_modelling"]


def load(folder: Path, table: str) -> tuple[pd.DataFrame, np.ndarray, bool]:
    """Prepare a table as the authors do: a regression target is its dense rank, in [-1, 1]."""
    X, y, regression = load_table(folder, table)
    if "Gender" in X:
        X = X.assign(Gender=1.0 * (X["Gender"] == "Male"), SalaryAgain=X["EstimatedSalary"])
    ranks = np.unique(y, return_inverse=True)[1]
    return X, 2 * ranks / ranks.max() - 1 if regression else ranks, regression


def metric(y: np.ndarray, prediction: np.ndarray) -> float:
    """MSE, or the AUC, which for more than two classes is the mean over pairs of them."""
    if prediction.ndim == 1:
        return float(mean_squared_error(y, prediction))
    scores = prediction[:, 1] if prediction.shape[1] == 2 else prediction
    return float(roc_auc_score(y, scores, multi_class="ovo"))


def run(folder: Path, table: str, backbone: str, model: str, full: bool) -> Record:
    """Score the five folds as the paper does, and again with epochs that other rows picked."""
    started = time.perf_counter()
    X, y, regression = load(folder, table)
    estimator = tanh_model(table, backbone, model, regression, reduced=not full)
    splitter = (KFold if regression else StratifiedKFold)(5, shuffle=True, random_state=221)
    splits = list(splitter.split(X, y))
    half = pd.Series(np.random.default_rng(0).random(len(y)) < 0.5)
    parts = {"fold": half | True, "one half": half, "other half": ~half}
    runs = train_runs(estimator, X, y, splits, parts)
    scores, flattery = [], []
    for fold, (_, held) in zip(runs, splits, strict=True):
        own = fold.best["fold"].prediction
        scores.append(metric(y[held], own))
        for scored, picker in (("one half", "other half"), ("other half", "one half")):
            rows, fair = parts[scored].to_numpy()[held], fold.best[picker].prediction
            flattery.append(metric(y[held][rows], own[rows]) - metric(y[held][rows], fair[rows]))
    return {
        "regression": regression,
        "scores": scores,
        "fair_score": np.mean(scores) - np.mean(flattery),
        "best_epoch": np.mean([fold.best["fold"].epoch for fold in runs]),
        "epochs_run": np.mean([fold.n_epochs for fold in runs]),
        "seconds": time.perf_counter() - started,
    }


def main(argv: list[str] | None = None) -> None:
    parser = make_parser("tanh", __doc__)
    parser.add_argument("--full", action="store_true", help="the paper's widths and 300 epochs")
    parser.add_argument("--tables", nargs="+", default=TABLES, help="those of Table 3")
    parser.add_argument("--everything", action="store_true", help="Tables 4 to 7 whole, on each")
    parser.add_argument("--models", nargs="+", help="only these, such as mlp/30-LT-a")
    parser.add_argument("--figure", type=Path, metavar="PNG", help="only draw Figure 3")
    arguments = parser.parse_args(argv)
    if arguments.figure:
        X, y, _ = load(arguments.data, TABLES[0])
        return draw_figure(TABLES[0], X, y, arguments.figure)
    published = pd.read_csv(HERE / "tanh_published.csv")
    rows = published[published["table"].isin(arguments.tables)]
    if arguments.models:
        rows = rows[(rows["backbone"] + "/" + rows["model"]).isin(arguments.models)]
    elif not arguments.everything:
        plain = rows["model"].str.contains("-LR-|-LT-") & ~rows["extra"]
        rows = rows[(rows["paper_table"] == 3) | ((rows["table"] == TABLES[0]) & plain)]
    full = arguments.full | ((rows["paper_table"] == 3) & rows["table"].isin(AFFORDABLE))
    jobs = rows[["table", "backbone", "model"]].assign(full=full).to_dict("records")
    records = run_missing(jobs, partial(run, arguments.data), arguments.out, arguments.jobs)
    return print(report(records.merge(published)))


if __name__ == "__main__":
    main()
