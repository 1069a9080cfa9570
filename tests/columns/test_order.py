import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import sktabembed
from sktabembed._columns.table import read_table

SIZES = ["S", "M", "L", "XL"]
ROWS = ["XL", "S", "L", None] * 6
ORDERED = pd.DataFrame({"size": pd.Categorical(ROWS, SIZES, ordered=True)})


@pytest.mark.parametrize(
    "X",
    [
        ORDERED,
        pl.DataFrame({"size": ROWS}, {"size": pl.Enum(SIZES)}),
        pa.table(ORDERED),
        pa.table(ORDERED).to_pandas(types_mapper=pd.ArrowDtype),
    ],
    ids=["pandas", "polars", "pyarrow", "arrow-backed"],
)
def test_each_declared_level_has_its_rank(fit, X):
    new = read_table(pd.DataFrame({"size": [*SIZES, "XS", None]}))
    ranks = fit(X)._fitted.encoder.unscaled(new)
    np.testing.assert_array_equal(ranks, np.c_[[0, 1, 2, 3, np.nan, np.nan]])


def test_an_unordered_category_has_no_rank(fit):
    assert fit(pd.DataFrame({"size": pd.Categorical(ROWS, SIZES)}))._fitted.encoder.numbers == []


def test_an_explicit_encoding_adds_no_rank(fit):
    assert fit(ORDERED, category_encoding="codes")._fitted.encoder.numbers == []


@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
def test_ranks_units_and_formats_are_saved_and_served(fit, tmp_path):
    amounts, is_gas = np.arange(24.0), np.arange(24) % 3 == 0
    days = pd.date_range("2024-01-01", periods=24)
    X = ORDERED.assign(
        grade=pd.Categorical([1, 5, 3] * 8, [5, 4, 3, 1], ordered=True),
        range=[f"{a} {'km/kg' if gas else 'kmpl'}" for a, gas in zip(amounts, is_gas, strict=True)],
        day=days.strftime("%d.%m.%Y"),
    )
    with pytest.warns(UserWarning, match="has the units"):
        model = fit(X)
    X.loc[0, ["size", "grade"]] = "M", 4
    model.save(tmp_path / "model")
    restored = sktabembed.load(tmp_path / "model")
    np.testing.assert_array_equal(restored.predict(X), model.predict(X))
    restored.to_onnx(tmp_path / "model.onnx")
    feed = {
        "size": X["size"].astype(object).fillna("").to_numpy(),
        "grade": X["grade"].to_numpy(float),
        "range": np.where(is_gas, np.nan, amounts),
        "range (km/kg)": np.where(is_gas, amounts, np.nan),
        "day": (days - pd.Timestamp(0)).total_seconds().to_numpy(),
    }
    (served,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, feed)
    np.testing.assert_allclose(served, model.predict(X), atol=1e-4)
