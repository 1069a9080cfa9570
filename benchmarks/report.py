"""Turn benchmark records into tables of ratios."""

from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.peers import PEERS

TIMES = ("fit_s", "predict_s", "one_row_s")


def by_table(records: pd.DataFrame, measure: str) -> pd.DataFrame:
    """One row a table and one column a model, averaged over the split seeds."""
    return records.pivot_table(index="table", columns="model", values=measure)


def summarise(records: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Geometric means of per-table ratios, over the tables that both sides of a ratio have.

    Errors are divided by the best peer's on each table (the best model's, if no peer ran), and
    times by those of ``reference``.
    """
    errors = by_table(records, "error")
    against_best = _against_best(errors)
    summary = {
        "tables": errors.count(),
        "error / best peer": _geometric_mean(against_best),
        "worst table": against_best.max(),
        f"error / {reference}": _geometric_mean(errors.div(errors[reference], axis=0)),
        f"wins against {reference}": errors.lt(errors[reference], axis=0).sum(),
    }
    for measure in TIMES:
        times = by_table(records, measure)
        summary[f"{measure} / {reference}"] = _geometric_mean(times.div(times[reference], axis=0))
    return pd.DataFrame(summary)


def plot(records: pd.DataFrame, path: Path) -> None:
    """Draw a small dot for each table and model, and a large one at each model's geometric mean."""
    import matplotlib.pyplot as plt

    errors, times = _against_best(by_table(records, "error")), by_table(records, "fit_s")
    figure, ax = plt.subplots(figsize=(7, 3.8), layout="constrained")
    for number, model in enumerate(errors):
        color, (x, y) = f"C{number}", [_geometric_mean(part)[model] for part in (times, errors)]
        ax.scatter(times[model], errors[model], s=12, color=color, alpha=0.4, linewidth=0)
        ax.scatter(x, y, s=110, color=color, edgecolor="white", label=model, zorder=3)
    ax.axhline(1, color="grey", linewidth=0.6, zorder=0)
    ax.set(xscale="log", yscale="log", xlabel="CPU seconds to fit, on one thread")
    ax.set_ylabel("Error / best peer's (lower is better)")
    ax.set_yticks(ticks := [0.8, 0.9, 1, 1.2, 1.5, 2], map(str, ticks))
    ax.set_yticks([], minor=True)
    ax.xaxis.set_major_formatter("{x:g}")
    figure.legend(loc="outside upper center", ncols=5, frameon=False, columnspacing=0.8)
    figure.savefig(path, dpi=110)


def _against_best(errors: pd.DataFrame) -> pd.DataFrame:
    peers = [name for name in errors if name in PEERS] or list(errors)
    return errors.div(errors[peers].min(axis=1), axis=0)


def _geometric_mean(ratios: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(ratios).mean())
