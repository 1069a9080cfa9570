"""Compare the efforts on large tables: error beside the best peer's, and time beside a baseline's.

The peers take hours on a CPU, so their errors are read from DIR/results.jsonl, whose lines have a
"table", a "model" and an "rmse" or a "log_loss". Each fit runs on one thread in a new process, so
its time includes compiling, and it can come from another checkout.
"""

import argparse
import json
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.records import Record, run_missing
from benchmarks.tables import table_names

ROOT = Path(__file__).parents[1]
PEERS = ("lightgbm", "catboost", "realmlp", "tabm")
MODELS = ["TanhEmbedMLP(effort='medium')", "TanhEmbedMLP(effort='low')"]

ONE_FIT = """
import json, pathlib, resource, sys, warnings
checkout, folder, table, model, members = sys.argv[1:]
sys.path.insert(0, checkout)
import sktabembed
del sys.path[0]
from benchmarks.protocol import measure
from benchmarks.tables import load_split
warnings.simplefilter("ignore")
if int(members):
    from benchmarks.large import limit_members
    limit_members(int(members))
record = measure(model, load_split(pathlib.Path(folder), table))
print(json.dumps(record | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))
"""


def limit_members(count: int) -> None:
    """Give each pack this many members, so that a CPU can afford a high effort."""
    from sktabembed._fitting.plan.portfolio import PORTFOLIO

    for effort in PORTFOLIO.efforts.values():
        vars(effort)["mixes"] = [(n_rows, count, recipes) for n_rows, _, recipes in effort.mixes]


def run(folder: Path, table: str, model: str, checkout: str | None, members: int) -> Record:
    arguments = checkout or ROOT, folder, table, model, members
    command = [sys.executable, "-c", ONE_FIT, *map(str, arguments)]
    return dict(json.loads(subprocess.check_output(command, cwd=ROOT).splitlines()[-1]))


def best_peers(folder: Path) -> pd.Series:
    """Return the lowest error of a peer on each table."""
    results = pd.read_json(folder / "results.jsonl", lines=True)
    results = results[results["model"].isin(PEERS)].set_index("table")
    return results.filter(["rmse", "log_loss"]).min(axis=1).groupby("table").min()


def with_summary(by_table: pd.DataFrame) -> pd.DataFrame:
    summary = {"Geometric mean": np.exp(np.log(by_table).mean()), "Worst": by_table.max()}
    return pd.concat([by_table, pd.DataFrame(summary).T])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.large", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("large.jsonl"))
    parser.add_argument("--tables", nargs="+", help="default: every table in DIR")
    parser.add_argument("--models", nargs="*", default=MODELS)
    parser.add_argument("--baseline", type=Path, help="a checkout whose default model is run too")
    parser.add_argument("--members", type=int, default=0, help="of each pack; default: as planned")
    arguments = parser.parse_args(argv)
    folder = arguments.data.resolve()
    models: list[tuple[str, str | None]] = [(model, None) for model in arguments.models]
    if arguments.baseline:
        models.insert(0, ("TanhEmbedMLP", str(arguments.baseline.resolve())))
    peers = best_peers(folder)
    jobs = (
        {"table": table, "model": model, "checkout": checkout}
        | {"members": 0 if checkout else arguments.members}
        for table in arguments.tables or table_names(folder)
        for model, checkout in models
    )
    frame = run_missing(jobs, partial(run, folder), arguments.out)
    frame["model"] = frame["model"].where(frame["checkout"].isna(), "baseline")
    errors, seconds, memory = (
        frame.pivot_table(name, "table", "model", sort=False)
        for name in ("error", "fit_s", "peak_mb")
    )
    for title, figures in {
        "Error / the best peer's": errors.div(peers.reindex(errors.index), axis=0),
        "CPU seconds to fit": seconds,
        "Fit time / the first model's": seconds.div(seconds.iloc[:, 0], axis=0),
        "Peak megabytes": memory,
    }.items():
        print(f"\n{title}\n{with_summary(figures).to_string(float_format='{:.3f}'.format)}")


if __name__ == "__main__":
    main()
