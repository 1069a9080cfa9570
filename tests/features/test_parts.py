import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch

from sktabembed import TanhEmbedMLPRegressor
from sktabembed._columns.roles import TextColumn
from sktabembed._columns.table import read_table
from sktabembed._columns.text import has_parts
from sktabembed._features.column_steps import StringParts
from sktabembed._features.steps import TypedTable

COLUMNS = [TextColumn("seat")]


def parts_of(fitted, new):
    step = StringParts(0)
    tables = [TypedTable(COLUMNS, read_table(pd.DataFrame({"seat": v}))) for v in (fitted, new)]
    step.fit(tables[0], None)
    names = [feature.name for feature in step.features(COLUMNS)]
    return dict(zip(names, step.transform(tables[1], None), strict=True))


def test_parts_are_numbers_and_levels_and_constant_ones_are_dropped():
    seats = [f"{'AB'[i % 2]}/{i}/X-7" for i in range(30)]
    parts = parts_of(seats, ["B/45/X-7", "Q/007", "A", None])
    expected = {"seat (number 1)": [45, 7, np.nan, np.nan], "seat (letters 1)": [1, -1, 0, -1]}
    np.testing.assert_equal(parts, expected)


@pytest.mark.parametrize(
    ("form", "text", "expected"),
    [
        ("{}-{}", "12-34", [12, 34]),
        ("{:04}_{:02}", "0013_01", [13, 1]),
        ("({}.5, -{})", "(-1.25, -3)", [-1.25, -3]),
        ("10.{}.{}", "10.4.20", [4, 20]),
    ],
)
def test_the_column_decides_what_points_and_hyphens_mean(form, text, expected):
    parts = parts_of([form.format(i, i % 3) for i in range(30)], [text])
    assert np.concatenate(list(parts.values())).tolist() == expected


def test_structure_needs_two_parts_that_vary():
    assert has_parts([f"{'CD'[i % 2]}-{i}" for i in range(50)])
    assert not has_parts([f"C-{i}" for i in range(50)])
    assert not has_parts([f"{i}-{7 * i}" for i in range(50)])


def test_decimals_and_numbers_among_ranges_are_no_serial_numbers():
    assert has_parts([f"POINT (-73.{i:03} 40.{7 * i:03})" for i in range(50)])
    assert has_parts([f"{i / 10}/5" for i in range(10, 50)])
    assert has_parts([str(i) if i % 4 else f"{i} - {i + 300}" for i in range(50)])
    assert not has_parts([f"{i:05}" for i in range(50)])


@pytest.mark.parametrize(("n_numbers", "role"), [(100_000, "text"), (100, "category")])
@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
def test_parts_are_learnt_stored_and_served(tmp_path, n_numbers, role):
    rng = np.random.default_rng(0)
    decks, numbers = rng.choice(list("ABÉ"), 500), rng.integers(n_numbers, size=500)
    X = pd.DataFrame({"seat": [f"{d}/{n}" for d, n in zip(decks, numbers, strict=True)]})
    y = (decks == "É") + 2.0 * numbers / n_numbers
    model = TanhEmbedMLPRegressor(max_epochs=20, n_members=1, random_state=0).fit(X[:400], y[:400])
    model = pickle.loads(pickle.dumps(model))
    assert model.column_roles_ == {"seat": role}
    assert model.score(X[400:], y[400:]) > 0.9

    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    odd = ["", "NaN", "Z", "/7", "A/" + "9" * 400, "É/3.5/x/1/2/3/4/5"]
    for seats in (odd + X["seat"][390:410].tolist(), [""], ["A"]):
        (served,) = session.run(None, {"seat": np.array(seats, dtype=object)})
        np.testing.assert_allclose(served, model.predict(pd.DataFrame({"seat": seats})), atol=1e-5)
    assert session.run(None, {"seat": np.array([], dtype=object)})[0].size == 0


@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
def test_a_category_whose_levels_are_all_rare_is_served_by_its_parts(tmp_path, quick):
    X = pd.DataFrame({"seat": [f"{'ABC'[i % 3]}/{i}" for i in range(60)] * 2})
    model = TanhEmbedMLPRegressor(**quick).fit(X, np.arange(120) % 7)
    assert model.column_roles_ == {"seat": "category"}
    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    (served,) = session.run(None, {"seat": X["seat"].to_numpy(object)})
    np.testing.assert_allclose(served, model.predict(X), atol=1e-5)
