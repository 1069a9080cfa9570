"""Measure an epoch's CPU time and the peak memory as a table grows, in memory and streamed.

Each case runs in a process of its own, on generated float32 rows. It needs Linux's /proc.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from skorch.callbacks import Callback

from benchmarks.records import Record, run_missing
from sktabembed import TanhEmbedMLPRegressor

CASES = [
    *(f"memory:{rows}x30" for rows in (100_000, 1_000_000, 10_000_000)),
    *(f"memory:100000x{columns}" for columns in (10, 100, 1000)),
    *(f"memory:1000000x{columns}" for columns in (10, 100)),
    *(f"{source}:1000000x30" for source in ("parquet", "dask", "memmap")),
    "parquet:10000000x30",
]
FILE_ROWS = 250_000


class EpochClock(Callback):
    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.started = time.process_time()

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        self.seconds = time.process_time() - self.started


def generate(n_rows: int, n_columns: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    for start in range(0, n_rows, FILE_ROWS):
        X = rng.random((min(FILE_ROWS, n_rows - start), n_columns), dtype=np.float32)
        yield X, np.sin(9 * X[:, 0] * X[:, 1]) + (X[:, 2] > 0.3) + rng.normal(0, 0.1, len(X))


def write(source: str, n_rows: int, n_columns: int, folder: Path) -> None:
    if source in ("memory", "memmap"):
        X, y = map(np.concatenate, zip(*generate(n_rows, n_columns), strict=True))
        np.save(folder / "X.npy", X)
        np.save(folder / "y.npy", y)
        return
    for number, (X, y) in enumerate(generate(n_rows, n_columns)):
        frame = pd.DataFrame(X).add_prefix("x").assign(target=y)
        frame.to_parquet(folder / f"{number}.parquet", use_dictionary=False)


def open_table(source: str, folder: Path) -> tuple[Any, Any]:
    if source == "parquet":
        import pyarrow.dataset

        return pyarrow.dataset.dataset(folder), "target"
    if source == "dask":
        import dask.dataframe

        return dask.dataframe.read_parquet(folder), "target"
    return np.load(folder / "X.npy", "r" if source == "memmap" else None), np.load(folder / "y.npy")


def megabytes(field: str) -> float:
    return (
        int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1.024e-3
    )


def measure(source: str, n_columns: int, folder: Path) -> Record:
    clock = EpochClock()
    model = TanhEmbedMLPRegressor(max_epochs=1, device="cpu", random_state=0, callbacks=[clock])
    model.fit(*next(generate(100, n_columns)))  # Torch loads much of its code on first use.
    X, y = open_table(source, folder)
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before, started = megabytes("VmRSS"), time.process_time()
    model.fit(X, y)
    return {
        "epoch_s": clock.seconds,
        "fit_s": time.process_time() - started,
        "peak_mb": megabytes("VmHWM"),
        "added_mb": megabytes("VmHWM") - before,
        "held_out_loss": model.history_[-1]["valid_loss"],
    }


def run(source: str, rows: int, columns: int) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        write(source, rows, columns, Path(folder))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(measure, (source, columns, Path(folder)))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="SOURCE:ROWSxCOLUMNS")
    parser.add_argument("--out", type=Path, default=Path("scaling.jsonl"))
    arguments = parser.parse_args(argv)
    cases = (re.fullmatch(r"(memory|parquet|dask|memmap):(\d+)x(\d+)", c) for c in arguments.cases)
    jobs = [{"source": m[1], "rows": int(m[2]), "columns": int(m[3])} for m in cases if m]
    if len(jobs) < len(arguments.cases):
        parser.error(f"a case is written like {CASES[-1]}")
    frame = run_missing(jobs, run, arguments.out)
    frame["µs a row"] = 1e6 * frame["epoch_s"] / frame["rows"]
    frame["added / table"] = frame["added_mb"] / (4e-6 * frame["rows"] * frame["columns"])
    print(frame.round(2).to_string(index=False))


if __name__ == "__main__":
    main()
