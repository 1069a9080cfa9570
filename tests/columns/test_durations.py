"""Durations and times of day."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from sktabembed._columns.roles import infer_roles, learn_columns
from sktabembed._columns.table import read_table

WAITS = pd.to_timedelta([1, 90, 3000], "min")


def fit_column(X):
    table = read_table(X)
    return learn_columns(infer_roles(table, "auto"), table, [3])[0]


def read(fitted, values):
    column = fit_column(pd.DataFrame({"v": fitted}))
    return column.read(read_table(pd.DataFrame({"v": values})).columns[0])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])
def test_a_time_of_day_is_the_seconds_since_midnight(frame):
    X = frame({"v": [datetime.time(0, 1), None, datetime.time(23, 0, 5, 500_000)]})
    assert_allclose(fit_column(X).read(read_table(X).columns[0]), [60, np.nan, 82_805.5])


@pytest.mark.parametrize(
    ("texts", "minutes"),
    [
        (["08:15", "9:00", "23:59"], [495, 540, 1439]),
        (["12:05 AM", "12:05 pm", "8 p.m."], [5, 725, 1200]),
        (["-0:30", "100:00"], [-30, 6000]),
        (["PT6H4M", "P1W", "-P1Y1DT1M"], [364, 7 * 1440, -366 * 1440 - 1]),  # As pydantic writes.
    ],
)
def test_written_times_and_durations(texts, minutes):
    assert read(texts, texts).tolist() == [60 * n for n in minutes]


@given(st.integers(-(10**11), 10**11))
def test_a_duration_is_read_as_each_library_writes_it(milliseconds):
    value = datetime.timedelta(milliseconds=milliseconds)
    series = pd.Series([value])
    texts = [
        str(value),
        series.to_csv(index=False, header=False),
        json.loads(series.to_json(date_format="iso"))["0"],
        json.loads(pl.DataFrame({"v": [value]}).write_json())[0]["v"],
    ]
    assert_allclose(read(WAITS, texts), milliseconds / 1000, rtol=0, atol=1e-6)


def test_numbers_are_milliseconds_only_if_they_cannot_be_seconds():
    assert read(WAITS, [60_000, 5_400_000, 0]).tolist() == [60, 5400, 0]
    for number in (90, 60_000, 5.4e12):
        with pytest.raises(ValueError, match="'v' is read as durations"):
            read(WAITS, [number])


def test_a_word_among_times_is_missing():
    texts = [f"{hour}:30" for hour in range(24)] + ["cancelled"]
    with pytest.warns(UserWarning, match="cancelled"):
        assert_allclose(read(texts, ["1:30", "cancelled"]), [5400, np.nan])


def test_minutes_beside_hours_are_not_guessed():
    with pytest.warns(UserWarning, match="looks like dates or times"):
        assert fit_column(pd.DataFrame({"v": ["4:30", "59:10", "1:02:03"]})).role == "category"


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("writer", ["epoch", "iso", "polars"])
def test_records_from_json_get_the_predictions_of_their_frame(fit, writer):
    minutes = pd.to_timedelta(np.arange(30, 3000, 99), "min")
    sent = pd.Series(pd.Timestamp("2024-03-30") + minutes)
    X = pd.DataFrame({"wait": minutes, "sent": sent, "day": sent.dt.date, "time": sent.dt.time})
    X["local"] = sent.dt.tz_localize("UTC").dt.tz_convert("Europe/Oslo")
    model = fit(X)
    if writer == "polars":
        text = pl.from_pandas(X).write_json()
    else:
        text = X.to_json(orient="records", date_format=writer)
    assert_allclose(model.predict(json.loads(text)), model.predict(X))
    assert_allclose(model.predict(json.loads(text)[9]), model.predict(X[9:10]))
