"""Reproduce the analyses of Ma and Yao (2025): noise, loss curves, order and reconstruction.

The models have the small sizes of benchmarks.papers.modules. Each result is appended to --out as
it comes, and results already there are not run again.
"""

import itertools
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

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
LOSSES = ["train_loss", "valid_loss"]
# Figure 4, which trains for twice as long as the other studies and never stops early.
CURVES = {"house_16h": "MLP-QP-L0", "elevators": "Transformer-QP-L0"}
PROBED = ["MLP-QP-L0", "MLP-QP-L0+PCR", "MLP-QP-LR", "MLP-QP-LR+PCR"]


def fit(task: Task, model: str, seed: int, max_epochs: int, **options: Any) -> Any:
    estimator = modules_model(model, task.regression).set_params(**options)
    return task.fit(estimator.set_params(random_state=seed, max_epochs=max_epochs))


def run(folder: Path, study: str, table: str, model: str, seed: int, max_epochs: int) -> Record:
    task = load_task(folder, table)
    if study == "curves":
        history = fit(task, model, seed, 2 * max_epochs, patience=None).history_
        return {name: [epoch[name] for epoch in history] for name in LOSSES}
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
        make_pipeline(FunctionTransformer(task.scale), estimator),
        task.raw.iloc[task.test],
        y,
        scoring=scoring,
        X_train=task.raw.iloc[task.train],
        n_repeats=1,
        random_state=seed,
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


def overfitting(curves: pd.DataFrame) -> pd.DataFrame:
    """Return, for each run, its best epoch and loss, and how the losses stand at the end."""
    train, valid = (np.array(curves[name].tolist()) for name in LOSSES)
    return curves[["table", "model"]].assign(
        best_epoch=valid.argmin(axis=1) + 1,
        best_loss=valid.min(axis=1),
        last_loss=valid[:, -1],
        last_gap=valid[:, -1] - train[:, -1],
    )


def draw_curves(curves: pd.DataFrame, path: Path) -> None:
    import matplotlib.pyplot as plt

    panels = list(curves.groupby("table", sort=False))
    figure, axes = plt.subplots(
        1, len(panels), figsize=(9, 3.2), layout="constrained", squeeze=False
    )
    for (table, rows), ax in zip(panels, axes.flat, strict=True):
        for color, (model, runs) in zip(("C0", "C1"), rows.groupby("model"), strict=True):
            for name, style, word in zip(
                LOSSES, ("--", "-"), ("training", "validation"), strict=True
            ):
                mean = np.mean(runs[name].tolist(), axis=0)
                ax.plot(range(1, len(mean) + 1), mean, style, color=color, label=f"{model}, {word}")
        ax.set(title=str(table), xlabel="Epoch", ylabel="Loss")
        ax.legend(fontsize="small")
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
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--max-epochs", type=int, default=20)
    parser.add_argument("--figures", type=Path, metavar="DIR", help="where to draw, if at all")
    arguments = parser.parse_args(argv)
    models = [("noise", model) for model in NOISY] + [("probe", model) for model in PROBED]
    studies = [(study, table, model) for study, model in models for table in arguments.tables]
    for table in filter(CURVES.__contains__, arguments.tables):
        studies += [("curves", table, CURVES[table] + penalty) for penalty in ("", "+PCR")]
    jobs = [
        {"study": study, "table": table, "model": model, "seed": seed}
        | {"max_epochs": arguments.max_epochs}
        for (study, table, model), seed in itertools.product(studies, range(arguments.seeds))
    ]
    records = run_missing(jobs, partial(run, arguments.data), arguments.out, arguments.jobs)
    noisy, probed, curves = (records[records["study"] == s] for s in ("noise", "probe", "curves"))
    scores = pd.concat(pd.DataFrame(r.noise).assign(table=r.table) for r in noisy.itertuples())
    ends = scores[scores["rate"].isin([0, 0.3])]
    print(ends.pivot_table("score", ["table", "model"], ["rate", "noise"]).abs().to_string())
    measures = ["ordered_share", "reconstruction_error", "best_epoch"]
    print(probed.groupby(["table", "model"])[measures].agg(["mean", "std"]).to_string())
    if len(curves):
        print(overfitting(curves).groupby(["table", "model"]).mean().round(4).to_string())
    if arguments.figures and len(curves):
        draw_curves(curves, arguments.figures / "loss_curves.png")
    if arguments.figures:
        draw_noise(scores, arguments.figures / "noise_study.png")
        task = load_task(arguments.data, arguments.tables[-1])
        draw_tsne(task, arguments.max_epochs, arguments.figures / "tsne.png")


if __name__ == "__main__":
    main()
