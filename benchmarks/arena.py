"""Fit on TabArena's tables, and print the win rate against its published methods.

DIR holds parquet tables with the columns "target" and "is_test"; published.csv, with the columns
table, method and error; and index.json, which marks the tables that are "untuned".
"""

import argparse
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.compare import run
from benchmarks.records import run_missing
from benchmarks.tables import table_names

REFERENCE = "CatBoost (default)"


def win_rates(errors: pd.Series, published: pd.DataFrame) -> pd.Series:
    """Return, for each table, the share of published methods with a higher error. A tie is half."""
    others = published.loc[errors.index]
    wins = others.gt(errors, axis=0).sum(axis=1) + others.eq(errors, axis=0).sum(axis=1) / 2
    return wins / others.count(axis=1)


def standing(records: pd.DataFrame, published: pd.DataFrame, untuned: list[str]) -> pd.Series:
    """Sum up one model. TabArena's error is 1 - AUC for two classes, else log loss or RMSE."""
    records = records.set_index("table")
    errors = (1 - records["auc"].astype(float)).fillna(records["error"])
    wins, ratios = win_rates(errors, published), errors / published.loc[errors.index, REFERENCE]
    optimism = records.reindex(columns=["oof_error"]).astype(float)["oof_error"] / records["error"]
    return pd.Series(
        {
            "tables": len(errors),
            "win rate": wins.mean(),
            "on untuned tables": wins[wins.index.isin(untuned)].mean(),
            "error / CatBoost's": np.exp(np.log(ratios).mean()),
            "wins against CatBoost": (ratios < 1).sum(),
            "out-of-fold / test error": np.exp(np.log(optimism).mean()),
            "CPU seconds": np.exp(np.log(records["fit_s"]).mean()),
        }
    )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arena", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("arena.jsonl"))
    parser.add_argument("--models", nargs="+", default=["TanhEmbedMLP"])
    parser.add_argument("--tables", nargs="+", help="default: every table in DIR")
    parser.add_argument("--jobs", type=int, default=1, help="fits to run at once")
    arguments = parser.parse_args(argv)
    folder = arguments.data
    published = pd.read_csv(folder / "published.csv").pivot(
        index="table", columns="method", values="error"
    )
    index = json.loads((folder / "index.json").read_text())
    untuned = [table for table, entry in index.items() if entry.get("untuned")]
    jobs = (
        {"table": table, "seed": 0, "model": model, "max_rows": None}
        for model in arguments.models
        for table in arguments.tables or table_names(folder)
    )
    frame = run_missing(jobs, partial(run, folder), arguments.out, arguments.jobs)
    rows = {model: standing(own, published, untuned) for model, own in frame.groupby("model")}
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
