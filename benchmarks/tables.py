"""Read the tables of a data folder, and split them the same way for every model."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from sklearn.model_selection import train_test_split

# Without an index, a numerical target with more distinct values than this is a regression target.
MAX_CLASSES = 26


@dataclass(frozen=True)
class Split:
    """The rows to fit on, and those to be scored on: a fifth, or those marked "is_test"."""

    regression: bool
    X_train: pd.DataFrame
    X_test: pd.DataFrame
    y_train: pd.Series
    y_test: pd.Series


def table_names(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.parquet"))


def load_table(folder: Path, name: str) -> tuple[pd.DataFrame, pd.Series, bool]:
    """Return the features, the target, and whether the task is regression."""
    X = pd.read_parquet(folder / f"{name}.parquet").reset_index(drop=True)
    y = X.pop("target")
    return X, y, _is_regression(folder, name, y)


def load_split(folder: Path, name: str, seed: int = 0, max_rows: int | None = None) -> Split:
    """Split ``folder/name.parquet``; ``max_rows`` keeps only that many of the training rows."""
    X, y, regression = load_table(folder, name)
    if "is_test" in X:
        is_test = X.pop("is_test")
        X_train, X_test, y_train, y_test = X[~is_test], X[is_test], y[~is_test], y[is_test]
    else:
        X_train, X_test, y_train, y_test = train_test_split(
            X, y, test_size=0.2, random_state=seed, stratify=None if regression else y
        )
    return Split(regression, X_train[:max_rows], X_test, y_train[:max_rows], y_test)


def _is_regression(folder: Path, name: str, y: pd.Series) -> bool:
    index = folder / "index.json"
    task = json.loads(index.read_text()).get(name, {}).get("task") if index.exists() else None
    if task is not None:
        return bool(task == "regression")
    return bool(pd.api.types.is_numeric_dtype(y) and y.nunique() > MAX_CLASSES)
