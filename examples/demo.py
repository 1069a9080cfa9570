"""Fit the default model: on bundled data, beside histogram boosting, and on a raw frame."""

import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import get_scorer
from sklearn.model_selection import train_test_split

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor


def compare(title: str, load: Any, scoring: str, models: list[Any]) -> None:
    X, y = load(return_X_y=True, as_frame=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    print(f"{title} on {len(X_test)} held-out rows (lower is better)")
    for model in models:
        started = time.perf_counter()
        model.fit(X_train, y_train)
        seconds = time.perf_counter() - started
        error = -get_scorer(scoring)(model, X_test, y_test)
        print(f"  {type(model).__name__:<32}{error:8.3f}   fitted in {seconds:.1f} s")


def daily_sales(n_days: int) -> tuple[pd.DataFrame, pd.Series]:
    """Make three shops' sales, which rise over time and at weekends, and fall with the price."""
    rng, shops = np.random.default_rng(0), {"harbour": 80, "market": 120, "station": 100}
    days = pd.date_range("2024-01-01", periods=n_days).repeat(len(shops))
    shop, price = np.tile(list(shops), n_days), rng.uniform(2, 5, len(days))
    rain = rng.exponential(3, len(days)).round(1)
    sales = pd.Series(shop).map(shops) + 25 * (days.day_of_week >= 5) - 12 * price - rain
    X = pd.DataFrame(
        {
            "date": days.strftime("%Y-%m-%d"),
            "shop": shop,
            "price": [f"${value:.2f}" for value in price],
            "rain": np.where(rng.random(len(days)) < 0.1, np.nan, rain),
        }
    )
    return X, sales + np.linspace(0, 15, len(days)) + rng.normal(0, 4, len(days))


def forecast() -> None:
    X, y = daily_sales(400)
    later, started = X["date"] >= "2025-01-01", time.perf_counter()
    model = TanhEmbedMLPRegressor(random_state=0).fit(X[~later], y[~later])
    seconds = time.perf_counter() - started
    print(f"\nA raw frame, with text and gaps: 2024 fitted in {seconds:.1f} s, and 2025 predicted")
    print("column_roles_:", model.column_roles_)
    print("time_feature_:", model.time_feature_)
    print("backtest_:", model.backtest_)
    low, high = model.predict_interval(X[later], coverage=0.9).T
    rows = X[later].assign(sales=y[later], predicted=model.predict(X[later]), low=low, high=high)
    print(rows.tail().round(1).to_string(index=False))
    print(f"The 90% intervals hold {y[later].between(low, high).mean():.0%} of the later sales.")


if __name__ == "__main__":
    regressors = [
        TanhEmbedMLPRegressor(random_state=0),
        HistGradientBoostingRegressor(random_state=0),
    ]
    compare("Diabetes: RMSE", load_diabetes, "neg_root_mean_squared_error", regressors)
    classifiers = [
        TanhEmbedMLPClassifier(random_state=0),
        HistGradientBoostingClassifier(random_state=0),
    ]
    compare("Breast cancer: log loss", load_breast_cancer, "neg_log_loss", classifiers)
    forecast()
