"""Fit on parquet files without loading them, then predict and tune on a Dask cluster."""

import tempfile
from pathlib import Path

import dask.dataframe as dd
import joblib
import pandas as pd
import pyarrow.dataset
from distributed import Client, LocalCluster
from sklearn.datasets import make_friedman1
from sklearn.model_selection import GridSearchCV

from sktabembed import TanhEmbedMLPRegressor


def make_rows(n_rows: int, seed: int) -> pd.DataFrame:
    X, y = make_friedman1(n_rows, n_features=6, noise=1, random_state=seed)
    return pd.DataFrame(X).add_prefix("x").assign(price=y)


def main(folder: Path, rows_per_file: int = 100_000) -> None:
    files = folder / "sales"
    files.mkdir()
    for month in range(4):
        make_rows(rows_per_file, month).to_parquet(files / f"{month}.parquet")

    # If this is interrupted, the same call goes on from the last checkpoint.
    model = TanhEmbedMLPRegressor(max_epochs=3, checkpoint_dir=folder / "state", random_state=0)
    model.fit(pyarrow.dataset.dataset(files), "price")
    X = make_rows(2000, seed=9)
    y = X.pop("price")
    print(f"R² on new rows: {model.score(X, y):.3f}")

    # For other machines, give Client their scheduler's address.
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address="localhost:0")
    with cluster, Client(cluster):
        sales = dd.read_parquet(files)
        sales.assign(expected=model.predict(sales)).to_parquet(folder / "predictions")

        grid = {"dropout": [0.0, 0.2]}
        search = GridSearchCV(
            TanhEmbedMLPRegressor(max_epochs=3, n_members=4), grid, cv=2, n_jobs=-1
        )
        with joblib.parallel_config(backend="dask"):
            print("Best:", search.fit(X, y).best_params_)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
