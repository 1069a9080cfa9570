"""Compare models on the parquet tables of a folder (the target is the column "target").

Each result is appended to --out as it comes, and results already there are not run again.
"""

import argparse
import importlib
import itertools
from functools import partial
from pathlib import Path

from benchmarks.peers import PEERS
from benchmarks.protocol import measure
from benchmarks.records import Record, run_missing
from benchmarks.report import by_table, plot, summarise
from benchmarks.tables import load_split, table_names

LIBRARIES = {"catboost_bag5": "catboost"} | dict.fromkeys(["realmlp", "tabm", "tabr"], "pytabkit")


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.compare", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("results.jsonl"))
    parser.add_argument(
        "--models",
        nargs="+",
        default=["TanhEmbedMLP", "lightgbm", "catboost", "catboost_bag5", "realmlp"],
        help=f"peers ({', '.join(PEERS)}) or our families, as in \"TabEmbed(embedding='ple')\"",
    )
    parser.add_argument("--tables", nargs="+", help="default: every table in DIR")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0], help="seeds of the split")
    parser.add_argument("--max-rows", type=int, help="fit on this many rows at most")
    parser.add_argument("--reference", help="the model that times are divided by; default: last")
    parser.add_argument("--jobs", type=int, default=1, help="fits to run at once")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="draw error against fit time")
    arguments = parser.parse_args(argv)
    available = table_names(arguments.data)
    arguments.tables = arguments.tables or available
    if missing := sorted(set(arguments.tables) - set(available)) or not available:
        parser.error(f"{arguments.data} lacks the tables {missing if available else '*.parquet'}")
    arguments.reference = arguments.reference or arguments.models[-1]
    if arguments.reference not in arguments.models:
        parser.error(f"--reference {arguments.reference} is not among --models")
    return arguments


def run(folder: Path, table: str, seed: int, model: str, max_rows: int | None) -> Record:
    # Now, so that no fit time includes an import.
    importlib.import_module(LIBRARIES.get(model, model) if model in PEERS else "sktabembed")
    return measure(model, load_split(folder, table, seed, max_rows))


def main(argv: list[str] | None = None) -> None:
    arguments = parse_arguments(argv)
    jobs = (
        {"table": table, "seed": seed, "model": model, "max_rows": arguments.max_rows}
        for table, seed, model in itertools.product(
            arguments.tables, arguments.seeds, arguments.models
        )
    )
    frame = run_missing(jobs, partial(run, arguments.data), arguments.out, arguments.jobs)
    print("\nRMSE or log loss")
    print(by_table(frame, "error").to_string(float_format="{:.4g}".format))
    print("\nGeometric means of ratios")
    print(summarise(frame, arguments.reference).to_string(float_format="{:.3f}".format))
    if arguments.plot:
        plot(frame, arguments.plot)


if __name__ == "__main__":
    main()
