"""A refit on the same columns gives a graph with the same inputs."""

import io

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch

import sktabembed

pytestmark = pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
N_ROWS, NUMBER, STRING = 120, "tensor(double)", "tensor(string)"
DAYS = ["2024-03-15", "2024-04-20", "2024-05-25"]
# For each column: the values that it takes in a usual month, and its input's type.
COLUMNS = {
    "price": (pd.Series([1.5, 2.5, 4.0]), NUMBER),
    "gift": (pd.Series([True, False]), NUMBER),
    "city": (pd.Series(["Lyon", "Oslo"]), STRING),
    "size": (pd.Series(["S", "M"], dtype="category"), STRING),
    "day": (pd.Series(pd.to_datetime(DAYS)), NUMBER),
    "wait": (pd.Series(pd.to_timedelta([1, 2, 5], unit="h")), NUMBER),
    "promo": (pd.Series([0.0, 1.0, 7.0]), NUMBER),
    "zip": (pd.Series(["01", "02"]), STRING),
    "term": (pd.Series(pd.to_datetime(DAYS)), STRING),
    "note": (pd.Series(["a red car", "an old blue bus"]), STRING),
}
DECLARED = {"categorical_features": ["promo", "zip", "term"], "text_features": ["note"]}


def table(rows):
    """Return a table whose columns take these ``rows`` of their values. Row -1 is missing."""
    columns = {
        name: values.reindex(np.where(rows < 0, -1, rows % len(values))).reset_index(drop=True)
        for name, (values, _) in COLUMNS.items()
    }
    X = pd.DataFrame({"x": np.linspace(0, 1, len(rows))} | columns)
    return X.astype({"gift": float}) if rows.max() < 0 else X  # As read_csv would have it.


def export(X, **parameters):
    model = sktabembed.TanhEmbedMLPRegressor(max_epochs=1, n_members=1, **parameters)
    model.fit(X, X["x"]).save(saved := io.BytesIO())
    sktabembed.load(io.BytesIO(saved.getvalue())).to_onnx(file := io.BytesIO())
    return model, file.getvalue()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "rows",
    [np.arange(N_ROWS), np.zeros(N_ROWS, int), np.full(N_ROWS, -1)],
    ids=["varied", "constant", "empty"],
)
def test_the_usual_request_is_served_whatever_the_columns_held(rows):
    session = onnxruntime.InferenceSession(export(table(rows), **DECLARED)[1])
    types = {name: kind for name, (_, kind) in COLUMNS.items()} | {"x": NUMBER}
    assert {column.name: column.type for column in session.get_inputs()} == types
    feed = {name: np.array([1.0] if kind == NUMBER else ["a"]) for name, kind in types.items()}
    assert np.isfinite(session.run(None, feed)[0]).all()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_category_of_numbers_takes_numbers_even_if_every_level_was_too_rare_to_keep():
    X = pd.DataFrame({"x": np.linspace(0, 1, N_ROWS), "shop": np.arange(N_ROWS) // 2})
    model, graph = export(X, categorical_features=["shop"])
    (served,) = onnxruntime.InferenceSession(graph).run(None, {c: X[c].to_numpy(float) for c in X})
    np.testing.assert_allclose(served, model.predict(X), atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_identifier_is_an_input_that_a_request_may_leave_out():
    x, keys = np.linspace(0, 1, N_ROWS), [f"{i * 2654435761:x}z" for i in range(N_ROWS)]
    X = pd.DataFrame({"x": x, "id": np.arange(N_ROWS), "key": keys})
    model, graph = export(X, text_features=None)
    assert model.column_roles_ == {"x": "number", "id": "ignored", "key": "ignored"}
    assert {column.name for column in onnx.load_from_string(graph).graph.input} == set(X)
    session = onnxruntime.InferenceSession(graph)
    assert [column.name for column in session.get_inputs()] == ["x"]
    for feed in {"x": x}, {"x": x, "id": X["id"].to_numpy(float), "key": np.array(keys)}:
        np.testing.assert_allclose(session.run(None, feed)[0], model.predict(X), atol=1e-4)
