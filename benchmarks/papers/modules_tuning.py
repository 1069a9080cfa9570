"""Reproduce Table 8 of Ma and Yao (2025): the lowest validation loss within the first N trials.

By default the paper's space is cut to two layers of 128 units, embeddings of 16, 64 bins or 32
frequencies, and 20 epochs. Each result is appended to --out as it comes, and results already there
are not run again.
"""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.papers.common import make_parser
from benchmarks.papers.modules import tune
from benchmarks.papers.modules_models import load_task, modules_model
from benchmarks.records import Record, run_missing

TRIALS = (80, 160, 240, 320)
# On Higgs.
PUBLISHED = {
    "MLP-V-LR": (0.5292, 0.5287, 0.5283, 0.5282),
    "MLP-QT-L0": (0.5448, 0.5406, 0.5373, 0.5365),
    "MLP-TT-L0": (0.5410, 0.5402, 0.5366, 0.5353),
    "MLP-QP-LR": (0.5324, 0.5323, 0.5323, 0.5323),
    "MLP-TP-LR": (0.5288, 0.5266, 0.5263, 0.5263),
    "MLP-P-LR": (0.5252, 0.5230, 0.5224, 0.5223),
}


def small_space() -> Record:
    from optuna.distributions import CategoricalDistribution, IntDistribution

    layouts = [[width] * depth for depth in (1, 2) for width in (16, 32, 64, 128)]
    return {
        "backbone__hidden_layer_sizes": CategoricalDistribution(layouts),  # type: ignore[arg-type]
        "embedding__d_embedding": IntDistribution(1, 16),
        "embedding__n_bins": IntDistribution(2, 64),
        "embedding__n_frequencies": IntDistribution(1, 32),
    }


def run(folder: Path, table: str, model: str, trials: int, full: bool) -> Record:
    task = load_task(folder, table)
    estimator = modules_model(model, task.regression).set_params(max_epochs=1000 if full else 20)
    return {"losses": tune(estimator, task, trials, {} if full else small_space())[1]}


def lowest_losses(losses: list[float], trials: list[int]) -> list[float]:
    return [float(np.min(losses[:count])) for count in trials]


def main(argv: list[str] | None = None) -> None:
    parser = make_parser("modules_tuning", __doc__)
    parser.add_argument("--table", default="concrete")
    parser.add_argument("--trials", type=int, nargs="+", default=TRIALS)
    parser.add_argument("--full", action="store_true", help="the paper's space and 1,000 epochs")
    arguments = parser.parse_args(argv)
    shared = {"table": arguments.table, "trials": max(arguments.trials), "full": arguments.full}
    jobs = [{"model": model} | shared for model in PUBLISHED]
    records = run_missing(jobs, partial(run, arguments.data), arguments.out, arguments.jobs)
    rows = [lowest_losses(losses, arguments.trials) for losses in records["losses"]]
    table = pd.DataFrame(rows, list(PUBLISHED), arguments.trials)
    table["Fall, %"] = [100 * (1 - row[-1] / row[0]) for row in rows]
    table["Published fall, %"] = [100 * (1 - row[-1] / row[0]) for row in PUBLISHED.values()]
    print(table.round(4).to_markdown())


if __name__ == "__main__":
    main()
