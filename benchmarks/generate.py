"""Write tables on which boosted trees or linear models shine, for benchmarks.compare to read."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from sklearn.datasets import make_friedman1
from sklearn.tree import ExtraTreeRegressor

N_ROWS, N_DAYS, PERIODS = 17_000, 500, 48


def steps_and_waves(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """A sum of deep random trees; and waves whose product shows in neither column alone."""
    X, steps = rng.uniform(size=(N_ROWS, 6)), np.zeros(N_ROWS)
    for seed, (depth, columns) in enumerate([(6, [0, 1]), (9, [0, 1]), (7, [1, 2]), (9, [2])]):
        tree = ExtraTreeRegressor(max_depth=depth, random_state=seed, max_features=1)
        tree.fit(rng.uniform(size=(20_000, len(columns))), rng.normal(size=20_000))
        steps += rng.normal(size=tree.tree_.node_count)[tree.apply(X[:, columns])]
    waves = np.sin(40 * X[:, 0]) * np.sin(25 * X[:, 1]) + 2 * X[:, 0]
    waves += np.sign(np.sin(150 * X[:, 2])) * X[:, 3]
    frame = pd.DataFrame(X).rename(columns=str)
    targets = {"steps": steps, "waves": waves}
    return {k: frame.assign(target=y + 0.05 * rng.normal(size=N_ROWS)) for k, y in targets.items()}


def market(rng: np.random.Generator) -> pd.DataFrame:
    """Is a half-hourly price above its mean of the last day? Only the date tells that mean."""
    day, period = np.divmod(np.arange(N_DAYS * PERIODS), PERIODS)

    def drift(memory: float, spread: float, size: int = len(day)) -> np.ndarray:
        return lfilter([1], [1, -memory], rng.normal(size=size)) * spread * np.sqrt(1 - memory**2)

    turn = 2 * np.pi / PERIODS
    demand = np.sin(turn * (period - 16)) + 0.4 * np.sin(2 * turn * period) - 0.6 * (day % 7 > 4)
    demand += drift(0.98, 0.4)
    price = np.exp(0.25 * demand + drift(0.9, 0.45, N_DAYS)[day] + drift(0.8, 0.2))
    return pd.DataFrame(
        {
            "date": day * 1.0,
            "weekday": day % 7,
            "period": period,
            "price": price,
            "demand": demand,
            "other_price": price * np.exp(drift(0.9, 0.3)),
            "other_demand": demand + drift(0.9, 0.5),
            "transfer": drift(0.95, 1),
            "target": 1 * (price > pd.Series(price).rolling(PERIODS, min_periods=1).mean()),
        }
    )


def needles() -> pd.DataFrame:
    """Five columns that matter, among 200 that do not."""
    X, y = make_friedman1(2000, n_features=205, noise=1, random_state=0)
    return pd.DataFrame(X).rename(columns=str).assign(target=y)


def wide_tables(rng: np.random.Generator) -> dict[str, pd.DataFrame]:
    """Few rows and many columns: noisy views of ten factors; and yes-or-no columns that add up."""
    factors = rng.normal(size=(300, 10))
    loadings = rng.normal(size=(10, 1000)) * (rng.random((10, 1000)) < 0.1)
    genes = factors @ loadings + 1.5 * rng.normal(size=(300, 1000))
    markers = 1 * (rng.random((500, 600)) < rng.uniform(0.05, 0.5, 600))
    effects = rng.laplace(size=600) * (rng.random(600) < 0.15)
    tables = {
        "genes": (genes, 1 * (2 * factors[:, :3].sum(axis=1) + rng.logistic(size=300) > 0)),
        "markers": (markers, markers @ effects + 2 * rng.normal(size=500)),
    }
    return {k: pd.DataFrame(X).rename(columns=str).assign(target=y) for k, (X, y) in tables.items()}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.generate", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="DIR")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    tables = steps_and_waves(np.random.default_rng(0)) | {
        "market": market(np.random.default_rng(0)),
        "needles": needles(),
        **wide_tables(np.random.default_rng(0)),
    }
    for name, frame in tables.items():
        frame.to_parquet(folder / f"{name}.parquet")


if __name__ == "__main__":
    main()
