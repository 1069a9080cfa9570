"""Measure the CPU time and the peak memory of fit and predict, as a table grows.

Each case runs in a process of its own, on generated rows. It needs Linux's /proc. The sources
memory, parquet, dask and memmap hold float32 numbers. A mixed frame repeats ten kinds of column,
six of them strings. For texts, the second figure is the number of characters of the one column.
Where a case has ten times another's rows or columns, the ratios of their figures are shown too.
"""

import argparse
import ctypes
import gc
import importlib
import multiprocessing
import re
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from skorch.callbacks import Callback

from benchmarks.records import Record, run_missing
from sktabembed import TanhEmbedMLPRegressor
from sktabembed._training.trainer import COMPILED

CASES = [
    *(f"memory:{size}" for size in ("100000x10", "1000000x10", "100000x100")),
    *(f"memory:{size}" for size in ("10000x200", "10000x2000")),
    "parquet:1000000x10",
    *(f"mixed:{size}" for size in ("100000x10", "1000000x10")),
    *(f"texts:{size}" for size in ("2000x500", "2000x50000")),
]
SOURCES = ("memory", "parquet", "dask", "memmap", "mixed", "texts")
FILE_ROWS = 250_000
GROWING = ["fit_s", "added_mb", "predict_s", "predict_added_mb"]


class EpochClock(Callback):
    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        self.first_started = time.process_time()

    def on_epoch_begin(self, net: Any, **kwargs: Any) -> None:
        self.started = time.process_time()

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        self.seconds = time.process_time() - self.started


def generate(n_rows: int, n_columns: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    rng = np.random.default_rng(0)
    for start in range(0, n_rows, FILE_ROWS):
        X = rng.random((min(FILE_ROWS, n_rows - start), n_columns), dtype=np.float32)
        yield X, np.sin(9 * X[:, 0] * X[:, 1]) + (X[:, 2] > 0.3) + rng.normal(0, 0.1, len(X))


def sentences(rng: np.random.Generator, n_rows: int, n_characters: int) -> list[str]:
    """Join made-up words of five letters, the common ones drawn more often."""
    words = rng.integers(ord("a"), ord("z") + 1, (5000, 6), dtype=np.uint8)
    words[:, -1] = ord(" ")
    draws = (5000 ** rng.random(n_characters // 6) for _ in range(n_rows))
    return [words[ranks.astype(int) - 1].tobytes().decode() for ranks in draws]


def mixed_columns(rng: np.random.Generator, n: int) -> dict[str, Any]:
    days = pd.date_range("2015", "2025").strftime("%d.%m.%Y")
    decks = rng.choice(list("ABCDEF"), n)
    return {
        "debt": rng.lognormal(size=n),
        "assets": rng.lognormal(size=n),
        "branch": rng.integers(1000, size=n),
        "age": np.where(rng.random(n) < 0.1, np.nan, rng.integers(18, 90, n)),
        "job": rng.choice(sentences(rng, 300, 18), n),
        "sent": rng.choice(days, n),
        "power": [f"{value:.1f} bhp" for value in rng.uniform(40, 400, n)],
        "seat": [f"{deck}/{i}" for i, deck in enumerate(decks)],
        "booking": [f"ID{i:08}" for i in range(n)],
        "review": sentences(rng, n, 100),
    }


def frame_with_text(source: str, n_rows: int, size: int) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(0)
    if source == "texts":
        X = pd.DataFrame({"review": sentences(rng, n_rows, size)})
        signal = 0
    else:
        parts = [pd.DataFrame(mixed_columns(rng, n_rows)) for _ in range(0, size, 10)]
        X = pd.concat([p.add_suffix(str(i or "")) for i, p in enumerate(parts)], axis=1)
        signal = (X["debt"] > X["assets"]) + rng.normal(size=1000)[X["branch"]]
    word = X["review"][0][:5]
    y = signal + X["review"].str[:100].str.contains(word) + rng.normal(0, 0.3, n_rows)
    return X.iloc[:, :size], y.to_numpy()


def write(source: str, n_rows: int, n_columns: int, folder: Path) -> None:
    if source in ("mixed", "texts"):
        pd.to_pickle(frame_with_text(source, n_rows, n_columns), folder / "table.pickle")
        return
    if source in ("memory", "memmap"):
        X, y = map(np.concatenate, zip(*generate(n_rows, n_columns), strict=True))
        np.save(folder / "X.npy", X)
        np.save(folder / "y.npy", y)
        return
    for number, (X, y) in enumerate(generate(n_rows, n_columns)):
        frame = pd.DataFrame(X).add_prefix("x").assign(target=y)
        frame.to_parquet(folder / f"{number}.parquet", use_dictionary=False)


def open_table(source: str, folder: Path) -> tuple[Any, Any]:
    if source in ("mixed", "texts"):
        return pd.read_pickle(folder / "table.pickle")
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


def start_measuring() -> tuple[float, float]:
    """Give back the freed memory and reset the peak. Return the memory in use, and the time."""
    gc.collect()
    getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
    Path("/proc/self/clear_refs").write_text("5")
    return megabytes("VmRSS"), time.process_time()


def measure(source: str, folder: Path, epochs: int) -> Record:
    clock = EpochClock()
    model = TanhEmbedMLPRegressor(max_epochs=1, device="cpu", random_state=0, callbacks=[clock])
    model.fit(*next(generate(100, 10)))  # Torch loads much of its code on first use.
    importlib.import_module(COMPILED)
    model.set_params(max_epochs=epochs, patience=None)
    X, y = open_table(source, folder)
    before, started = start_measuring()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*only that many are read")
        model.fit(X, y)
    record: Record = {
        "table_mb": X.memory_usage(deep=True).sum() / 1e6 if isinstance(X, pd.DataFrame) else None,
        "before_training_s": clock.first_started - started,
        "epoch_s": clock.seconds,
        "fit_s": time.process_time() - started,
        "peak_mb": megabytes("VmHWM"),
        "added_mb": megabytes("VmHWM") - before,
        "held_out_loss": model.history_[-1]["valid_loss"],
    }
    before, started = start_measuring()
    np.asarray(model.predict(X))  # This computes Dask's lazy result.
    seconds = time.process_time() - started
    return record | {"predict_s": seconds, "predict_added_mb": megabytes("VmHWM") - before}


def growth(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the ratios of the figures, where a case has ten times another's rows or columns."""
    cases, ratios = frame.set_index(["source", "rows", "columns"])[GROWING], {}
    for source, n, k in cases.index:
        for axis, larger in {"rows": (source, 10 * n, k), "columns": (source, n, 10 * k)}.items():
            if larger in cases.index:
                pair = cases.reindex([larger, (source, n, k)])
                ratios[f"{source}:{n}x{k}, 10 x {axis}"] = pair.iloc[0] / pair.iloc[1]
    return pd.DataFrame(ratios).T


def run(source: str, rows: int, columns: int, epochs: int) -> Record:
    with tempfile.TemporaryDirectory() as folder:
        write(source, rows, columns, Path(folder))
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(measure, (source, Path(folder), epochs))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, metavar="SOURCE:ROWSxCOLUMNS")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("scaling.jsonl"))
    arguments = parser.parse_args(argv)
    cases = (re.fullmatch(rf"({'|'.join(SOURCES)}):(\d+)x(\d+)", c) for c in arguments.cases)
    jobs = [{"source": m[1], "rows": int(m[2]), "columns": int(m[3])} for m in cases if m]
    if len(jobs) < len(arguments.cases):
        parser.error(f"a case is written like {CASES[-1]}")
    frame = run_missing([job | {"epochs": arguments.epochs} for job in jobs], run, arguments.out)
    frame["µs a row"] = 1e6 * frame["epoch_s"] / frame["rows"]
    table_mb = frame.pop("table_mb").astype(float).fillna(4e-6 * frame["rows"] * frame["columns"])
    frame["added / table"] = frame["added_mb"] / table_mb
    print(frame.round(2).to_string(index=False))
    if len(ratios := growth(frame)):
        print(ratios.round(1).to_string())


if __name__ == "__main__":
    main()
