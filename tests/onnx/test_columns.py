"""A graph reads each kind of column as ``predict`` does."""

import io
import locale

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose

from sktabembed import TabEmbedRegressor
from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.table import RawColumn
from sktabembed._onnx.columns import level_codes
from sktabembed._onnx.graph import Graph
from sktabembed.backbones import MLP

pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
N = 120


def rows(start):
    days = pd.date_range(start, periods=N, freq="7h", tz="Europe/Oslo")
    months = pd.date_range("2015", periods=N, freq="MS")
    return pd.DataFrame(
        {
            "zoned": days,
            "offsets": days.astype(str),
            "day": days.strftime("%Y%m%d").astype(int),
            "minute": days.strftime("%Y%m%d%H%M").astype(int),
            "month": months.strftime("%Y%m").astype(int),
            "dotted": months.strftime("%m.%Y").astype(float),
            "price": [["free", "sold"][i % 2] if i < 8 else str(i) for i in range(N)],
            "place": [f"({i / 200 - 0.3:.3f}, {i % 7}.{i:03})" for i in range(N)],
        }
    )


@pytest.fixture(scope="module")
def served():
    """A session, its inputs for rows around a change of the clocks, and their predictions."""
    model = TabEmbedRegressor(embedding="none", backbone=MLP(hidden_layer_sizes=[8]), cv=None)
    with pytest.warns(UserWarning, match="as missing"):
        model.set_params(max_epochs=2, n_members=1).fit(rows("2024-03-01"), np.arange(N) % 5)
    model.to_onnx(file := io.BytesIO())
    X = rows("2024-03-10")
    X.loc[0, ["day", "month"]] = np.nan
    X.loc[1, "day"] = 99_991_231
    seconds = (X["zoned"] - pd.Timestamp(0, tz="UTC")).dt.total_seconds()
    columns = dict(X[["day", "minute", "month", "dotted"]]) | {
        "zoned": seconds,
        "offsets": seconds,
        "offsets (UTC offset)": [day.utcoffset().seconds for day in X["zoned"]],
        "price": pd.to_numeric(X["price"], errors="coerce"),
        "price is free": X["price"] == "free",
        "price is sold": X["price"] == "sold",
    }
    feed = {name: np.array(values, float) for name, values in columns.items()}
    feed["place"] = X["place"].to_numpy(object)
    return onnxruntime.InferenceSession(file.getvalue()), feed, model.predict(X)


def test_dates_words_and_decimals(served):
    session, feed, expected = served
    assert_allclose(session.run(None, feed)[0], expected, atol=1e-5)
    days = pd.to_datetime(feed["day"][2:].astype(int).astype(str)) - pd.Timestamp(0)
    later = {name: values[2:] for name, values in feed.items()}
    in_seconds = later | {"day": days.total_seconds().to_numpy()}
    assert_allclose(session.run(None, in_seconds)[0], expected[2:], atol=1e-5)


def test_decimals_do_not_follow_the_locale(served):
    (session, feed, expected), before = served, locale.setlocale(locale.LC_NUMERIC)
    try:
        locale.setlocale(locale.LC_NUMERIC, "de_DE.UTF-8")
        assert_allclose(session.run(None, feed)[0], expected, atol=1e-5)
    except locale.Error:
        pytest.skip("needs the locale de_DE.UTF-8")
    finally:
        locale.setlocale(locale.LC_NUMERIC, before)


def test_infinity_is_refused(served):
    session, feed, _ = served
    with pytest.raises(Exception, match="an input is infinite"):
        session.run(None, feed | {"price": np.full(N, np.inf)})


@pytest.mark.parametrize("n_more", [0, 600])
def test_standard_operators_match_every_spelling_of_a_level(n_more):
    levels = ["New York", "ab", "AB", "Zürich", "C++ (a|b)", "Straße", "7", "yes", "Δελφοι", ""]
    column = CategoryColumn("v", levels + [f"shop {i}" for i in range(n_more)], is_text=True)
    spellings = ["new  york\t", "NEWYORK", "Ab", "AB", " ZU\u0308RICH", "c++(A|B)", "STRASSE"]
    spellings += [
        "\uff2eew York",
        "7.0",
        "TRUE",
        "Δελφοι".upper(),
        " n/A",
        " ",
        "York",
        "SHOP 599 ",
        "Shop1",
    ]
    graph, strings = Graph(), np.array(spellings, dtype=object)
    graph.output("codes", level_codes(graph, column), onnx.TensorProto.INT64, ())
    model = graph.finish()
    assert {opset.domain for opset in model.opset_import} == {"", "ai.onnx.ml"}
    session = onnxruntime.InferenceSession(model.SerializeToString())
    codes = session.run(None, {"v": strings})[0].tolist()
    assert codes[:14] == [0, 0, -1, 2, 3, 4, 5, 0, 6, 7, 8, 9, 9, -1]
    assert codes == column.codes(RawColumn("v", strings)).tolist()
    assert session.run(None, {"v": strings[:0]})[0].size == 0
