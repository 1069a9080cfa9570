import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from sktabembed._columns.roles import infer_roles, learn_columns
from sktabembed._columns.table import read_table

VALUES = np.arange(1, 41) * 37.5


def table_of(values):
    return read_table(pd.DataFrame({"v": values, "other": range(len(values))}))


def role_of(values):
    return learn_columns(infer_roles(table := table_of(values), "auto"), table, [1])[0]


def read(role, values):
    return role.read(table_of(values).columns[0])


@pytest.mark.parametrize(
    "pattern",
    ["{} bhp", "{}kg", "{:,} square feet", "{} m²", "{} l/100km", "{}°C", "CAD {}", "${}/month"],
)
def test_the_number_is_read_without_its_unit(pattern):
    texts = list(map(pattern.format, VALUES))
    role = role_of(texts)
    assert_array_equal(read(role, [*texts, None]), [*VALUES, np.nan])
    assert_array_equal(read(role, VALUES), VALUES)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["998 CC", "1,248 CC", "2,179 cc"], [998, 1248, 2179]),
        (["998 ccm", "1.248 ccm", "2.170 ccm"], [998, 1248, 2170]),
        (["$1,200", "$80", "$15,000"], [1200, 80, 15000]),
        (["1,5 Kg", "2 kg", "-3 kgs", "0"], [1.5, 2, -3, 0]),
        (["1st", "2nd", "3rd", "11th"], [1, 2, 3, 11]),
    ],
)
def test_spellings_of_one_unit(texts, expected):
    role = role_of(texts)
    assert [read(role, [text])[0] for text in texts] == expected


@pytest.mark.filterwarnings("ignore:.*looks like numbers")
@pytest.mark.parametrize(
    "texts",
    [
        [f"{row}{seat}" for row in range(1, 9) for seat in "ABCDEF"],
        [f"PC {number}" for number in range(30)],
        [f"{number:03}X" for number in range(30)],
        ["36 months", "60 months"],
        ["3.1", "3.9", "3.10"],
        ["12-3456", "45-1000", "07-8812"],
        ["0", "1", "2", "3+"],
        ["< 1 year", "2 years", "3 years", "10+ years"],
    ],
)
def test_labels_stay_labels(texts):
    assert set(role_of(3 * texts).levels) == set(texts)


def test_a_version_does_not_match_its_namesake():
    codes = role_of(["3.9", "3.10", "3.11"]).codes(table_of(["3.1", "3.10"]).columns[0])
    assert codes.tolist() == [-1, 0]


@pytest.mark.parametrize("texts", [["2 MW"], ["2 W", "2 mW"], ["2000", "2 mW"]])
def test_another_unit_at_predict_is_refused(texts):
    with pytest.raises(ValueError, match=f"'v'.*{texts[0]}"):
        read(role_of(["1 mW", "2 mW", "3 mW"]), texts)


def test_a_word_among_measures_is_missing():
    with pytest.warns(UserWarning, match=r"\['off'\] as missing"):
        assert_array_equal(read(role_of(["1 mW", "2 mW", "3 mW"]), ["off", "2 mW"]), [np.nan, 2])


def test_a_rare_unit_is_not_dropped_among_bare_numbers():
    with pytest.warns(UserWarning, match="has the units"):
        assert role_of([*map(str, VALUES), "2k", "3k", "4k"]).units == ["", "k"]


@pytest.mark.parametrize("units", [("{} kmpl", "{} km/kg"), ("${}", "€{}"), ("{}k", "{}")])
def test_two_units_are_kept_apart(fit, units):
    X = pd.DataFrame({"v": [*map(units[0].format, VALUES), *map(units[1].format, VALUES[:9])]})
    with pytest.warns(UserWarning, match="'v' has the units") as caught:
        model = fit(X)
    assert len(caught) == 1
    features = model._fitted.encoder.unscaled(read_table(X.iloc[[1, 41]]))
    assert_array_equal(features, [[75, np.nan, 0], [np.nan, 75, 1]])


def test_all_columns_may_be_declared_categories(fit):
    X = pd.DataFrame({"power": ["1 hp", "2 hp", "3 hp"], "code": [7, 8, 9]})
    assert set(fit(X, categorical_features="all").column_roles_.values()) == {"category"}
