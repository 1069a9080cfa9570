"""A value is read alike in any batch, dtype and file, or what it lost is named."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from sktabembed import TanhEmbedMLPRegressor
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.notation import looks_like_number, read_number
from sktabembed._columns.table import join_tables, read_table


def column(values):
    return read_table(pd.DataFrame({"v": values})).columns[0]


@pytest.mark.parametrize(
    "values",
    [
        pd.date_range("2020", periods=3),
        pd.date_range("2020", periods=3, freq="90min", tz="Asia/Tokyo"),
        pd.period_range("2020", periods=3, freq="M"),
        pd.to_timedelta([1, 90, 100_000], "s"),
        pd.cut([1, 5, 9], [0, 2, 6, 10]),
        pd.Categorical([2**60 + 1, 2**60 + 2, 2**60 + 3]),
    ],
    ids=lambda values: str(values.dtype),
)
def test_levels_survive_a_gap_and_a_trip_through_csv(values):
    levels = CategoryColumn.fit(column(values))
    expected = levels.codes(column(values)).tolist()
    assert sorted(expected) == [0, 1, 2]
    gapped = pd.Series(values).reindex(range(4))
    text = pd.read_csv(io.StringIO(pd.DataFrame({"v": values}).to_csv()))["v"]
    assert levels.codes(column(gapped)).tolist() == [*expected, -1]
    assert levels.codes(column(text)).tolist() == expected


def test_true_and_one_do_not_stand_for_each_other():
    levels = CategoryColumn("v", ["1", "True"])
    assert levels.codes(column(np.array([True, 1, None, True], object))).tolist() == [1, 0, -1, 1]


def test_a_level_is_found_at_the_precision_of_its_dtype():
    levels = CategoryColumn("v", ["0.1", "0.7", "123456789"])
    assert levels.codes(column(np.float16([0.7, 0.1]))).tolist() == [1, 0]
    assert levels.codes(column(np.float32([123456789]))).tolist() == [2]


@pytest.mark.parametrize(
    ("levels", "values"),
    [
        (["3.1", "3.10"], [3.1]),
        (["01", "1"], [1]),
        (["16777216", "16777217"], np.float32([16777217])),
        ([str(10**18 + 1), str(10**18 + 2)], [1e18]),
    ],
)
def test_a_dtype_that_merges_levels_is_refused(levels, values):
    with pytest.raises(ValueError, match="'v' holds numbers .* cannot tell apart"):
        CategoryColumn("v", levels).codes(column(values))


@pytest.mark.parametrize("dtype", [">f8", ">i4", "g", "U3", "S3"])
def test_any_width_and_byte_order(fit, dtype):
    X = np.c_[np.arange(30) % 3, np.arange(30)]
    model = fit(X, categorical_features=[0])
    assert_array_equal(model.predict(X.astype(dtype)), model.predict(X))


def test_long_integers_survive_a_mask_a_list_and_a_join():
    codes = [2**60 + 1, 2**60 + 2]
    tables = [
        read_table(np.ma.masked_equal(np.c_[[*codes, 0]], 0)),
        read_table([[code] for code in [*codes, np.nan]]),
        join_tables([read_table(np.c_[codes]), read_table([[np.nan]])]),
    ]
    assert [table.columns[0].values[:2].tolist() for table in tables] == [codes] * 3


def test_a_record_array_is_read_by_its_fields(fit, orders):
    X = orders[0]
    assert_array_equal(
        fit(records := X.to_records(index=False)).predict(records), fit(X).predict(X)
    )


def test_a_plain_number_is_read_alike_beside_decimal_commas(fit):
    model = fit(np.c_[[1.0, 3.5, 4000]])
    assert_array_equal(model.predict([["1.25"], ["3,5"]]), model.predict([[1.25], [3.5]]))
    for other in ("3,5", "998"):
        with pytest.raises(ValueError, match="'x0' holds values such as '1.250'"):
            model.predict([["1.250"], [other]])


def test_a_level_is_found_in_any_width_and_spacing():
    spellings = ["\uff32iga", "\ufeffriga", "RI\u00a0GA\t", "Rigas"]
    assert CategoryColumn("v", ["Oslo", "Riga"]).codes(column(spellings)).tolist() == [1, 1, 1, -1]


def test_the_labels_of_a_series_in_a_list_count(fit, orders):
    X, model = orders[0], fit(orders[0])
    assert_array_equal(model.predict([X.iloc[0], X.iloc[1][::-1]]), model.predict(X[:2]))
    with pytest.raises(ValueError, match="must be in the same order"):
        model.predict([X.iloc[1][::-1]])


def test_another_decimal_mark_is_named(fit):
    with pytest.raises(ValueError, match="'x0' is read as numbers with the decimal mark ','"):
        fit([["1,5"], ["2,25"], ["3"]]).predict([["1.5"]])


def two_files(folder, first, second):
    for i, values in enumerate([first, second]):
        pq.write_table(pa.table({"v": values}), folder / f"{i}.parquet")
    return ds.dataset(folder)


def test_the_first_file_does_not_narrow_the_others(fit, tmp_path):
    wide = pa.table({"v": [2**24 + 0.5, 2**24 + 0.75]})
    model, files = (
        fit(wide, cv=None),
        two_files(tmp_path, pa.array([1, 2], pa.float32()), wide["v"]),
    )
    assert_allclose(model.predict(files)[2:], model.predict(wide), atol=1e-6)
    with pytest.raises(ValueError, match=r"different types for the columns \['v'\].*schema="):
        model.predict(files.filter(ds.field("v").is_valid()))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (pa.array([0, 1], pa.date32()), pa.array([5000, 99_000], pa.timestamp("ms"))),
        (pa.array([False, True]), pa.array([2, 3])),
    ],
)
def test_files_whose_types_differ_in_kind_need_a_schema(fit, tmp_path, first, second):
    model, files = fit(last := pa.table({"v": second}), cv=None), two_files(tmp_path, first, second)
    with pytest.raises(ValueError, match="1.parquet.*Field v.*schema="):
        model.predict(files)
    declared = ds.dataset(tmp_path, schema=last.schema)
    assert_allclose(model.predict(declared)[2:], model.predict(last), atol=1e-6)


def test_a_partition_with_other_columns_is_named_at_predict(fit, tmp_path):
    (tmp_path / "0.csv").write_text("a,b,y\n1,2,3\n")
    (tmp_path / "1.csv").write_text("a,c,y\n1,2,3\n")
    model = fit(pd.DataFrame({"a": [1, 2, 3], "b": [3, 1, 2]}))
    with pytest.raises(ValueError, match=r"partition of X lacks the columns \['b'\]"):
        model.predict(dd.read_csv(tmp_path / "*.csv")).compute()


def test_long_text_is_not_searched_for_a_number():
    """Each of these would take hours if a pattern went back and forth over it."""
    for text in ("1" + " " * 10**6 + "x 1", "1" * 10**6 + "x1"):
        assert read_number(text, ".") is None
        assert not looks_like_number(text)
    assert read_number("$" + " " * 100 + "5", ".") == 5


def test_an_identifier_may_have_gaps(fit):
    X = pd.DataFrame({"x": np.arange(40.0), "user_id": [None, None, *range(38)]})
    assert fit(X).column_roles_["user_id"] == "ignored"


def test_a_file_that_was_split_at_its_decimal_commas_is_named(fit):
    X = pd.read_csv(io.StringIO("a;b\n" + "".join(f"{i},5;1,{i}\n" for i in range(30))))
    with pytest.raises(ValueError, match="only the column 'a;b'.*sep=';'"):
        fit(X)
    with pytest.raises(ValueError, match="were not split"):
        fit(pd.DataFrame({"a": [1, 2], "b": [2, 1]})).predict(X)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([{"a": 1}, {"a": 2}], r"pd.DataFrame\(X\)"),
        (np.zeros((2, 2, 2)), r"reshape\(len\(X\), -1\)"),
        (np.eye(2), "X is an array, which has no column names"),
    ],
)
def test_the_cure_suits_the_container(fit, X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit(X, categorical_features=["a"])


def test_a_row_alone_is_computed_as_in_a_batch(fit):
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = fit(X, hidden_layer_sizes=[256, 256], n_members=5)
    alone = [model.predict(row[None])[0] for row in X[:20]]
    assert_array_equal(alone, [model.predict(X[i : i + 16])[0] for i in range(20)])
    assert_allclose(alone, model.predict(X)[:20], rtol=1e-6)


def test_a_derived_difference_survives_float32():
    X = pd.DataFrame(np.random.default_rng(0).integers(12, size=(600, 2)) / 10, columns=["a", "b"])
    model = TanhEmbedMLPRegressor(max_epochs=3, n_members=1, random_state=0)
    model.fit(X, (X["a"] - X["b"]).abs() < 0.15)
    assert "a - b" in model.derived_features_
    assert_allclose(model.predict(X.astype("float32")), model.predict(X), atol=1e-5)


def test_a_title_above_the_header_is_named(fit):
    text = "Sales,,\na,b,c\n1,2,3\n4,6,5\n"
    model = fit(pd.read_csv(io.StringIO(text), skiprows=1))
    with pytest.raises(ValueError, match="Give read_csv its skiprows="):
        model.predict(pd.read_csv(io.StringIO(text)))
