"""Reproduce the analyses of Ma and Yao (2025): noise, order, t-SNE and the reconstruction probe.

The models have the small sizes of benchmarks.papers.modules. Each result is appended to --out as
it comes, and results already there are not run again.
"""

import itertools
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from benchmarks.papers.common import make_parser
from benchmarks.papers.modules_models import Task, load_task, modules_model
from benchmarks.records import Record, run_missing
from sktabembed.inspection import (
    EmbeddingDisplay,
    NoiseDisplay,
    noise_scores,
    ordered_share,
    reconstruction_error,
)

NOISY = ["MLP-V-LR", "MLP-QP-LR", "MLP-P-LR", "MLP-QT-L0", "Transformer-V-LR"]
PROBED = ["MLP-QP-L0", "MLP-QP-L0+PCR", "MLP-QP-LR", "MLP-QP-LR+PCR"]


def fit(task: Task, model: str, seed: int, max_epochs: int) -> Any:
    estimator = modules_model(model, task.regression)
    return task.fit(estimator.set_params(random_state=seed, max_epochs=max_epochs))


def run(folder: Path, study: str, table: str, model: str, seed: int, max_epochs: int) -> Record:
    task = load_task(folder, table)
    estimator = fit(task, model, seed, max_epochs)
    (X_train, _), (X, y) = task.rows(task.train), task.rows(task.test)
    if study == "probe":
        return {
            "ordered_share": ordered_share(estimator, X).mean(),
            "reconstruction_error": reconstruction_error(estimator, X_train, X).mean(),
            "best_epoch": int(estimator.best_epochs_[0]),
        }
    scoring = "neg_root_mean_squared_error" if task.regression else "balanced_accuracy"
    scores = noise_scores(
        estimator, X, y, scoring=scoring, X_train=X_train, n_repeats=1, random_state=seed
    )
    return {"noise": scores.assign(model=model, repeat=seed).to_dict("records")}


def draw_noise(scores: pd.DataFrame, path: Path) -> None:
    import matplotlib.pyplot as plt

    panels = list(scores.groupby(["table", "noise"]))
    size = (10, len(panels))
    figure, axes = plt.subplots(len(panels) // 3, 3, figsize=size, layout="constrained")
    for ((table, noise), rows), ax in zip(panels, axes.flat, strict=True):
        NoiseDisplay(scores=rows.assign(noise="gaussian", score=rows["score"].abs())).plot(ax)
        ax.get_legend().remove()
        measure = "RMSE" if rows["score"].max() < 0 else "Balanced accuracy"
        ax.set(title=f"{table}, {noise}", ylabel=measure)
    figure.legend(ax.get_lines(), scores["model"].unique(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=90)


def draw_tsne(task: Task, max_epochs: int, path: Path) -> None:
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    for model, ax in zip(PROBED, axes.flat, strict=True):
        estimator = fit(task, model, 0, max_epochs)
        EmbeddingDisplay.from_estimator(estimator, task.X, 0, kind="tsne", ax=ax)
        ax.set_title(model)
    figure.savefig(path, dpi=90)


def main(argv: list[str] | None = None) -> None:
    parser = make_parser("modules_analyses", __doc__)
    parser.add_argument("--tables", nargs="+", default=["elevators", "house_16h"])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--max-epochs", type=int, default=20)
    parser.add_argument("--figures", type=Path, metavar="DIR", help="where to draw, if at all")
    arguments = parser.parse_args(argv)
    studies = [("noise", model) for model in NOISY] + [("probe", model) for model in PROBED]
    jobs = [
        {"study": study, "table": table, "model": model, "seed": seed}
        | {"max_epochs": arguments.max_epochs}
        for (study, model), table, seed in itertools.product(
            studies, arguments.tables, range(arguments.seeds)
        )
    ]
    records = run_missing(jobs, partial(run, arguments.data), arguments.out, arguments.jobs)
    noisy, probed = (records[records["study"] == study] for study in ("noise", "probe"))
    scores = pd.concat(pd.DataFrame(r.noise).assign(table=r.table) for r in noisy.itertuples())
    ends = scores[scores["rate"].isin([0, 0.3])]
    print(ends.pivot_table("score", ["table", "model"], ["rate", "noise"]).abs().to_string())
    measures = ["ordered_share", "reconstruction_error", "best_epoch"]
    print(probed.groupby(["table", "model"])[measures].agg(["mean", "std"]).to_string())
    if arguments.figures:
        draw_noise(scores, arguments.figures / "noise_study.png")
        task = load_task(arguments.data, arguments.tables[-1])
        draw_tsne(task, arguments.max_epochs, arguments.figures / "tsne.png")


if __name__ == "__main__":
    main()
