"""Fit on TabArena's tables, and print the win rate against its published methods.

DIR holds parquet tables with the columns "target" and "is_test"; published.csv, with the columns
table, method, error and time_train_s; and index.json, which marks the tables that are "untuned".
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
# The published methods that the plot names, by how their names start.
NAMED = (
    "AutoGluon 1.5",
    "TabPFN-3",
    "RealMLP (default",
    "RealMLP (tuned +",
    "CatBoost (default",
    "CatBoost (tuned +",
    "LightGBM (default",
)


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


def published_standings(published: pd.DataFrame, times: pd.DataFrame) -> pd.DataFrame:
    """Return each published method's win rate against the others, and its seconds."""
    wins = {
        method: win_rates(errors.dropna(), published.drop(columns=method)).mean()
        for method, errors in published.items()
    }
    return pd.DataFrame({"win rate": wins, "seconds": np.exp(np.log(times).mean())})


def plot(ours: pd.DataFrame, others: pd.DataFrame, path: Path) -> None:
    """Draw win rate against time: a star for each of our models, and a dot for each other."""
    import matplotlib.pyplot as plt

    figure, ax = plt.subplots(figsize=(8, 4.4), layout="constrained")
    named = others[others.index.str.startswith(NAMED)]
    label = "Published by TabArena: times from other machines, some with a GPU"
    ax.scatter(others["seconds"], others["win rate"], s=14, color="0.75", label=label)
    ax.scatter(named["seconds"], named["win rate"], s=24, color="C0")
    label = "sktabembed: CPU seconds on one thread"
    ax.scatter(ours["CPU seconds"], ours["win rate"], s=150, marker="*", color="C3", label=label)
    for name, (wins, seconds) in named.iterrows():
        ax.annotate(name, (seconds, wins), (5, 0), textcoords="offset points", size=8, color="C0")
    for name, (wins, seconds) in ours[["win rate", "CPU seconds"]].iterrows():
        gap, side = (8, "left") if seconds == ours["CPU seconds"].max() else (-8, "right")
        text = ax.annotate(name, (seconds, wins), (gap, 0), textcoords="offset points", size=9)
        text.set(color="C3", ha=side, va="center")
    ax.set(xscale="log", xlabel="Seconds to fit a table (geometric mean)", ylabel="Win rate")
    ax.set_xlim(ours["CPU seconds"].min() / 400, 8 * others["seconds"].max())  # For the names.
    ax.xaxis.set_major_formatter("{x:,g}")
    figure.legend(loc="outside upper center", ncols=2, frameon=False, fontsize=8)
    figure.savefig(path, dpi=110)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.arena", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("arena.jsonl"))
    parser.add_argument("--models", nargs="+", default=["TanhEmbedMLP"])
    parser.add_argument("--tables", nargs="+", help="default: every table in DIR")
    parser.add_argument("--jobs", type=int, default=1, help="fits to run at once")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw win rate against time")
    arguments = parser.parse_args(argv)
    folder = arguments.data
    results = pd.read_csv(folder / "published.csv").pivot(index="table", columns="method")
    published = results["error"]
    index = json.loads((folder / "index.json").read_text())
    untuned = [table for table, entry in index.items() if entry.get("untuned")]
    jobs = (
        {"table": table, "seed": 0, "model": model, "max_rows": None}
        for model in arguments.models
        for table in arguments.tables or table_names(folder)
    )
    frame = run_missing(jobs, partial(run, folder), arguments.out, arguments.jobs)
    rows = {model: standing(own, published, untuned) for model, own in frame.groupby("model")}
    ours = pd.DataFrame(rows).T
    print(ours.to_string(float_format="{:.3g}".format))
    if arguments.plot:
        same = results.loc[frame["table"].unique()]
        plot(ours, published_standings(same["error"], same["time_train_s"]), arguments.plot)


if __name__ == "__main__":
    main()
