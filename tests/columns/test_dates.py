import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sktabembed._columns.roles import infer_roles, learn_columns
from sktabembed._columns.table import read_table
from sktabembed._features.cycles import DateCycles
from sktabembed._features.steps import TypedTable

MOMENTS = pd.date_range("2019-01-01", periods=60, freq="24593min")


def typed(values):
    table = read_table(pd.DataFrame({"v": values}))
    return TypedTable(learn_columns(infer_roles(table, "auto"), table, [1]), table)


def read(table, texts):
    raw = read_table(pd.DataFrame({"v": texts})).columns[0]
    return pd.to_datetime(table.columns[0].read(raw), unit="s")


@pytest.mark.parametrize(
    "pattern",
    [
        *("%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%d-%m-%Y", "%Y/%m/%d", "%d %b %Y", "%B %d, %Y"),
        *("%d%b%Y", "%d/%m/%y", "%y-%m-%d", "%d-%b-%y", "%m.%Y", "%m/%Y", "%B %Y"),
        *("%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%Y%m%dT%H%M%S", "%a, %d %b %Y %H:%M GMT"),
        *("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S +0000 %Y"),
    ],
)
def test_dates_are_read_as_they_were_written(pattern):
    texts = MOMENTS.strftime(pattern)
    table, expected = typed(texts), pd.to_datetime(texts, format=pattern)
    assert_array_equal(read(table, texts), expected)
    assert_array_equal(read(table, texts[2:3]), expected[2:3])  # The 4th of February, alone.


@given(st.datetimes(pd.Timestamp("1900").to_pydatetime(), pd.Timestamp("2200").to_pydatetime()))
def test_the_format_of_fit_reads_any_later_date(moment):
    table, moment = typed(["31.12.2023", "1.2.2024"]), moment.replace(microsecond=0)
    assert read(table, [f"{moment:%d.%m.%Y %H:%M:%S}", moment.isoformat()]).tolist() == [moment] * 2


def test_spellings_within_one_format():
    texts = ["1st March 2021", "22 MAY 2021", "3 Sept 2021 12:05 am"]
    expected = pd.to_datetime(["2021-03-01 00:00", "2021-05-22 00:00", "2021-09-03 00:05"])
    assert_array_equal(read(typed(texts), texts), expected)


def test_months_that_read_csv_took_for_numbers():
    months = [8.2024, 10.202, 1.2, 12.1999]
    expected = pd.to_datetime(["2024-08", "2020-10", "2000-01", "1999-12"])
    assert_array_equal(read(typed(months), months), expected)
    assert typed([1.2, 2.2, 3.2]).columns[0].role == "number"


def test_an_ambiguous_order_is_named_with_its_cure():
    texts = ["01/02/2024", "01/03/2024", "01/04/2024"]
    with pytest.warns(UserWarning, match=r"'v'.*cannot be told apart.*pd.to_datetime"):
        assert read(typed(texts), texts).month.tolist() == [2, 3, 4]


def test_an_ambiguous_century_is_named():
    with pytest.warns(UserWarning, match="'v'.*century is ambiguous"):
        typed(["31.12.55", "30.01.85", "14.06.99"])


def test_another_format_at_predict_is_a_gap_with_a_warning():
    with pytest.warns(UserWarning, match=r"'v' was read as dates by '%d/%m/%Y'.*12/31/2023"):
        dates = read(typed(["31/12/2023", "30/11/2023"]), ["12/31/2023", "today"])
    assert dates.isna().all()


def days(start, end):
    return list(pd.date_range(start, end))


@pytest.mark.parametrize(
    ("dates", "cycles"),
    [
        (days("2023-01-01", "2023-12-31"), ["weekday"]),
        (days("2023-01-01", "2024-03-31"), ["weekday"]),
        (days("2022-01-01", "2023-12-31"), ["weekday", "time_of_year"]),
        (days("2023-01-02", "2023-01-09"), []),
        (days("2020-01-01", "2020-03-01") + days("2023-07-01", "2023-09-01"), ["weekday"]),
        (
            days("2023-12-20", "2024-02-10")
            + 9 * list(pd.to_datetime(["1900-01-01", "1900-02-01"])),
            ["weekday"],
        ),
        (pd.date_range("2023", periods=30, freq="h"), []),
        (pd.date_range("2023", periods=72, freq="h"), ["time_of_day"]),
    ],
)
def test_a_cycle_needs_two_turns(dates, cycles):
    step = DateCycles(0)
    step.fit(typed(np.array(dates, "datetime64[s]")), None)
    assert step.cycles == cycles
