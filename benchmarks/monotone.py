"""What monotone constraints cost, for the default regressor and for histogram boosting.

It runs on those of the tables below that DIR holds.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import root_mean_squared_error

from benchmarks.peers import declare_categories
from benchmarks.records import Record, run_missing
from benchmarks.tables import load_split, table_names
from sktabembed import TanhEmbedMLPRegressor

# What someone who knows the field would take to be true.
CONSTRAINTS = {
    "concrete": {"cement": 1, "age": 1},
    "california_housing": {"MedInc": 1},
    "king_county_house_sales": {"sqft_living": 1, "grade": 1, "view": 1, "condition": 1},
    "ames": {"GrLivArea": 1, "OverallQual": 1, "OverallCond": 1},
    "used_cars": {"km_driven": -1},
}
MAX_LEVELS = 255


def share_of_violations(model: Any, X: pd.DataFrame, signs: dict[str, int]) -> float:
    """Return the share of rows whose prediction goes the wrong way somewhere along a column."""
    is_wrong = np.zeros(len(X), dtype=bool)
    for name, sign in signs.items():
        grid = X[name].quantile(np.linspace(0, 1, 12)).unique()
        curves = np.array([model.predict(X.assign(**{name: value})) for value in grid])
        is_wrong |= (sign * np.diff(curves, axis=0) < 0).any(axis=0)
    return float(is_wrong.mean())


def run(folder: Path, table: str, model: str, constrained: bool, seed: int) -> Record:
    split, signs = load_split(folder, table, seed), CONSTRAINTS[table]
    X, X_test, estimator = split.X_train, split.X_test, TanhEmbedMLPRegressor(random_state=0)
    if model == "boosting":
        X, X_test = declare_categories(split, impute=False)
        for name in [
            name for name in X.select_dtypes("category") if X[name].nunique() > MAX_LEVELS
        ]:
            X[name], X_test[name] = X[name].cat.codes, X_test[name].cat.codes
        stopping = {"max_iter": 2000, "early_stopping": True, "n_iter_no_change": 50}
        estimator = HistGradientBoostingRegressor(learning_rate=0.05, random_state=0, **stopping)
    started = time.process_time()
    estimator.set_params(monotonic_cst=signs if constrained else None).fit(X, split.y_train)
    return {
        "CPU seconds": time.process_time() - started,
        "RMSE": root_mean_squared_error(split.y_test, estimator.predict(X_test)),
        "violations": share_of_violations(estimator, X_test[:300], signs),
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.monotone", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("monotone.jsonl"))
    parser.add_argument("--tables", nargs="+", choices=list(CONSTRAINTS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="seeds of the split")
    arguments = parser.parse_args(argv)
    jobs = (
        {"table": table, "model": model, "constrained": constrained, "seed": seed}
        for table in arguments.tables
        or [t for t in table_names(arguments.data) if t in CONSTRAINTS]
        for seed in arguments.seeds
        for model in ("ours", "boosting")
        for constrained in (False, True)
    )
    frame = run_missing(jobs, partial(run, arguments.data), arguments.out).drop(columns="seed")
    means = frame.groupby(["table", "model", "constrained"], sort=False).mean()
    print(means.to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
