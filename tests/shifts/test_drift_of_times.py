"""Only moving past the end is ordinary for a time column."""

import numpy as np
import pandas as pd
import pytest

from sktabembed import TanhEmbedMLPRegressor
from sktabembed.inspection import drift_report

TIMES = pd.date_range("2023-01-01", periods=1200, freq="8h")
X = pd.DataFrame({"time": TIMES, "x": np.random.default_rng(0).normal(size=1200)})
Y = X["x"] + 10 * (TIMES.hour == 8)


@pytest.fixture(scope="module")
def model():
    return TanhEmbedMLPRegressor(max_epochs=20, n_members=2, random_state=0).fit(X[:900], Y[:900])


@pytest.mark.parametrize("rows", [slice(900), slice(900, None), slice(850, 950), slice(900, 930)])
def test_the_same_rows_and_later_ones_have_not_drifted(model, rows):
    assert not drift_report(model, X[rows])["drifted"].any()


@pytest.mark.parametrize(
    ("rows", "change"),
    [
        (X[700:900], "between"),
        (X[900:].assign(time=TIMES[900:].normalize()), "hour 0: 33% to 100%"),
        (X[(X.index >= 900) & (TIMES.day_of_week == 5)], "Saturday: 15% to 100%"),
    ],
)
@pytest.mark.filterwarnings("ignore:Column 'time' has only dates")
def test_any_other_change_is_marked_with_its_true_effect(model, rows, change):
    row = drift_report(model, rows).loc["time"]
    assert row["drifted"]
    assert row["change"].startswith(change)
    moved = (model.predict(rows) - rows["x"]).mean() - (model.predict(X) - X["x"])[:900].mean()
    assert row["effect"] == pytest.approx(moved, abs=0.5)


def test_another_unit_in_a_sorted_column_is_drift(quick):
    incomes = pd.DataFrame({"income": np.sort(np.random.default_rng(0).integers(20, 90, 500))})
    model = TanhEmbedMLPRegressor(**quick).fit(incomes, incomes["income"])
    assert drift_report(model, 100 * incomes).loc["income", "drifted"]


def test_the_months_of_a_year_may_move_on(quick):
    months = pd.DataFrame({"year": TIMES.year, "month": TIMES.month, "day": TIMES.day})
    model = TanhEmbedMLPRegressor(**quick).fit(months[:900], Y[:900])
    assert not drift_report(model, months[900:1050])["drifted"].any()


@pytest.mark.parametrize("start", ["fit", "partial_fit"])
def test_time_may_move_on_after_partial_fit(start, quick):
    model = getattr(TanhEmbedMLPRegressor(**quick), start)(X[:900], Y[:900])
    model.partial_fit(X[900:930], Y[900:930])
    assert not drift_report(model, X[930:])["drifted"].any()
