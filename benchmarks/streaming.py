"""Fit a table from parquet files sorted by the target, and in memory, for the same epochs."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.dataset

from benchmarks.peers import predictor
from benchmarks.protocol import error
from benchmarks.tables import load_split
from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor

N_FILES = 20


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.streaming", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--table", default="covertype")
    parser.add_argument("--epochs", type=int, default=6)
    arguments = parser.parse_args(argv)
    split = load_split(arguments.data, arguments.table)
    kind = TanhEmbedMLPRegressor if split.regression else TanhEmbedMLPClassifier
    ordered = split.X_train.assign(target=split.y_train).sort_values("target")
    with tempfile.TemporaryDirectory() as folder:
        for number, rows in enumerate(np.array_split(np.arange(len(ordered)), N_FILES)):
            ordered.iloc[rows].to_parquet(Path(folder) / f"{number:02}.parquet")
        for name, data in {
            "streamed": (pyarrow.dataset.dataset(folder), "target"),
            "in memory": (split.X_train, split.y_train),
        }.items():
            started = time.process_time()
            model = kind(max_epochs=arguments.epochs, random_state=0).fit(*data)
            seconds, prediction = (
                time.process_time() - started,
                predictor(model, split)(split.X_test),
            )
            print(f"{name}: error {error(split, prediction):.4f} in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
