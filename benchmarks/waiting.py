"""How long a user waits for the default model, in multiples of default CatBoost's time.

The figures are wall times on one thread, apart from the last two, so run it on an idle machine
that has two cores. Each table is sought in the DIR folders in turn.
"""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.datasets import make_friedman1
from threadpoolctl import threadpool_limits

from benchmarks.protocol import fit_model
from benchmarks.tables import Split, load_split, table_names

TABLES = ["credit-g", "churn", "houses", "walmart_sales", "computer_prices"]
N_FIRST_ROWS, N_BULK_ROWS = 1000, 20_000
# The two models take turns at predicting, so that a slow moment costs both.
N_TURNS, N_SINGLE_ROWS = 5, 50

FIRST_FIT = """
import sys
from benchmarks.waiting import fit_model, friedman, seconds
import {package}
print(seconds(lambda: fit_model(sys.argv[1], friedman(int(sys.argv[2]))))[0])
"""


def seconds(call: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def friedman(n_rows: int) -> Split:
    features, target = make_friedman1(n_rows, noise=1, random_state=0)
    X, y = pd.DataFrame(features).add_prefix("x"), pd.Series(target)
    return Split(True, X, X[:1], y, y[:1])


def first_fit(model: str) -> float:
    """Time a fit in a new process that has imported its package, so compiling counts."""
    code = FIRST_FIT.format(package="catboost" if model == "catboost" else "sktabembed")
    printed = subprocess.check_output(
        [sys.executable, "-c", code, model, str(N_FIRST_ROWS)],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        cwd=Path(__file__).parents[1],
    )
    return float(printed.split()[-1])


def fit_seconds(model: str, split: Split, n_threads: int) -> tuple[float, Any]:
    torch.set_num_threads(n_threads)
    try:
        with threadpool_limits(n_threads):
            return seconds(partial(fit_model, model, split))
    finally:
        torch.set_num_threads(1)


def measure(model: str, split: Split) -> pd.DataFrame:
    """Return the seconds that each of the two models takes."""
    fits, calls = {}, {}
    for name, text, options in (("ours", model, {}), ("catboost", "catboost", {"thread_count": 1})):
        fits[name], (predict, X) = fit_seconds(text, split, 1)
        calls[name] = partial(predict, **options), X.iloc[np.arange(N_BULK_ROWS) % len(X)]
    turns = []
    for _ in range(N_TURNS):
        for name, (predict, X) in calls.items():
            single = [seconds(partial(predict, X[i : i + 1]))[0] for i in range(N_SINGLE_ROWS)]
            turns.append((name, np.median(single), seconds(partial(predict, X))[0]))
    frame = pd.DataFrame(turns, columns=["model", "one row", "many rows"])
    return frame.groupby("model").median().assign(fit=fits).T


def beside_a_busy_core(model: str, split: Split) -> float:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            return fit_seconds(model, split, 2)[0]
        finally:
            busy.kill()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.waiting", description=__doc__)
    parser.add_argument("--data", type=Path, nargs="+", required=True, metavar="DIR")
    parser.add_argument("--tables", nargs="+", default=TABLES)
    parser.add_argument("--threaded", nargs="*", help="the tables to fit on two threads too (all)")
    parser.add_argument("--model", default="TanhEmbedMLP(device='cpu')")
    arguments = parser.parse_args(argv)
    folders = {name: folder for folder in arguments.data[::-1] for name in table_names(folder)}
    if missing := [table for table in arguments.tables if table not in folders]:
        parser.error(f"no folder has the tables {missing}")
    model, ratios, gains, delays = arguments.model, {}, [], []
    ours, theirs = first_fit(model), first_fit("catboost")
    print(f"First fit: {ours:.3g} s, and CatBoost's {theirs:.3g} s", flush=True)
    for text in (model, "catboost"):  # So that no later fit loads or compiles code.
        fit_seconds(text, friedman(N_FIRST_ROWS), 1)
    for table in arguments.tables:
        split = load_split(folders[table], table)
        with threadpool_limits(1):  # For the predictions too.
            times = measure(model, split)
        ratios[table] = times["ours"] / times["catboost"]
        shown = times.assign(ratio=ratios[table]).rename_axis(columns=f"{table}, seconds")
        print(shown.to_string(float_format="{:.3g}".format), flush=True)
        if arguments.threaded is None or table in arguments.threaded:
            alone = times["ours"]["fit"]
            gains.append(alone / fit_seconds(model, split, 2)[0])
            delays.append(beside_a_busy_core(model, split) / alone)
            print(f"two threads {gains[-1]:.2f}, beside a busy core {delays[-1]:.2f}", flush=True)
    frame = pd.DataFrame(ratios).T
    figures = {
        "The first fit in a process": [ours / theirs],
        "A fit, geometric mean": frame["fit"],
        "The worst fit": [frame["fit"].max()],
        "One row, from a frame": frame["one row"],
        f"{N_BULK_ROWS:,} rows": frame["many rows"],
        "Two threads' speed over one's": gains,
        "Time beside a busy core / one thread's": delays,
    }
    for name, values in figures.items():
        if len(values):
            print(f"{name:<40}{np.exp(np.mean(np.log(values))):6.2f}")


if __name__ == "__main__":
    main()
