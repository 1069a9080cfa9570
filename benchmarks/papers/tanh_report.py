"""Our results beside those of Liu, Elkan and Hirani."""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.papers.tanh_models import tanh_model
from sktabembed.inspection import ThresholdDisplay, learned_thresholds

# The paper's Table 8 counts an epoch over four folds as this much of one.
EPOCH_SHARE = 0.8


def report(records: pd.DataFrame) -> str:
    records = records.assign(
        score=records["scores"].map(np.mean),
        name=records["backbone"] + " " + records["model"] + np.where(records["extra"], " †", ""),
    )
    deviations = (records["score"] - records["published"]).abs() / records["deviation"]
    records["cell"] = [
        f"{ours:.4f} ({theirs:.4f}){' !' * bool(far)}".replace("0.", ".").replace(" (nan)", "")
        for ours, theirs, far in zip(
            records["score"], records["published"], deviations > 2, strict=True
        )
    ]
    records["epochs"] = [
        f"{row.best_epoch:.0f}; {int(EPOCH_SHARE * row.epochs_run)} ({row.published_epochs:.0f})"
        for row in records.itertuples()
    ]
    sections = {
        f"Table {number}: ours (published); ! is beyond two of their deviations": _grid(
            rows, "cell"
        )
        for number, rows in records.groupby("paper_table")
    }
    sections["Table 8: best epoch; epochs as the paper counts them (published)"] = _grid(
        records.dropna(subset="published_epochs"), "epochs"
    )
    sections["Mean scores, with the epoch picked by the scored rows and by other rows"] = (
        records.groupby(["paper_table", "table"])[["score", "fair_score"]].mean().round(4)
    )
    return "\n\n".join(
        f"{title}\n\n{frame.to_markdown()}" for title, frame in sections.items() if len(frame)
    )


def draw_figure(table: str, X: pd.DataFrame, y: np.ndarray, path: Path) -> None:
    """Draw the first feature's units, and print whether units gather where the target is steep."""
    import matplotlib.pyplot as plt

    X_fit, X_val, y_fit, y_val = train_test_split(X, y, test_size=0.2, random_state=221)
    figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained", sharey=True)
    for name, ax in zip(("30-LT-s", "30-LT-a"), axes, strict=True):
        model = tanh_model(table, "mlp", name, regression=True)
        model.fit(X_fit, y_fit, X_val=X_val, y_val=y_val)
        ThresholdDisplay.from_estimator(model, X, y, feature=0, ax=ax).ax_.set_title(name)
        gains = [_gathering(learned_thresholds(model, f)["threshold"], X[f], y) for f in X]
        print(f"{name}: steepness at the units over that of the range:", np.round(gains, 2))
    figure.savefig(path, dpi=100)


def _gathering(thresholds: pd.Series, x: pd.Series, y: np.ndarray) -> float:
    """Divide the target's mean steepness at the thresholds by that over the feature's range."""
    bins = pd.DataFrame({"x": x, "y": y}).groupby(pd.qcut(x, 20, duplicates="drop"), observed=True)
    curve = bins.median()["x"].to_numpy(), bins.mean()["y"].to_numpy()
    steepness = np.abs(np.diff(curve[1]) / np.diff(curve[0]))
    inside = thresholds[(curve[0][0] < thresholds) & (thresholds < curve[0][-1])]
    at_units = pd.Series(steepness[np.searchsorted(curve[0], inside) - 1]).mean()
    return float(at_units / np.average(steepness, weights=np.diff(curve[0])))


def _grid(records: pd.DataFrame, values: str) -> pd.DataFrame:
    grid = records.pivot(index="name", columns="table", values=values)
    return grid.loc[records["name"].unique(), records["table"].unique()].fillna("")
