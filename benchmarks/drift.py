"""How often a drift report marks a column: in rows like the training ones, and after a change."""

import argparse

import numpy as np
import pandas as pd

from sktabembed import TanhEmbedMLPRegressor
from sktabembed.inspection import drift_report

CHANGES = {
    "stuck at one level": lambda X: X.assign(few0="c"),
    "-1 recoded to 999": lambda X: X.assign(days0=X["days0"].replace(-1, 999)),
    "60% empty": lambda X: X.assign(normal0=X["normal0"].where(X.index % 5 < 2)),
    "unit times 2.2": lambda X: X.assign(skewed0=2.2 * X["skewed0"]),
    "mean up by half a deviation": lambda X: X.assign(normal0=X["normal0"] + 0.5),
    "a new level in 10%": lambda X: X.assign(few0=X["few0"].mask(X.index % 10 == 0, "z")),
    "swapped": lambda X: X.assign(normal0=X["skewed0"], skewed0=X["normal0"]),
    "narrowed to 60%": lambda X: X.assign(normal0=0.6 * X["normal0"]),
}


def table(n_rows: int, n_sets: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return ``n_sets`` sets of eight kinds of column."""
    kinds = {
        "normal": lambda: rng.normal(size=n_rows),
        "skewed": lambda: np.where(rng.random(n_rows) < 0.1, np.nan, rng.lognormal(size=n_rows)),
        "days": lambda: np.where(rng.random(n_rows) < 0.1, -1, rng.integers(2000, size=n_rows)),
        "count": lambda: rng.poisson(2, n_rows),
        "flag": lambda: rng.random(n_rows) < 0.05,
        "few": lambda: rng.choice(list("abc"), n_rows, p=[0.6, 0.3, 0.1]),
        "even": lambda: pd.Categorical(rng.integers(40, size=n_rows)),
        "many": lambda: pd.Categorical(rng.zipf(1.3, n_rows) % 2000),
    }
    return pd.DataFrame(
        {f"{name}{i}": draw() for i in range(n_sets) for name, draw in kinds.items()}
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=10, help="fits for each size of table")
    n_fits, rng = parser.parse_args().fits, np.random.default_rng(0)
    alarms, catches = [], []
    for n_trained, n_sets in [(100, 1), (100, 25), (500, 5), (5000, 1)] * n_fits:
        X = table(n_trained, n_sets, rng)
        model = TanhEmbedMLPRegressor(max_epochs=1, n_members=1, derived_features=None)
        model.set_params(random_state=0).fit(X, X["normal0"])
        for n_rows in (1, 10, 50, 200, 1000, 5000):
            new = table(n_rows, n_sets, rng)
            alarms.append((X.shape, n_rows, drift_report(model, new)["drifted"].any()))
            if n_trained == 5000 and 50 <= n_rows <= 1000:
                for name, change in CHANGES.items():
                    catches.append(
                        (name, n_rows, drift_report(model, change(new))["drifted"].any())
                    )
    for records, title in ((alarms, "false alarms by training table"), (catches, "change")):
        frame = pd.DataFrame(records, columns=[title, "rows", "marked"])
        print(frame.pivot_table("marked", title, "rows", sort=False), end="\n\n")


if __name__ == "__main__":
    main()
