"""Time an epoch and a batch prediction on each device and precision that this machine has."""

import argparse
import time

import torch
from sklearn.datasets import make_friedman1

from sktabembed import TanhEmbedMLPRegressor


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.devices", description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument(
        "--devices", nargs="+", default=["cpu"] + ["cuda"] * torch.cuda.is_available()
    )
    arguments = parser.parse_args()
    X, y = make_friedman1(arguments.rows, n_features=30, noise=1, random_state=0)
    for device in arguments.devices:
        model = TanhEmbedMLPRegressor(device=device, max_epochs=1, random_state=0)
        native = model.fit(X[:1000], y[:1000]).precision_  # This also warms the device up.
        for precision in dict.fromkeys(["float32", native]):
            model.set_params(precision=precision, max_epochs=arguments.epochs, patience=None)
            started = time.perf_counter()
            model.fit(X, y)
            fitted = time.perf_counter()
            score = model.score(X, y)
            print(
                f"{device}, {precision}: {(fitted - started) / arguments.epochs:.2f} s an epoch, "
                f"{time.perf_counter() - fitted:.2f} s to predict, training R² {score:.4f}"
            )


if __name__ == "__main__":
    main()
