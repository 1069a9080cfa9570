"""Claim counts and costs with exposure, beside scikit-learn's GLM and LightGBM.

DIR holds motorcycle_claims.parquet, with the exposure in "years" and the targets "claims" and
"cost". Policies without exposure are left out. Every model minimises the same deviance.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_tweedie_deviance
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from benchmarks.records import Record, run_missing
from sktabembed import TanhEmbedMLPRegressor

POWERS = {"claims": 1.0, "cost": 1.5}
AGES = ["owner_age", "vehicle_age"]

# From a table to predictions for one year.
Rates = Callable[[pd.DataFrame], np.ndarray]


def fit_ours(X: pd.DataFrame, y: pd.Series, years: pd.Series, power: float) -> Rates:
    model = TanhEmbedMLPRegressor(loss="poisson" if power == 1 else "tweedie", random_state=0)
    return partial(model.fit(X, y, offset=np.log(years)).predict, offset=0)


def fit_glm(X: pd.DataFrame, y: pd.Series, years: pd.Series, power: float) -> Rates:
    """Splines for the two ages, and a coefficient for each level of the other columns."""
    columns = make_column_transformer(
        (SplineTransformer(n_knots=5, knots="quantile"), AGES),
        remainder=OneHotEncoder(sparse_output=False),
    )
    unit = y.sum() / years.sum()
    model = make_pipeline(columns, TweedieRegressor(power=power, alpha=0.01, max_iter=1000))
    model.fit(X, y / years / unit, tweedieregressor__sample_weight=years ** (2 - power))
    return lambda rows: unit * np.asarray(model.predict(rows))


def fit_lightgbm(X: pd.DataFrame, y: pd.Series, years: pd.Series, power: float) -> Rates:
    """Small trees, with the number of rounds from its own five-fold cross-validation."""
    import lightgbm

    settings = {"objective": "poisson" if power == 1 else "tweedie", "learning_rate": 0.05}
    settings |= {"num_leaves": 8, "min_data_in_leaf": 200, "num_threads": 1, "verbose": -1}
    rows = lightgbm.Dataset(X, y / years, weight=years ** (2 - power), free_raw_data=False)
    stopping: list[Any] = [lightgbm.early_stopping(30, verbose=False)]
    curves: dict[str, Any] = lightgbm.cv(settings, rows, 1000, stratified=False, callbacks=stopping)
    model = lightgbm.train(settings, rows, len(next(iter(curves.values()))))
    return lambda rows: np.asarray(model.predict(rows))


def fit_constant(X: pd.DataFrame, y: pd.Series, years: pd.Series, power: float) -> Rates:
    return lambda rows: np.full(len(rows), y.sum() / years.sum())


MODELS = {"constant": fit_constant, "GLM": fit_glm, "LightGBM": fit_lightgbm, "ours": fit_ours}


def load_policies(folder: Path) -> pd.DataFrame:
    policies = pd.read_parquet(folder / "motorcycle_claims.parquet")
    return policies.query("years > 0").astype({"sex": "category"})


def measure(train: pd.DataFrame, test: pd.DataFrame, target: str, model: str) -> Record:
    features, started = train.columns.difference(["years", *POWERS]), time.process_time()
    rates = MODELS[model](train[features], train[target], train["years"], POWERS[target])
    seconds = time.process_time() - started
    fitted, predicted = (rates(rows[features]) * rows["years"] for rows in (train, test))
    return {
        "test deviance": mean_tweedie_deviance(test[target], predicted, power=POWERS[target]),
        "training total / truth": fitted.sum() / train[target].sum(),
        "CPU seconds": seconds,
    }


def run(folder: Path, target: str, model: str, seed: int) -> Record:
    train, test = train_test_split(load_policies(folder), test_size=0.25, random_state=seed)
    return measure(train, test, target, model)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.insurance", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path("insurance.jsonl"))
    parser.add_argument("--seeds", type=int, default=3, help="splits to average over")
    arguments = parser.parse_args(argv)
    jobs = (
        {"target": target, "model": model, "seed": seed}
        for seed in range(arguments.seeds)
        for target in POWERS
        for model in MODELS
    )
    frame = run_missing(jobs, partial(run, arguments.data), arguments.out).drop(columns="seed")
    print(
        frame.groupby(["target", "model"], sort=False)
        .mean()
        .to_string(float_format="{:.4g}".format)
    )


if __name__ == "__main__":
    main()
