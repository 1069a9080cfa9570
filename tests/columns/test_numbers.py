"""Numbers that are written as text."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sktabembed import TanhEmbedMLPRegressor
from sktabembed._columns.roles import infer_roles, learn_columns
from sktabembed._columns.table import read_table

MANY = list(map(str, range(10, 70)))


def table_of(values):
    return read_table(pd.DataFrame({"v": values}))


def read(fitted, values=None):
    (role,) = learn_columns(infer_roles(table := table_of(fitted), "auto"), table, [3])
    return role.read(table_of(fitted if values is None else values).columns[0])


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["7", "640", "1.250", "31.407"], [7, 640, 1250, 31_407]),
        (["7", "640", "1,251"], [7, 640, 1251]),
        (["1.251", "2.000.000"], [1251, 2e6]),
        (["1.251", "0.500", "7"], [1.251, 0.5, 7]),
        (["1", "2.125", "3"], [1, 2.125, 3]),
        (["1,251", "0,500"], [1.251, 0.5]),
        (["1 251,500", "2,250"], [1251.5, 2.25]),
        (["1.251", "12.500", "0"], [1.251, 12.5, 0]),
        (["2.5", "3,5", "4"], [2.5, 3.5, 4]),
    ],
)
def test_the_column_shows_its_decimal_mark(texts, expected):
    assert_array_equal(read(texts), expected)
    assert [read(texts, [text])[0] for text in texts] == expected


@pytest.mark.parametrize(
    "texts",
    [["7", "12", "1.250"], ["7", "12", "1,251"], ["1,251", "1.251"], ["2.5", "3,5", "1.250"]],
)
def test_a_mark_that_decides_the_order_is_not_guessed(texts):
    with pytest.raises(ValueError, match="'v' holds values such as.*decimal= and thousands="):
        read(texts)


@pytest.mark.parametrize("unit", ["", " kg"])
def test_a_mark_that_decides_only_the_scale_is_refused_once_it_matters(unit):
    commas, points = ([f"{n}{mark}250{unit}" for n in (4, 52, 81)] for mark in ",.")
    assert read(commas, [f"61,500{unit}", f"980{unit}"]).tolist() == [61_500, 980]
    assert (read(commas, [61_500]), read(points, [61.5])) == (61_500, 61.5)
    for fitted, later in [(commas, 61.5), (commas, "61.5"), (points, 61_500), (points, "980")]:
        with pytest.raises(ValueError, match="'v'.*may be 1234 or 1.234"):
            read(fitted, [later])


@pytest.mark.parametrize("unit", ["", "%", " mg"])
def test_a_bound_lies_just_beyond_its_number(unit):
    bounds = ["<10", "10", "≤ 11", "69", ">69", "under 3", "over 80"]
    values = read([text + unit for text in MANY + bounds])[len(MANY) :]
    assert_allclose(values, [10, 10, 11, 69, 69, 3, 80], rtol=1e-5)
    assert values[0] < values[1] < values[3] < values[4]
    assert read(MANY, ["70+"]) > 70


def test_common_words_are_told_apart_and_rare_text_is_not_stored(fit):
    X = pd.DataFrame(
        {"v": [*MANY, *["free", "sold"] * 8, "ask quimby", "5 furlongs", "6 furlongs"]}
    )
    with pytest.warns(UserWarning, match="as missing"):
        model = fit(X, cv=None)
    features = model._fitted.encoder.unscaled(table_of(["Free", "sold", "ask", "12"]))
    assert_array_equal(features, [[np.nan, 1, 0], [np.nan, 0, 1], [np.nan, 0, 0], [12, 0, 0]])
    assert [word in pickle.dumps(model) for word in (b"free", b"quimby", b"furl")] == [1, 0, 0]


def test_words_at_fit_do_not_excuse_a_new_unit():
    with (
        pytest.warns(UserWarning, match="as missing"),
        pytest.raises(ValueError, match="'v' is read as numbers.*'9 g'"),
    ):
        read([*(f"{n} kg" for n in MANY), "unknown"], ["9 g"])


STOCK = np.random.default_rng(0).integers(1, 9000, 200)
WITH_POINTS = [f"{n:,}".replace(",", ".") for n in STOCK]


@pytest.mark.parametrize("unit", ["", " km"])
def test_a_mark_after_whole_numbers_is_for_thousands(unit):
    fitted = [f"{n}{unit}" for n in STOCK] if unit else STOCK
    for texts, expected in [
        (["640", "7.253"], [640, 7253]),
        (["7.250"], [7250]),
        (["7,253"], [7253]),
        (["640.000"], [640]),
    ]:
        assert read(fitted, [text + unit for text in texts]).tolist() == expected
    with pytest.raises(ValueError, match="'v'.*7.000.*thousands="):
        read(fitted, ["7.000" + unit])


def test_thousands_that_read_csv_made_fractions_of_are_refused():
    floats = pd.read_csv(io.StringIO("\n".join(["v", *WITH_POINTS])))["v"]
    for fitted, later in [(STOCK, floats), (STOCK, [7.25]), (floats, floats)]:
        with pytest.raises(ValueError, match="'v'.*thousands="):
            read(fitted, later)


def test_true_fractions_are_not_taken_for_thousands():
    counts = [*range(60), 2000, 9000]
    for later in ([12.5], [12.37], [12.3456], [640.125], [7.253, 4000], [7.253, 0.5]):
        assert read(counts, later).tolist() == later
    assert read(MANY, [7.253]) == 7.253
    rng = np.random.default_rng(0)
    sizes = rng.lognormal(3, 1.5, 500).clip(1, 999)
    for fitted in (sizes.round(3), STOCK / 1000 + 1, [float(f"{size:.4g}") for size in sizes]):
        assert_array_equal(read(fitted), fitted)


def test_a_row_of_totals_is_refused():
    y = np.random.default_rng(0).lognormal(size=30).round(2)
    with pytest.raises(ValueError, match="last row of y is the total"):
        TanhEmbedMLPRegressor().fit(np.arange(31)[:, None], [*y, round(y.sum(), 2)])
