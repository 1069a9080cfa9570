"""Turn benchmark records into tables of ratios."""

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
    peers = [name for name in errors if name in PEERS] or list(errors)
    against_best = errors.div(errors[peers].min(axis=1), axis=0)
    summary = {
        "tables": errors.count(),
        "error / best peer": _geometric_mean(against_best),
        "worst table": against_best.max(),
        f"wins against {reference}": errors.lt(errors[reference], axis=0).sum(),
    }
    for measure in TIMES:
        times = by_table(records, measure)
        summary[f"{measure} / {reference}"] = _geometric_mean(times.div(times[reference], axis=0))
    return pd.DataFrame(summary)


def _geometric_mean(ratios: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(ratios).mean())
