"""Fit on the past or on some groups, and score the later rows or the other groups.

DIR holds parquet tables with the columns "target" and "is_test". Its index.json gives each one's
"time" or "group" column and, unless it is a panel, its "kind". Its results.jsonl has the peers'
"rmse" or "log_loss".
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import sktabembed
from benchmarks.protocol import error, parse_model
from benchmarks.records import Record, run_missing
from benchmarks.tables import load_split

COVERAGE = 0.9
PEERS = "skrub", "lightgbm_lags", "seasonal_naive"


def interval_score(y: np.ndarray, bounds: np.ndarray) -> float:
    """Return Winkler's score: the width, plus a penalty on the distance of each miss."""
    misses = np.abs(y - y.clip(*bounds.T))
    return float(np.mean(np.ptp(bounds, axis=1) + 2 / (1 - COVERAGE) * misses))


def run(folder: Path, table: str, model: str, declared: bool, seed: int) -> Record:
    entry, split = json.loads((folder / "index.json").read_text())[table], load_split(folder, table)
    family, parameters = parse_model(model)
    if declared and entry["time"]:
        parameters["time_feature"] = entry["time"]
    kind = getattr(sktabembed, family + ("Regressor" if split.regression else "Classifier"))
    started, estimator = time.process_time(), kind(random_state=seed, **parameters)
    estimator.fit(split.X_train, split.y_train, groups=entry.get("group") if declared else None)
    record: Record = {"seconds": time.process_time() - started}
    if not split.regression:
        return record | {"error": error(split, estimator.predict_proba(split.X_test))}
    y, bounds = split.y_test.to_numpy(float), estimator.predict_interval(split.X_test, COVERAGE)
    return record | {
        "error": error(split, estimator.predict(split.X_test)),
        "cover": float(np.mean(y == y.clip(*bounds.T))),
        "interval_score": interval_score(y, bounds),
    }


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.shift", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("shift.jsonl"))
    parser.add_argument("--model", default="TanhEmbedMLP")
    parser.add_argument("--kinds", nargs="+", default=["temporal", "grouped", "panel"])
    parser.add_argument("--declare", action="store_true", help="name the time or the groups")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    folder, common = arguments.data, {"declared": arguments.declare, "seed": arguments.seed}
    index = json.loads((folder / "index.json").read_text())
    tables = [name for name, one in index.items() if one.get("kind", "panel") in arguments.kinds]
    jobs = ({"table": table, "model": arguments.model} | common for table in tables)
    frame = run_missing(jobs, partial(run, folder), arguments.out).set_index("table")
    known = pd.read_json(folder / "results.jsonl", lines=True)
    peers = known[known["model"].str.startswith(PEERS)]
    errors = peers.reindex(columns=["rmse", "log_loss"]).max(axis=1)
    frame["error / best peer's"] = frame["error"] / errors.groupby(peers["table"]).min()
    frame = frame.drop(columns=["model", *common])
    means = np.exp(np.log(frame).mean()).drop("error")
    if "cover" in frame:
        means["cover"] = frame["cover"].mean()
    frame.loc["mean"] = means
    print(frame.to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main()
