import locale

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from sktabembed._columns.numbers import DateColumn
from sktabembed._columns.roles import infer_roles, learn_columns
from sktabembed._columns.table import read_table
from sktabembed._features.calendar import DateCycles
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
        *("%Y%m%d", "%Y%m", "%Y%m%d%H%M", "%d%m%Y", "%b-%y", "%y-%b", "%Y.%m.%d", "%d.%m.%y"),
        *("%A, %B %d, %Y at %I %p", "%H:%M %d/%m/%Y", "%Y年%m月%d日", "%d/%b/%Y:%H:%M:%S"),
        "%Y-%m-%d %H:%M:%S,%f",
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


def iso(texts):
    return read(typed(texts), texts).strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize("pattern", ["%Y%m%d", "%Y%m", "%Y%m%d%H%M%S", "%d%m%Y"])
def test_whole_numbers_that_are_dates(pattern):
    texts = MOMENTS.strftime(pattern)
    numbers = [*texts.astype(int), np.nan, 0]
    dates = read(typed(numbers), numbers)
    assert_array_equal(dates[:-2], pd.to_datetime(texts, format=pattern))
    assert dates[-2:].isna().all()


def test_numbers_that_are_only_like_dates_stay_numbers():
    for numbers in ([201301, 201305, 201310], [20230105, 20230106, 20230145], [1999, 2000, 2001]):
        assert typed(numbers).columns[0].role == "number"
    with pytest.raises(ValueError, match="'v'.*float32"):
        read(typed([20230105, 20230106, 20230107]), np.float32([20230105]))


@pytest.mark.parametrize(
    ("texts", "starts"),
    [
        *(
            (
                [form.format(y=y, s=y % 100, q=q) for y, q in [(2021, 4), (2022, 2)]],
                "2021-10 2022-04",
            )
            for form in [
                "{y}Q{q}",
                "{y}-q{q}",
                "Q{q} {y}",
                "Q{q}/{s}",
                "{q}Q{s}",
                "{s}Q{q}",
                "FY{s} Q{q}",
            ]
        ),
        (["2021H2", "H1 2022"], "2021-07 2022-01"),
        (["2021M09", "2021M10"], "2021-09 2021-10"),
        (["2020-W53", "Week 2, 2021"], "2020-12-28 2021-01-11"),
        (["2021-01-04/2021-01-10", "2021-01-11/2021-01-17"], "2021-01-04 2021-01-11"),
        (["2011-12", "2012-13", "1999/2000"], "2011 2012 1999"),
        (["FY2021", "FY22"], "2021 2022"),
    ],
)
def test_a_period_is_its_first_day(texts, starts):
    assert_array_equal(read(typed(texts), texts), pd.to_datetime(starts.split()))


@pytest.mark.parametrize("pattern", ["%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m-%d-%y", "%y/%m/%d"])
@pytest.mark.parametrize(("step", "count"), [("MS", 5), ("MS", 40), ("ME", 40), ("QS", 9)])
def test_monthly_dates_need_no_help(pattern, step, count):
    dates = pd.date_range("2021", periods=count, freq=step)
    assert iso(dates.strftime(pattern)) == dates.strftime("%Y-%m-%d").tolist()


def test_a_day_that_never_changes_is_the_day():
    assert iso(["05/11/2022", "05/12/2022", "05/01/2023"])[-1] == "2023-01-05"


@pytest.mark.parametrize(
    "texts",
    [
        ["03/04/2024", "07/02/2024", "11/12/2024"],
        [f"01/0{day}/2024 {hour}:00" for day in (1, 2, 3) for hour in (6, 12, 18)],
    ],
)
def test_an_ambiguous_order_is_refused_with_its_cure(texts):
    with pytest.raises(ValueError, match=r"'v'.*cannot be told apart.*pd.to_datetime"):
        typed(texts)


def test_years_of_two_digits_stay_together():
    assert iso(["31.12.58", "30.01.71", "14.06.02"]) == ["1958-12-31", "1971-01-30", "2002-06-14"]
    assert read(typed(["31 Dec 75", "30 Jan 96"]), ["14 Jun 66"]).year == 1966
    with pytest.raises(ValueError, match="'v'.*century is ambiguous"):
        typed(["31.12.35", "30.01.48", "14.06.55"])


def test_formats_with_one_reading_may_be_mixed():
    texts = ["31/12/23", "Feb 1, 2024", "2024-03-02", "05/04/2024", "6 May 2024"]
    assert iso(texts) == ["2023-12-31", "2024-02-01", "2024-03-02", "2024-04-05", "2024-05-06"]
    assert read(typed(MOMENTS), texts[1:3]).month.tolist() == [2, 3]


@pytest.mark.parametrize("other", ["12/31/2023", "01-02-2023", "3 März 2023"])
def test_a_second_format_that_is_not_evident_is_refused(other):
    texts = ["31/12/2023", "30/11/2023", "29/10/2023"]
    for call in (lambda: typed([*texts, other]), lambda: read(typed(texts), [other])):
        with pytest.raises(ValueError, match=f"'v' is read as dates.*{other}.*pd.to_datetime"):
            call()


@pytest.mark.parametrize(
    "texts", [["1.2.10", "1.2.3", "2.0.11"], ["3-Mar", "4-Mar", "17-Jun"], ["12-34-56", "20-00-00"]]
)
@pytest.mark.filterwarnings("ignore:.*looks like dates")
def test_codes_and_days_without_a_year_are_labels(texts):
    assert typed(texts).columns[0].role == "category"


def test_a_word_does_not_hide_a_few_dates():
    texts = ["2024-01-05", "2024-02-20", "open", "0000-00-00"]
    with pytest.warns(UserWarning, match=r"\['open'\] as missing"):
        assert read(typed(texts), texts).isna().tolist() == [False, False, True, True]


def test_the_last_year_is_read_beside_any_precision():
    texts = ["9999-12-31", "2024-01-01 00:00:00.123456789", "31/12/9999"]
    raw = read_table(pd.DataFrame({"v": texts})).columns[0]
    seconds = DateColumn("v", False, "%d/%m/%Y").read(raw)
    assert seconds.tolist() == [253_402_214_400, 1_704_067_200.123456, 253_402_214_400]


@pytest.mark.parametrize("stored", ["%a, %d %b %Y", "%d%b%y", "%Y%m%dT%H%M%S", "%d. %m. %Y"])
def test_a_format_that_an_earlier_release_stored_still_reads(stored):
    texts = MOMENTS.strftime(stored)
    seconds = DateColumn("v", False, stored).read(read_table(pd.DataFrame({"v": texts})).columns[0])
    assert_array_equal(pd.to_datetime(seconds, unit="s"), pd.to_datetime(texts, format=stored))


def test_month_names_are_english_in_any_locale():
    before = locale.setlocale(locale.LC_TIME)
    try:
        locale.setlocale(locale.LC_TIME, "de_DE.UTF-8")
        assert iso(["3 May 2021", "Oct 4, 2021"]) == ["2021-05-03", "2021-10-04"]
    except locale.Error:
        pytest.skip("needs the locale de_DE.UTF-8")
    finally:
        locale.setlocale(locale.LC_TIME, before)


WINTER = pd.Series(pd.date_range("2024-01-01", periods=90, freq="h", tz="America/Chicago"))
SUMMER = pd.Series(pd.to_datetime(["2024-03-10 01:00", "2024-03-10 03:00", "2024-07-06 23:00"]))
SUMMER = SUMMER.dt.tz_localize("America/Chicago")


@pytest.mark.parametrize(
    ("at_fit", "later"),
    [
        (WINTER, SUMMER),
        (WINTER, SUMMER.dt.tz_convert("UTC")),
        (WINTER, SUMMER.astype(str)),
        (WINTER.astype(str), SUMMER.astype(str)),
        (pd.to_datetime(WINTER.astype(str)), SUMMER),
    ],
)
def test_the_hour_is_the_local_one_after_the_clocks_change(at_fit, later):
    step, table = DateCycles(0), typed(at_fit)
    step.fit(table, None)
    for X in (pd.DataFrame({"v": later}), pl.from_pandas(pd.DataFrame({"v": later}))):
        (hours,) = step.transform(TypedTable(table.columns, read_table(X)), None)
        np.testing.assert_allclose(24 * hours, [1, 3, 23])


def test_utc_cannot_stand_for_several_offsets():
    step, table = DateCycles(0), typed(pd.concat([WINTER, SUMMER]).astype(str))
    step.fit(table, None)
    in_utc = read_table(pd.DataFrame({"v": SUMMER.dt.tz_convert("UTC")}))
    with pytest.raises(ValueError, match="'v'.*hides the local hour"):
        step.transform(TypedTable(table.columns, in_utc), None)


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


@pytest.mark.parametrize(
    "texts", [["1850-04", "1659-10"], ["1850Q2", "Q4 1659"], ["April 1850", "Oct 1659"]]
)
def test_periods_before_1900_are_dates(texts):
    seconds = typed(texts)[0].astype("datetime64[s]")
    assert_array_equal(seconds, np.array(["1850-04", "1659-10"], "datetime64[s]"))


@pytest.mark.parametrize("n_years", [1, 40])
def test_a_bare_year_among_dates_is_its_first_day(n_years):
    years = [str(1984 + i) for i in range(n_years)]
    assert iso(["March 1984", "2 May 1990", *years]) == [
        "1984-03-01",
        "1990-05-02",
        *(f"{year}-01-01" for year in years),
    ]
    assert typed([*years, "1950"]).columns[0].role == "number"


def test_years_that_an_earlier_release_took_as_missing_stay_missing():
    raw = read_table(pd.DataFrame({"v": ["1984", "1890-03", "1890-03-01", "1970-02"]})).columns[0]
    seconds = DateColumn("v", False, strays="any").read(raw)
    assert np.isnan(seconds).tolist() == [True, True, False, False]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_unix_times_are_read_in_the_unit_that_lands_near_the_fitted_dates(unit):
    numbers = MOMENTS.as_unit(unit).astype("int64").tolist()
    for table in (typed(MOMENTS), typed(MOMENTS.tz_localize("UTC"))):
        assert_array_equal(read(table, numbers), MOMENTS)
        assert read(table, [numbers[7], None]).tolist() == [MOMENTS[7], pd.NaT]


def test_numbers_whose_unit_is_in_doubt_are_no_dates():
    births = pd.date_range("1950", "2000", freq="YS")
    assert_array_equal(read(typed(births), births.as_unit("ms").astype("int64")), births)
    # 1997 in seconds or January 1970 in milliseconds; a spreadsheet's day; far off in any unit.
    for fitted, number in [(births, 864_000_000), (births[-10:], 45_000), (MOMENTS, 10**10)]:
        with pytest.raises(ValueError, match="'v' is read as dates"):
            read(typed(fitted), [number])
