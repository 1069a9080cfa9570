"""The effects of days that recur."""

import io

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from sktabembed import TanhEmbedMLPRegressor, load
from sktabembed._features.calendar import DAYS, calendar_keys

DATES = pd.date_range("2015", "2024-12-31")
PAST = DATES.year < 2024


@pytest.mark.parametrize(
    ("kind", "same", "other"),
    [
        ("day_of_year", ["2023-12-25", "2024-12-25"], "2024-12-24"),
        ("nth_weekday", ["2023-11-23", "2024-11-28"], "2023-11-30"),
        ("last_weekday", ["2023-05-29", "2024-05-27"], "2023-05-22"),
        ("easter", ["2023-04-07", "2024-03-29"], "2024-04-07"),
        ("day_of_month", ["2023-02-15", "2024-07-15"], "2024-07-16"),
        ("month_end", ["2023-02-28", "2024-02-29"], "2024-02-28"),
        ("last_working_day", ["2024-03-29", "2024-04-30"], "2024-03-31"),
        ("week_from_december_25", ["2018-12-24", "2023-12-18"], "2023-12-25"),
    ],
)
def test_a_holiday_has_the_same_key_each_year(kind, same, other):
    first, second, third = calendar_keys()[kind][0][
        DAYS.searchsorted(np.array([*same, other], "M8[D]"))
    ]
    assert first == second != third


@pytest.fixture(scope="module")
def holidays():
    is_christmas = (DATES.month == 12) & (DATES.day == 25)
    is_last_monday = (DATES.month == 5) & (DATES.day_of_week == 0) & (DATES.day > 24)
    noise = np.random.default_rng(0).normal(0, 0.3, len(DATES))
    X, y = (
        pd.DataFrame({"day": DATES}),
        (DATES.day_of_week > 4) + noise - 10.0 * (is_christmas | is_last_monday),
    )
    model = TanhEmbedMLPRegressor(n_members=2, max_epochs=20, random_state=0)
    return model.fit(X[PAST], y[PAST]), X[~PAST], y[~PAST]


def test_next_years_holidays_are_foreseen(holidays):
    model, X, y = holidays
    assert np.abs(model.predict(X) - y).max() < 3
    model.save(file := io.BytesIO())
    np.testing.assert_array_equal(load(io.BytesIO(file.getvalue())).predict(X), model.predict(X))
    result = model.explain(X[-10:])
    np.testing.assert_allclose(
        result.base_values + result["values"][:, 0], model.predict(X[-10:]), atol=1e-3
    )


@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
def test_a_graph_has_the_same_effects(holidays):
    model, X, _ = holidays
    X = pd.DataFrame({"day": [*X["day"], pd.NaT, pd.Timestamp("2150-12-25")]})
    model.to_onnx(file := io.BytesIO())
    feed = {"day": (X["day"] - pd.Timestamp(0)).dt.total_seconds().to_numpy()}
    (found,) = onnxruntime.InferenceSession(file.getvalue()).run(None, feed)
    np.testing.assert_allclose(found, model.predict(X), atol=1e-3)


@pytest.mark.parametrize(
    ("dates", "peaks"),
    [
        (DATES[-1461:], pd.to_datetime([f"{year}-12-25" for year in range(2021, 2025)])),
        (DATES[-1461:], pd.date_range("2021", "2025", freq=pd.offsets.MonthEnd())),
        (DATES[-1461:], pd.date_range("2021", "2025", freq=pd.offsets.BMonthEnd())),
        (DATES[1096::7], DATES[(DATES.month == 12) & (DATES.day >= 18) & (DATES.day <= 24)]),
    ],
    ids=["christmas", "month_end", "last_working_day", "christmas_week"],
)
def test_peaks_of_a_few_years_recur_on_their_days(dates, peaks, quick):
    X, truth, past = pd.DataFrame({"day": dates}), 100 + 50 * dates.isin(peaks), dates.year < 2024
    y = truth + np.random.default_rng(0).normal(0, 2, len(X))
    model = TanhEmbedMLPRegressor(**quick).fit(X[past], y[past])
    assert np.abs(model.predict(X) - truth)[~past].max() < 25


def test_a_straight_line_is_no_effect_of_the_day_of_the_month(quick):
    y = np.arange(1500) + np.random.default_rng(0).normal(0, 5, 1500)
    model = TanhEmbedMLPRegressor(**quick).fit(pd.DataFrame({"day": DATES[:1500]}), y)
    assert "day_day_of_month_effect" not in [f.name for f in model._model.encoder.numbers]


def test_noise_has_no_effects(quick):
    X = pd.DataFrame({"day": DATES})
    model = TanhEmbedMLPRegressor(**quick).fit(X, np.random.default_rng(0).normal(size=len(X)))
    assert not [f.name for f in model._model.encoder.numbers if f.name.endswith("effect")]


@pytest.mark.parametrize(("n_shops", "is_kept"), [(4, True), (1, False)])
def test_a_day_that_many_rows_share_keeps_its_training_effect(prepare_rows, n_shops, is_kept):
    X = pd.DataFrame({"day": DATES[DATES.year > 2020].repeat(n_shops)})
    y = 5.0 * (X["day"].dt.day == 15) + np.random.default_rng(0).normal(size=len(X))
    rows = prepare_rows(TanhEmbedMLPRegressor(derived_features=None, random_state=0), X, y)
    position = [f.name for f in rows.encoder.described[0]].index("day_day_of_month_effect")
    again = rows.encoder.transform(rows.raw.data.table).numbers[:, position]
    assert np.allclose(again, rows.encoded.numbers[:, position]) == is_kept
