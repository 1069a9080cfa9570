"""However a table arrives, the result is that of the clean frame."""

import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone

from sktabembed import TanhEmbedMLPRegressor

TINY = {"max_epochs": 1, "n_members": 1, "hidden_layer_sizes": [8], "random_state": 0}


def through_csv(X, **options):
    return pd.read_csv(io.StringIO(X.to_csv(index=False, **options)), sep=options.get("sep", ","))


def as_text(pattern):
    return lambda X: X.assign(price=X["price"].map(pattern.format, na_action="ignore"))


VARIANTS = {
    "polars": pl.from_pandas,
    "polars categorical": lambda X: pl.from_pandas(X).cast({"city": pl.Categorical}),
    "pyarrow": pa.Table.from_pandas,
    "pyarrow dictionary": lambda X: pa.Table.from_pandas(X.astype({"city": "category"})),
    "record batch": pa.RecordBatch.from_pandas,
    "nullable": lambda X: X.convert_dtypes(),
    "arrow-backed": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object),
    "sparse columns": lambda X: X.astype({"price": pd.SparseDtype(float)}),
    "other codes": lambda X: X.astype(
        {"city": pd.CategoricalDtype(["Porto", "X", "Oslo", "Lyon"])}
    ),
    "narrow": lambda X: X.astype({"items": "uint8"}),
    "decimals": lambda X: X.assign(weight=X["weight"].astype(str).map(Decimal)),
    "csv": through_csv,
    "all text": lambda X: pd.read_csv(io.StringIO(X.to_csv(index=False)), dtype=str),
    "decimal commas": lambda X: through_csv(X, sep=";", decimal=","),
    "question marks": lambda X: through_csv(X, na_rep="?"),
    "blanks": lambda X: through_csv(X, na_rep=" "),
    "stray spaces": lambda X: as_text(" {} ")(X).assign(city=" " + X["city"]),
    "currency": as_text("${:,.2f}"),
    "trailing currency": lambda X: as_text("{:.2f} €")(X).replace(
        r"(\d)\.(\d\d €)", r"\1,\2", regex=True
    ),
    "upper case": lambda X: X.assign(
        city=X["city"].str.upper(), gift=X["gift"].astype(str).str.upper()
    ),
    "other zone": lambda X: X.assign(sent=X["sent"].dt.tz_convert("Asia/Tokyo")),
    "other resolution": lambda X: X.assign(
        sent=X["sent"].dt.as_unit("s"), wait=X["wait"].dt.as_unit("ms")
    ),
}


@pytest.fixture(scope="module")
def clean(shared_orders):
    X, y = shared_orders
    hours = pd.to_timedelta(np.random.default_rng(1).integers(20_000, size=400), unit="h")
    X = X.assign(
        price=100 * X["price"], sent=pd.Timestamp("2020", tz="UTC") + hours, wait=hours / 60
    )
    X = X.round({"price": 2})
    X.loc[::9, ["city", "sent", "wait"]] = None
    return X, y


@pytest.fixture(scope="module")
def on_clean(clean):
    return TanhEmbedMLPRegressor(input_scale=False, **TINY).fit(*clean)


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_variant_gives_the_clean_result_at_fit_and_at_predict(clean, on_clean, variant):
    X, y = clean
    messy = VARIANTS[variant](X.copy())  # pandas 3.0 overwrites NaT as it converts to Arrow.
    np.testing.assert_allclose(on_clean.predict(messy), on_clean.predict(X), atol=1e-4)
    if variant == "other zone":  # A fit would learn that zone's hours.
        return
    on_messy = clone(on_clean).fit(messy, y)
    assert on_messy.column_roles_ == on_clean.column_roles_
    for frame in (X, messy):
        np.testing.assert_allclose(on_messy.predict(frame), on_clean.predict(X), atol=1e-4)


def test_an_array_of_objects_stands_for_the_frame(clean, on_clean):
    (X, y), model = clean, on_clean
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        np.testing.assert_array_equal(model.predict(X.to_numpy()), model.predict(X))
    from_lists = clone(model).fit(X.to_numpy().tolist(), y)
    np.testing.assert_array_equal(from_lists.predict(X.to_numpy()), model.predict(X))


@pytest.mark.parametrize("gap", [None, np.nan, pd.NA, pd.NaT, "", "N/A"])
def test_a_row_of_gaps_is_predicted_whatever_its_spelling(clean, on_clean, gap):
    X, model = clean[0], on_clean
    row = pd.DataFrame([[gap] * X.shape[1]], columns=X.columns)
    assert model.predict(row) == model.predict(X[:0].reindex([0]))


CELLS = [
    st.floats(-1e30, 1e30),
    st.integers(-(2**40), 2**40),
    st.booleans(),
    st.sampled_from(["a", "B", " b", "", "1", "2,5", "NA", "é", "2020-01-01"]),
    st.datetimes(pd.Timestamp("1900").to_pydatetime(), pd.Timestamp("2200").to_pydatetime()),
]


@st.composite
def tables(draw):
    n = draw(st.integers(1, 25))
    kinds = draw(st.lists(st.sampled_from(CELLS), min_size=1, max_size=4))
    return {
        f"c{j}": draw(st.lists(st.none() | k, min_size=n, max_size=n)) for j, k in enumerate(kinds)
    }


@pytest.mark.filterwarnings("ignore:Column")
@settings(max_examples=60)
@given(tables())
def test_any_frame_gives_finite_predictions_and_the_same_from_pandas_and_polars(columns):
    y = np.arange(len(columns["c0"]))
    frames = pd.DataFrame(columns), pl.DataFrame(columns)
    first, second = (TanhEmbedMLPRegressor(**TINY).fit(X, y).predict(X) for X in frames)
    assert np.isfinite(first).all()
    np.testing.assert_allclose(first, second, atol=1e-4)
