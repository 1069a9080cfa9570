"""Time a whole fit and a prediction on each device that this machine has.

The rows are generated, with 30 columns. The times are wall times, after a first fit to warm up.
"""

import argparse
import time
from itertools import product

import torch
from sklearn.datasets import make_friedman1
from sklearn.metrics import root_mean_squared_error

import sktabembed
from benchmarks.protocol import N_SINGLE_ROWS

N_TEST_ROWS = 20_000


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.devices", description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--models", nargs="+", default=["TanhEmbedMLP", "TabEmbedEnsemble"])
    parser.add_argument(
        "--devices", nargs="+", default=["cpu"] + ["cuda"] * torch.cuda.is_available()
    )
    arguments = parser.parse_args(argv)
    X_test, y_test = make_friedman1(N_TEST_ROWS, n_features=30, noise=1, random_state=1)
    for device in arguments.devices:
        sktabembed.TanhEmbedMLPRegressor(device=device).fit(X_test[:300], y_test[:300])
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for name, n_rows, device in product(arguments.models, arguments.rows, arguments.devices):
        X, y = make_friedman1(n_rows, n_features=30, noise=1, random_state=0)
        model = getattr(sktabembed, f"{name}Regressor")(device=device, random_state=0)
        started = time.perf_counter()
        model.fit(X, y)
        fitted = time.perf_counter()
        error = root_mean_squared_error(y_test, model.predict(X_test))
        predicted = time.perf_counter()
        for row in X_test[:N_SINGLE_ROWS]:
            model.predict(row[None])
        one_row = (time.perf_counter() - predicted) / N_SINGLE_ROWS
        print(
            f"{name}, {n_rows} rows, {device}: fit {fitted - started:.1f} s, "
            f"{N_TEST_ROWS} rows {predicted - fitted:.2f} s, "
            f"one row {1000 * one_row:.1f} ms, RMSE {error:.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
