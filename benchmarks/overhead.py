"""What skorch adds to an epoch, and what a second thread or a second job gains."""

import argparse
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import torch
from sklearn.datasets import make_friedman1

from sktabembed import TanhEmbedMLPRegressor
from sktabembed._training.trainer import Trainer

JOBS = """
import sys, time, torch
from sklearn.datasets import make_friedman1
from sklearn.model_selection import cross_validate
from sktabembed import TanhEmbedMLPRegressor
X, y = make_friedman1(40_000, n_features=20, noise=1, random_state=0)
def run(n_rows, scoring):
    model = TanhEmbedMLPRegressor(max_epochs=12, device="cpu", random_state=0)
    options = {"cv": 2, "scoring": scoring, "n_jobs": int(sys.argv[1])}
    return cross_validate(model, X[:n_rows], y[:n_rows], **options)
threads = run(200, lambda *_: torch.get_num_threads())["test_score"][0]
started = time.perf_counter()
run(None, "r2")
print(f"{threads:.0f} thread(s) a fit, {time.perf_counter() - started:.1f} s for two fits")
"""


def epoch_ratios(trainer: Trainer, n_pairs: int) -> Iterator[float]:
    """Alternate the trainer's whole epochs and a bare loop over the same batches."""
    net = trainer.net
    net.max_epochs = 1
    for _ in range(n_pairs):
        started = time.process_time()
        net.partial_fit(trainer.batches)
        middle = time.process_time()
        for batch in trainer.batches:
            trainer.step(batch, trainer.schedule.rate_)
        trainer.step.wait()
        yield (middle - started) / (time.process_time() - middle)


def compare_with_bare_loop(n_rows: int, n_pairs: int) -> None:
    run = Trainer.run

    def measured(trainer: Trainer) -> Any:
        low, median, high = np.quantile(list(epoch_ratios(trainer, n_pairs)), [0.25, 0.5, 0.75])
        print(f"{n_rows} rows: skorch / bare loop {median:.3f} (quartiles {low:.3f}, {high:.3f})")
        return run(trainer)

    with mock.patch.object(Trainer, "run", measured):
        model = TanhEmbedMLPRegressor(max_epochs=n_pairs + 1, cv=None, device="cpu", random_state=0)
        model.fit(*make_friedman1(n_rows, noise=1, random_state=0))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.overhead", description=__doc__)
    parser.add_argument("--pairs", type=int, default=15, help="epochs of each kind")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for n_rows in (1000, 10_000):
        compare_with_bare_loop(n_rows, arguments.pairs)
    free = {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    for n_jobs, environment in ((1, os.environ), (1, free), (2, free)):
        print(f"n_jobs={n_jobs}: ", end="", flush=True)
        subprocess.run([sys.executable, "-c", JOBS, str(n_jobs)], env=environment, check=True)


if __name__ == "__main__":
    main()
