"""How close `explain` comes to exact Shapley values, and how long it takes.

The exact values try every subset of the columns, so the tables must be narrow. They are taken once
from training rows, and once from the background rows that `explain` starts from. The second shows
the error of sampling alone.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.records import Record, run_missing
from benchmarks.tables import load_split
from sktabembed import TanhEmbedMLPRegressor
from sktabembed._features.background import N_BACKGROUND_ROWS
from sktabembed._features.columnwise import ColumnwiseEncoder

N_EXPLAINED, N_TIMED = 8, 200


def exact_shapley(worth: Callable[[np.ndarray], float], n_columns: int) -> np.ndarray:
    """``worth`` is the mean prediction when the marked columns are known."""
    subsets, bits = np.arange(2**n_columns), 1 << np.arange(n_columns)
    marks = subsets[:, None] & bits > 0
    worths = np.array([worth(known) for known in marks])
    shares = [1 / (n_columns * math.comb(n_columns - 1, size)) for size in range(n_columns)]
    weights = np.array([*shares, 0])[marks.sum(axis=1)]
    return np.array([weights @ (worths[subsets | bit] - worths) for bit in bits])


def run(folder: Path, table: str) -> Record:
    split = load_split(folder, table, max_rows=3000)
    started = time.process_time()
    estimator = TanhEmbedMLPRegressor(random_state=0).fit(split.X_train, split.y_train)
    fitted = time.process_time()
    found = estimator.explain(split.X_test[:N_TIMED])["values"]
    explained = time.process_time()
    assert estimator.feature_importances_.any()
    record = {
        "ms a row": 1000 * (explained - fitted) / len(found),
        "importances / fit": (time.process_time() - explained) / (fitted - started),
    }
    model, cells = estimator._fitted, ColumnwiseEncoder(estimator._fitted.encoder)
    assert model.encoder.background is not None
    starts = {
        "training rows": cells.of(estimator._read(split.X_train[:N_BACKGROUND_ROWS])),
        "background rows": model.encoder.background.draw(np.ones(N_BACKGROUND_ROWS), cells.owners),
    }

    def worth(row: np.ndarray, others: np.ndarray, known: np.ndarray) -> float:
        mixed = cells.encode(np.where(known[cells.owners], row, others))
        pooled = np.average([pack.predict(mixed) for pack in model.packs], 0, model.weights)
        return float(model.target_transform.decode(pooled).mean())

    rows = cells.of(estimator._read(split.X_test[:N_EXPLAINED]))
    for name, others in starts.items():
        exact = [exact_shapley(partial(worth, row, others), len(cells.columns)) for row in rows]
        errors = found[:N_EXPLAINED, cells.columns] - exact
        record[f"error from {name}"] = float(np.linalg.norm(errors) / np.linalg.norm(exact))
    return record | {"columns": len(cells.columns)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.explanations", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("explanations.jsonl"))
    parser.add_argument("--tables", nargs="+", default=["concrete", "abalone"])
    arguments = parser.parse_args(argv)
    jobs = ({"table": table} for table in arguments.tables)
    frame = run_missing(jobs, partial(run, arguments.data), arguments.out)
    print(frame.to_string(index=False, float_format="{:.3g}".format))


if __name__ == "__main__":
    main()
