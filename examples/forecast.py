"""Forecast half a year of weekly sales, and plot three stores' with their 90% intervals."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from sktabembed import TanhEmbedMLPRegressor

N_STORES, N_WEEKS, HORIZON = 12, 234, 26

rng = np.random.default_rng(0)
weeks = pd.date_range("2021-01-04", periods=N_WEEKS, freq="7D")
store, week = np.divmod(np.arange(N_STORES * N_WEEKS), N_WEEKS)
X = pd.DataFrame({"store": [f"store {i}" for i in store], "week": weeks[week]})
X["promotion"] = rng.random(len(X)) < 0.1
# Each store's level wanders, around a trend that may rise or fall. All share a season.
levels = rng.normal(200, 30, (N_STORES, 1)) + rng.normal(0, 1.5, (N_STORES, N_WEEKS)).cumsum(axis=1)
season = 20 * np.sin(2 * np.pi * week / 52.18)
trend = rng.normal(0.3, 0.3, N_STORES)[store] * week
y = levels.ravel() + trend + season + 25 * X["promotion"] + rng.normal(0, 3, len(X))

past = week < N_WEEKS - HORIZON
model = TanhEmbedMLPRegressor(random_state=0).fit(X[past], y[past])
predicted, (low, high) = model.predict(X), model.predict_interval(X, coverage=0.9).T
covered = ((low <= y) & (y <= high))[~past].mean()
assert model.backtest_ is not None
score, naive = -model.backtest_.score, -model.backtest_.naive_score
print(f"Time: {model.time_feature_}; series: {model.series_features_}")
print(f"Backtest from {model.backtest_.start:%Y-%m-%d}: RMSE {score:.1f}, naive {naive:.1f}")
print(f"Forecast: RMSE {np.sqrt(np.mean((predicted - y)[~past] ** 2)):.1f}, {covered:.0%} covered")

figure, axes = plt.subplots(3, figsize=(8, 5.5), sharex=True, layout="constrained")
for number, ax in enumerate(axes):
    shown = (store == number) & (week >= N_WEEKS - 130)
    ahead = shown & ~past
    ax.plot(X["week"][shown], y[shown], color="0.3", linewidth=1, label="Sales")
    ax.plot(X["week"][ahead], predicted[ahead], label="Forecast")
    ax.fill_between(X["week"][ahead], low[ahead], high[ahead], alpha=0.25, label="90% interval")
    ax.set(ylabel=f"Units, store {number}")
figure.legend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
figure.savefig("forecast.png", dpi=110)
