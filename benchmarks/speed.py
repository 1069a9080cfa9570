"""Time the training of one fixed network: on one thread, on two, and beside a busy process."""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import torch

from benchmarks.tables import Split, load_split
from sktabembed import TabEmbedClassifier, TabEmbedRegressor
from sktabembed.backbones import MLP


def seconds(split: Split, n_threads: int, **parameters: Any) -> tuple[float, float]:
    """Return the CPU time and the wall time of a fit."""
    torch.set_num_threads(n_threads)
    kind = TabEmbedRegressor if split.regression else TabEmbedClassifier
    backbone = MLP(hidden_layer_sizes=(128, 128, 64))
    model = kind(backbone=backbone, patience=None, device="cpu", random_state=0, **parameters)
    cpu, wall = time.process_time(), time.perf_counter()
    model.fit(split.X_train, split.y_train)
    return time.process_time() - cpu, time.perf_counter() - wall


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--tables", nargs="+", required=True)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--members", type=int, default=5)
    parser.add_argument("--threads", action="store_true", help="also try two threads")
    arguments = parser.parse_args(argv)
    options = {"max_epochs": arguments.epochs, "n_members": arguments.members}
    for number, table in enumerate(arguments.tables):
        split = load_split(arguments.data, table)
        if not number:  # The first fit also loads or compiles code.
            seconds(split, 1, **options)
        cpu, alone = seconds(split, 1, **options)
        print(f"{table}: {cpu:.2f} CPU seconds on one thread", flush=True)
        if arguments.threads:
            print(f"  two threads: {alone / seconds(split, 2, **options)[1]:.2f} times as fast")
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
                try:
                    beside = seconds(split, 2, **options)[1]
                finally:
                    busy.kill()
            print(f"  two threads beside a busy process: {beside / alone:.2f} times as long")


if __name__ == "__main__":
    main()
