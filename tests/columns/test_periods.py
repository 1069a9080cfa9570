"""Dates that stand for whole months, and dates that a table holds as plain numbers."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sktabembed._columns.periods import read_numbers, with_periods
from sktabembed._columns.roles import infer_roles
from sktabembed._columns.table import read_table

DAYS = pd.date_range("2023-11-20", periods=200)


def read(at_fit, now=None):
    """Return the first column of ``now`` as the features see it."""
    table = read_table(pd.DataFrame(at_fit))
    column = with_periods(infer_roles(table, "auto"), table, [])[0]
    return read_numbers(column, table if now is None else read_table(pd.DataFrame(now)), 0)


@given(st.dates(pd.Timestamp("1950").date(), pd.Timestamp("2090").date()))
@pytest.mark.parametrize("period", ["M", "Q", "Q-JAN", "Y"])
@pytest.mark.parametrize("how", ["start", "end"])
def test_any_day_of_a_period_is_the_day_that_stood_for_it(period, how, day):
    stamps = pd.period_range("2010", periods=8, freq=period).to_timestamp(how=how).normalize()
    expected = pd.Period(day, period).to_timestamp(how=how).normalize()
    assert read({"t": stamps}, {"t": pd.to_datetime([day])})[0] == expected.timestamp()


@pytest.mark.parametrize(
    "columns",
    [
        {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day},
        {"Sale Yr": DAYS.year, "sale_day": DAYS.day, "sale_mo": DAYS.month},
        {"timestamp": DAYS.as_unit("s").astype("int64")},
        {"created_at": DAYS.as_unit("ms").astype("int64")},
    ],
)
def test_numbers_that_spell_a_date_are_read_as_one(columns):
    assert read(columns).tolist() == [day.timestamp() for day in DAYS]


def test_a_year_goes_with_its_quarter_and_may_be_missing():
    found = read({"year": [2020, 2021, np.nan], "quarter": [4, 2, 1]})
    np.testing.assert_array_equal(found, [1_601_510_400, 1_617_235_200, np.nan])


@pytest.mark.parametrize(
    "columns",
    [
        {"year": DAYS.year, "firm": DAYS.month},
        {"year_built": DAYS.year, "month_sold": DAYS.month},
        {"revenue": DAYS.as_unit("s").astype("int64")},
    ],
)
def test_other_numbers_stay_as_they_are(columns):
    assert read(columns).tolist() == list(next(iter(columns.values())))
