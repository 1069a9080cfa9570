import datetime
import io
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import r2_score

from sktabembed import TanhEmbedMLPRegressor
from sktabembed._columns.notation import read_number

pytestmark = pytest.mark.usefixtures("compiled")
BRIEF = {"max_epochs": 15, "n_members": 2, "hidden_layer_sizes": (32, 32), "random_state": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def held_out_score(X, y, **parameters):
    cut = len(y) * 3 // 4
    model = TanhEmbedMLPRegressor(**BRIEF | parameters).fit(X[:cut], y[:cut])
    return r2_score(y[cut:], model.predict(X[cut:]))


def test_roles(orders, quick):
    X, y = orders
    X = X.assign(
        order_id=X.index,
        rank=X.index,
        note=[f"call number {i} back" for i in X.index],
        same=1,
        empty=np.nan,
        day=pd.date_range("2020", periods=400).astype(str),
        postcode=["01234", "75001"] * 200,
        size=[1, 2, 3, 4] * 100,
    )
    roles = TanhEmbedMLPRegressor(categorical_features=["size"], **quick).fit(X, y).column_roles_
    assert roles == {
        **dict.fromkeys(["weight", "price", "items", "rank"], "number"),
        **dict.fromkeys(["city", "gift", "postcode", "size"], "category"),
        **dict.fromkeys(["order_id", "note", "same", "empty"], "ignored"),
        "day": "date",
    }


@pytest.mark.parametrize("declared", [["items"], [2], [-3], [False, False, True, False, False]])
def test_categories_are_declared_by_name_position_or_mask(orders, quick, declared):
    X, y = orders
    model = TanhEmbedMLPRegressor(categorical_features=declared, **quick).fit(X, y)
    assert model.column_roles_["items"] == "category"
    np.testing.assert_array_equal(model.predict(X.astype({"items": float})), model.predict(X))


@pytest.mark.parametrize(
    ("text", "decimal", "expected"),
    [
        ("1,234.5", ".", 1234.5),
        ("1.234,5", ",", 1234.5),
        ("1 234,5 €", ",", 1234.5),
        ("-$12", ".", -12),
        ("($1,200)", ".", -1200),
        ("12.5-", ".", -12.5),
        ("12.5%", ".", 12.5),
        ("1,5e-3", ",", 0.0015),
        ("1,5", ".", None),
        ("0,125", ".", None),
        ("1.5", ",", None),
        ("1.2.3", ".", None),
        ("12 kg", ".", None),
    ],
)
def test_notation(text, decimal, expected):
    assert read_number(text, decimal) == expected


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{}-Mar", "looks like dates"),
        ("Mon 10:{:02}", "looks like dates"),
        ("abc {}.45", "looks like numbers"),
    ],
)
def test_doubtful_text_gets_a_warning_that_names_the_column(orders, quick, pattern, message):
    X, y = orders
    with pytest.warns(UserWarning, match=f"'odd'.*{message}"):
        TanhEmbedMLPRegressor(**quick).fit(X.assign(odd=(X.index % 28 + 1).map(pattern.format)), y)


def test_lists_of_numbers_are_refused(fit):
    vectors = np.random.default_rng(0).normal(size=(30, 12)).round(3).tolist()
    X = pd.DataFrame({"x": range(30), "vector": map(str, vectors)})
    with pytest.raises(ValueError, match="'vector' holds lists of numbers"):
        fit(X)


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("order_id", lambda rng: rng.permutation(300)[:200], "ignored"),
        ("order_id", lambda rng: np.arange(200) ** 2, "ignored"),
        ("CustomerId", lambda rng: rng.choice(9_000_000, 200, replace=False) + 10**6, "ignored"),
        ("Unnamed: 0", lambda rng: rng.choice(9000, 200, replace=False), "ignored"),
        ("bore ID", lambda rng: rng.choice(3000, 200, replace=False), "number"),
        ("index", lambda rng: rng.choice(3000, 200, replace=False), "number"),
    ],
)
def test_a_name_alone_makes_no_identifier(fit, rng, name, values, role):
    assert fit(pd.DataFrame({name: values(rng), "x": range(200)})).column_roles_[name] == role


def test_a_label_of_any_kind_names_a_column(fit):
    X = pd.DataFrame({("a", 1): range(9), ("a", 2): [1, 2, 3] * 3, ("b", 1): ["u v", "v", "w"] * 3})
    model = fit(X, categorical_features=[("a", 2)], text_features=[("b", 1)])
    assert list(model.column_roles_.values()) == ["number", "category", "text"]
    assert fit(X, monotonic_cst={("a", 2): 1})._fitted.encoder.signs == [0, 1, 0]


def test_a_stray_word_among_numbers_is_a_gap_with_a_warning(orders, quick):
    X, y = orders
    worded = X.assign(price=X["price"].astype(object).fillna("on request"))
    with pytest.warns(UserWarning, match=r"'price' is read as numbers, and \['on request'\]"):
        predictions = TanhEmbedMLPRegressor(**quick).fit(worded, y).predict(worded)
    np.testing.assert_array_equal(predictions, TanhEmbedMLPRegressor(**quick).fit(X, y).predict(X))


def test_a_column_that_had_words_may_have_new_ones(fit):
    areas = [*map(str, range(500, 560)), "700 - 900", "2 acres"]
    with pytest.warns(UserWarning, match="'area' is read as numbers"):
        model = fit(pd.DataFrame({"area": areas}))
    new, gap = model.predict(pd.DataFrame({"area": ["600 - 800", None]}))
    assert new == gap
    with pytest.raises(ValueError, match="'area' is read as numbers, but contains"):
        model.predict(pd.DataFrame({"area": [f"{n} ha" for n in range(30)]}))


def test_an_unseen_level_gets_a_neutral_prediction(rng):
    X = pd.DataFrame({"city": rng.choice(["a", "b", "ab", "AB"], 400)})
    y = X["city"].map({"a": 0, "b": 10, "ab": 0, "AB": 10})
    model = TanhEmbedMLPRegressor(**BRIEF).fit(X, y)
    new, respelt, ambiguous = model.predict(pd.DataFrame({"city": ["c", " B", "Ab"]}))
    assert new == ambiguous == pytest.approx(5, abs=2)
    assert respelt == pytest.approx(10, abs=1)


def test_an_accent_matches_however_it_is_stored(quick):
    model = TanhEmbedMLPRegressor(**quick).fit([["S\u00e3o"], ["Rio"]] * 3, [0, 1] * 3)
    assert (
        model.predict([["Sa\u0303o"]]) == model.predict([["S\u00e3o"]]) != model.predict([["Sao"]])
    )


def test_a_file_whose_columns_were_not_split_is_refused(orders):
    X, y = orders
    with pytest.raises(ValueError, match="'weight;price;items;city;gift'.*sep="):
        TanhEmbedMLPRegressor().fit(pd.read_csv(io.StringIO(X.to_csv(sep=";", index=False))), y)


@pytest.mark.parametrize("library", [partial(pd.DataFrame, dtype="Int64"), pl.DataFrame, pa.table])
def test_a_gap_does_not_merge_long_integer_codes(quick, library):
    codes = [10**18 + 1, 10**18 + 2]
    model = TanhEmbedMLPRegressor(categorical_features=["s"], **quick)
    model.fit(library({"s": codes}), [0, 1])
    with_gap = model.predict(library({"s": [*codes, None]}))
    np.testing.assert_array_equal(with_gap[:2], model.predict(library({"s": codes})))


def test_a_level_survives_a_cast_to_float32(quick):
    X = np.c_[[0.1, 0.2, 0.5]]
    model = TanhEmbedMLPRegressor(categorical_features=[0], **quick).fit(X, [0, 1, 2])
    np.testing.assert_array_equal(model.predict(X.astype(np.float32)), model.predict(X))


def test_a_real_number_is_not_read_in_the_notation_of_its_column(quick):
    model = TanhEmbedMLPRegressor(**quick).fit([["0,5 €"], [1.125], ["2,5 €"]], [0, 1, 2])
    assert model.predict([[1.125], [None]])[0] == model.predict([["1,125 €"], [None]])[0]
    with pytest.raises(ValueError, match="'x0' mixes the units"):
        model.predict([["$1,5"]])


@pytest.mark.parametrize(
    ("column", "role"),
    [
        ([f"{i:06}" for i in range(30)], "number"),
        (pd.Categorical(np.arange(30) / 7), "number"),
        (pd.period_range("2020", periods=30, freq="M").astype(str), "date"),
        (pd.array([datetime.date(9999, 12, i + 1) for i in range(30)], "date32[pyarrow]"), "date"),
        (pd.array(np.arange(30).astype("m8[ns]"), "duration[ns][pyarrow]"), "number"),
        ([f"{200_000 + i} days 00:00:00" for i in range(30)], "number"),
    ],
)
def test_distinct_values_with_an_order_are_not_taken_for_identifiers(quick, column, role):
    model = TanhEmbedMLPRegressor(**quick).fit(pd.DataFrame({"v": column}), np.arange(30))
    assert model.column_roles_ == {"v": role}


def test_a_gap_carries_information(rng):
    x = rng.normal(size=600)
    gaps = rng.random(600) < 0.3
    assert held_out_score(np.c_[np.where(gaps, np.nan, x)], 1.0 * gaps) > 0.95


def test_dates_give_calendar_cycles_that_carry_into_the_future():
    X = pd.DataFrame({"time": pd.date_range("2021", periods=2000, freq="7h")})
    y = (X["time"].dt.dayofweek >= 5) + 1.0 * (X["time"].dt.hour >= 12)
    assert held_out_score(X, y) > 0.9


def test_dates_with_and_without_a_zone_are_not_confused(quick):
    X = pd.DataFrame({"time": pd.date_range("2021", periods=9, tz="Asia/Tokyo")})
    model = TanhEmbedMLPRegressor(**quick).fit(X, np.arange(9))
    with pytest.raises(ValueError, match="'time' has dates with a time zone and dates without"):
        model.predict(X.assign(time=X["time"].dt.tz_localize(None)))


def test_thousands_of_levels_are_learnt_without_a_column_each(rng):
    levels = rng.integers(1500, size=12_000)
    X = pd.DataFrame({"shop": [f"s{level}" for level in levels]})
    y = rng.normal(size=1500)[levels] + rng.normal(0, 0.3, 12_000)
    assert held_out_score(X, y, max_epochs=4) > 0.8
    assert TanhEmbedMLPRegressor(**BRIEF | {"max_epochs": 1}).fit(X, y).n_parameters_ < 10_000


def test_many_meaningless_levels_do_no_harm(rng):
    X = pd.DataFrame({"x": rng.normal(size=2000), "shop": rng.integers(700, size=2000)})
    y = X["x"] + rng.normal(0, 0.5, 2000)
    assert held_out_score(X, y, categorical_features=["shop"]) > held_out_score(X[["x"]], y) - 0.02


@pytest.mark.parametrize(
    "distort",
    [
        lambda x: 1e9 + x,
        lambda x: 1e-12 * x,
        lambda x: np.r_[1e30, x[1:]],
        lambda x: np.r_[1e308, -1e308, x[2:]],
        lambda x: (x * 40).clip(-128, 127).astype(np.int8),
        lambda x: (x * 1e4).astype(np.float16),
    ],
)
def test_extreme_but_finite_numbers(rng, distort):
    x = rng.normal(size=400)
    assert held_out_score(np.c_[distort(x)], x) > 0.9


def test_a_table_smaller_than_a_batch_is_learnt(rng):
    x = rng.normal(size=250)
    model = TanhEmbedMLPRegressor(random_state=0).fit(np.c_[x[:50]], 2 * x[:50])
    assert model.score(np.c_[x[50:]], 2 * x[50:]) > 0.9


def test_more_columns_than_rows(rng):
    signal = rng.normal(size=(60, 1))
    assert held_out_score(signal + rng.normal(size=(60, 200)), signal[:, 0]) > 0.6


def test_per_cents_are_not_mistaken_for_fractions(quick):
    y = np.arange(30) % 5
    fractions, per_cents = pd.DataFrame({"rate": y / 10}), pd.DataFrame({"rate": y * 10})
    written = per_cents.astype(str) + "%"
    with pytest.raises(ValueError, match="'rate' has per cent signs, and had none at fit"):
        TanhEmbedMLPRegressor(**quick).fit(fractions, y).predict(written)
    model = TanhEmbedMLPRegressor(**quick).fit(written, y)
    for bare in (per_cents, per_cents.astype(str), written.replace("10%", "10")):
        np.testing.assert_array_equal(model.predict(bare), model.predict(written))
    for bare in (fractions, fractions.astype(str), written.replace("10%", "0.1")):
        with pytest.raises(ValueError, match="'rate' had per cent signs.*may be fractions"):
            model.predict(bare)


def test_an_index_that_pyarrow_stored_is_ignored(orders, quick):
    X = orders[0].sample(frac=1, random_state=0)
    model = TanhEmbedMLPRegressor(**quick).fit(pa.Table.from_pandas(X), X["weight"])
    assert model.column_roles_["__index_level_0__"] == "ignored"
