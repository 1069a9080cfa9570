"""Coverage and width of 90% intervals on a folder's regression tables, beside MAPIE's.

MAPIE's are split conformal ones round a default CatBoost, with a fifth of the rows to calibrate.
"""

import argparse
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.peers import declare_categories
from benchmarks.records import Record, run_missing
from benchmarks.tables import Split, load_split, load_table, table_names
from sktabembed import TanhEmbedMLPRegressor

COVERAGE = 0.9


def our_bounds(split: Split) -> np.ndarray:
    model = TanhEmbedMLPRegressor(random_state=0).fit(split.X_train, split.y_train)
    return model.predict_interval(split.X_test, COVERAGE)


def mapie_bounds(split: Split) -> np.ndarray:
    from catboost import CatBoostRegressor
    from mapie.regression import SplitConformalRegressor

    X, X_test = declare_categories(split, impute=False)
    X_fit, X_held, y_fit, y_held = train_test_split(X, split.y_train, test_size=0.2, random_state=0)
    categories = tuple(X.select_dtypes("category"))
    options = {"thread_count": 1, "verbose": 0, "allow_writing_files": False}
    model = CatBoostRegressor(cat_features=categories, **options).fit(X_fit, y_fit)
    # MAPIE probes a model that has n_features_in_ with floats, which CatBoost's categories refuse.
    fitted = SimpleNamespace(fit=model.fit, predict=model.predict, fitted_=True)
    conformal = SplitConformalRegressor(fitted, confidence_level=COVERAGE, prefit=True)
    return np.asarray(conformal.conformalize(X_held, y_held).predict_interval(X_test)[1][..., 0])


MODELS = {"ours": our_bounds, "MAPIE": mapie_bounds}


def run(folder: Path, table: str, model: str) -> Record:
    split = load_split(folder, table)
    (low, high), y = MODELS[model](split).T, split.y_test.to_numpy()
    is_covered = (low <= y) & (y <= high)
    return {"rows": len(y), "coverage": is_covered.mean(), "width": np.mean(high - low)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.intervals", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("intervals.jsonl"))
    parser.add_argument("--tables", nargs="+", help="default: every regression table in DIR")
    arguments = parser.parse_args(argv)
    folder = arguments.data
    tables = arguments.tables or [t for t in table_names(folder) if load_table(folder, t)[2]]
    jobs = ({"table": table, "model": model} for table in tables for model in MODELS)
    frame = run_missing(jobs, partial(run, folder), arguments.out)
    grid: pd.DataFrame = frame.pivot(index=["table", "rows"], columns="model")
    ratios = grid["width", "ours"] / grid["width", "MAPIE"]
    grid["width", "ratio"] = ratios
    print(grid.to_string(float_format="{:.4g}".format))
    print(f"Our width over MAPIE's, geometric mean: {np.exp(np.log(ratios).mean()):.3f}")


if __name__ == "__main__":
    main()
