"""``partial_fit`` learns what its first chunk did not show."""

import io
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore:Column .* runs from")

N = 300
SMALL = {"n_members": 1, "max_epochs": 10, "random_state": 0}
RNG = np.random.default_rng(0)
NORMAL, KINDS = RNG.normal(size=N), RNG.integers(4, size=N)
CROPS = np.array(["barley", "oats", "rye", "spelt"])
# A column in the first chunk, the same column later, and its effect on the target.
CHANGES = {
    "levels": (CROPS[KINDS % 2], CROPS[KINDS], lambda crop: 3.0 * (crop == "rye")),
    "constant": (0, NORMAL, lambda x: 2 * x.abs()),
    "constant_word": ("oats", CROPS[KINDS], lambda crop: 3.0 * (crop == "rye")),
    "empty": (None, NORMAL, lambda x: 2 * x.astype(float).fillna(0)),
    "gaps": (NORMAL, np.where(KINDS == 0, np.nan, NORMAL), lambda x: 3.0 * x.isna()),
    "third_value": (KINDS % 2, 10 * KINDS, lambda x: 3.0 * (x == 20)),
    "range": (KINDS / 3, 50 + 10 * KINDS, lambda x: 3.0 * (x == 70)),
}


def fields(late):
    """A frame whose later form has every kind of change at once, and a target."""
    columns = {
        name: np.roll(np.broadcast_to(own[late], N), i)
        for i, (name, own) in enumerate(CHANGES.items())
    }
    X = pd.DataFrame(columns | {"rain": np.roll(NORMAL, 50)})
    return X, X["rain"] + sum(own[2](X[name]) for name, own in CHANGES.items())


def farms(numbers, seed):
    """A row for each of these farms, whose yield is 1 for every third and else 0."""
    rain = np.random.default_rng(seed).normal(size=len(numbers))
    names = ["".join(chr(97 + int(digit)) for digit in f"{number:05}") for number in numbers]
    return pd.DataFrame({"farm": names, "rain": rain}), 1.0 * (np.array(numbers) % 3 == 0)


def stored(model):
    model.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("start", ["partial_fit", "fit"])
@pytest.mark.parametrize("change", CHANGES)
def test_what_comes_later_is_learnt(change, start):
    first, later, effect = CHANGES[change]
    model, rain = TanhEmbedMLPRegressor(batch_size=50, **SMALL), np.roll(NORMAL, 1)
    for values, method in [(first, start)] + [(later, "partial_fit")] * 12:
        X = pd.DataFrame({"field": values, "rain": rain})
        getattr(model, method)(X, y := rain / 2 + effect(X["field"]))
    assert model.score(X, y) > 0.9
    assert model.feature_importances_[0] > 0.5


@pytest.mark.parametrize("values", [(2031, 2032), ("spring", "autumn")])
def test_a_column_that_is_constant_within_each_chunk_is_learnt(values):
    model = TanhEmbedMLPRegressor(batch_size=50, **SMALL)
    chunks = [pd.DataFrame({"season": value, "rain": NORMAL}) for value in values]
    model.partial_fit(chunks[0], NORMAL).partial_fit(chunks[1], NORMAL + 2)
    assert model.column_roles_["season"] != "ignored"
    for _ in range(8):
        model.partial_fit(pd.concat(chunks), np.r_[NORMAL, NORMAL + 2])
    assert np.mean(model.predict(chunks[1]) - model.predict(chunks[0])) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize(
    ("start", "first"),
    [("partial_fit", 600), ("partial_fit", 4), ("fit", 100)],
    ids=["wide", "narrow at first", "after statistics"],
)
def test_hundreds_of_levels_are_told_apart(start, first):
    model = TanhEmbedMLPRegressor(text_features=None, **SMALL)
    getattr(model, start)(*farms(np.arange(1800) % first, 0))
    for seed in range(1, 9):
        model.partial_fit(*farms(np.arange(1800) % 600, seed))
    assert model.score(*farms(range(600), 9)) > 0.9


def test_levels_that_come_once_a_chunk_are_counted_and_identifiers_stay_ignored():
    model = TanhEmbedMLPRegressor(text_features=None, batch_size=30, **SMALL)
    roles = []
    for day in range(15):
        X, y = farms(range(90), day)
        model.partial_fit(
            X := X.assign(ticket=farms(range(90 * day, 90 * day + 90), 0)[0]["farm"]), y
        )
        roles.append(model.column_roles_["farm"])
    assert roles[:3] == ["ignored", "ignored", "category"]
    assert model.column_roles_["ticket"] == "ignored"
    assert model.score(X, y) > 0.9


def test_a_level_is_stored_only_once_three_distinct_rows_have_had_it():
    def chunk(seed):
        X = pd.DataFrame({"crop": CROPS[KINDS], "note": None, "rain": np.roll(NORMAL, seed)})
        X.loc[0, ["crop", "note"]] = "quinoa", "flooded"
        return X, X["rain"]

    model = TanhEmbedMLPRegressor(**SMALL)
    for seed in (0, 0, 0, 1, 0, 1):
        model = load(io.BytesIO(stored(model.partial_fit(*chunk(seed)))))
        assert not any(word in stored(model) for word in (b"quinoa", b"flooded"))
    assert all(word in stored(model.partial_fit(*chunk(2))) for word in (b"quinoa", b"flooded"))


def test_the_counts_of_rare_levels_are_bounded(monkeypatch):
    monkeypatch.setattr("sktabembed._features.growth.MAX_PENDING_ROWS", 50)
    model = TanhEmbedMLPRegressor(text_features=None, **SMALL)
    sizes = [len(stored(model.partial_fit(*farms(range(i, i + 900), i)))) for i in (0, 900, 1800)]
    assert sizes[2] - sizes[0] < 1000


def test_a_stream_of_single_rows_finds_its_columns():
    model = TanhEmbedMLPClassifier(**SMALL)
    X = pd.DataFrame({"crop": CROPS[KINDS], "rain": NORMAL})
    for row in range(30):
        model.partial_fit(X[row : row + 1], [KINDS[row] % 2], classes=[0, 1])
    assert model.column_roles_ == {"crop": "category", "rain": "number"}
    assert np.unique(model.predict_proba(X.assign(rain=0))[:, 1]).size == len(CROPS)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"backbone": "tabm"},
        {"backbone": "realmlp"},
        {"embedding": "dense"},
        {"embedding": "ple", "category_encoding": "lookup"},
        {"type_embedding": "gating", "positional_embedding": "pre_concat"},
    ],
    ids=str,
)
def test_growth_alone_moves_no_prediction(options):
    X, y = fields(late=False)
    model = TabEmbedRegressor(ema_decay=None, **SMALL, **options)
    for _ in range(5):
        model.partial_fit(X, y)
    rows = pd.concat([X, X.assign(levels="rye")])
    before = model.predict(rows)
    model.set_params(learning_rate=1e-12).partial_fit(*fields(late=True))
    assert before.std() > 0.1
    np.testing.assert_allclose(model.predict(rows), before, atol=0.02)


def test_a_grown_model_goes_on_unchanged_through_a_pickle_and_a_file(each_step):
    model = TanhEmbedMLPRegressor(**SMALL).partial_fit(*fields(False)).partial_fit(*fields(True))
    X, y = fields(late=True)
    copies = [pickle.loads(pickle.dumps(model)), load(io.BytesIO(stored(model)))]
    expected = model.partial_fit(X, y).predict(X)
    assert model.training_step_ == each_step
    for copy in copies:
        np.testing.assert_array_equal(copy.partial_fit(X, y).predict(X), expected)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
def test_a_grown_model_is_exported_and_explained(monkeypatch):
    onnxruntime = pytest.importorskip("onnxruntime")
    monkeypatch.setattr("sktabembed._model.growth.MAX_GROWN_ONE_HOT", 3)
    model, (X, y) = TanhEmbedMLPRegressor(**SMALL).fit(*fields(late=False)), fields(late=True)
    for _ in range(8):
        model.partial_fit(X, y)
    model.to_onnx(graph := io.BytesIO())
    feed = {c: X[c].to_numpy(object if X[c].dtype.kind in "OT" else float) for c in X}
    (served,) = onnxruntime.InferenceSession(graph.getvalue()).run(None, feed)
    np.testing.assert_allclose(served, model.predict(X), atol=1e-3)
    result = model.explain(X[:20])
    np.testing.assert_allclose(result.base_values + result["values"].sum(1), served[:20], atol=1e-3)
    empty = result["values"][:, result.feature_names.index("empty")]
    assert np.corrcoef(empty, X["empty"][:20])[0, 1] > 0.9


def test_constraints_hold_for_new_inputs():
    names = ["constant", "third_value", "range"]
    model = TanhEmbedMLPRegressor(monotonic_cst=dict.fromkeys(names, 1), **SMALL)
    model.partial_fit(*fields(late=False))
    X, y = fields(late=True)
    for _ in range(4):
        model.partial_fit(X, y)
    for name in names:
        rows = X.iloc[[0] * 50].assign(**{name: np.linspace(X[name].min(), X[name].max(), 50)})
        rises = np.diff(model.predict(rows))
        assert rises.min() >= -1e-6 < 0 < rises.sum()


def test_a_target_that_leaves_its_scale_is_followed():
    model = TanhEmbedMLPRegressor(batch_size=50, **SMALL)
    X = pd.DataFrame({"irrigated": KINDS % 2, "rain": NORMAL})
    model.partial_fit(X.assign(irrigated=0), NORMAL)
    with pytest.warns(UserWarning, match="Much of y lies far"):
        model.partial_fit(X, y := NORMAL + 5000 * X["irrigated"])
    for _ in range(8):
        model.partial_fit(X, y)
    assert model.score(X, y) > 0.95


class Line:
    def build(self, info):
        return nn.Linear(info.d_in, info.d_out)


def test_a_module_that_cannot_grow_is_refused_and_nothing_changes():
    first, later = (fields(late)[0][["levels", "rain"]] for late in (False, True))
    model = TabEmbedRegressor(backbone=Line(), **SMALL).partial_fit(first, NORMAL)
    twin = pickle.loads(pickle.dumps(model))
    with pytest.raises(ValueError, match=r"\['levels'\].*category_encoding='lookup'"):
        model.partial_fit(later, NORMAL)
    expected = twin.partial_fit(first, NORMAL).predict(later)
    np.testing.assert_array_equal(model.partial_fit(first, NORMAL).predict(later), expected)
    cured = TabEmbedRegressor(backbone=Line(), category_encoding="lookup", **SMALL)
    cured.partial_fit(first, NORMAL).partial_fit(later, NORMAL)


def filling(n_filled, write):
    """A chunk whose column "late" has so many values, which tell the target."""
    amounts, is_filled = RNG.integers(1, 2000, 200), np.arange(200) < n_filled
    X = pd.DataFrame(
        {"x": RNG.normal(size=200), "late": np.where(is_filled, list(map(write, amounts)), None)}
    )
    return X, X["x"] + is_filled * amounts / 100


@pytest.mark.parametrize("starts", [[0, 2], [2], [1, 1, 2]])
def test_a_column_that_begins_with_a_few_values_is_read_once_it_has_more(starts):
    model = TanhEmbedMLPRegressor(n_members=2, random_state=0)
    for n_filled in starts + [200] * 15:
        model.partial_fit(*filling(n_filled, "{} g".format))
    assert model.column_roles_["late"] == "number"
    assert model.score(*filling(200, "{} g".format)) > 0.8


def test_a_category_that_turns_out_to_be_a_measure_is_refused_by_name():
    model = TanhEmbedMLPRegressor(n_members=1).partial_fit(*filling(5, lambda _: "640 g"))
    with pytest.raises(ValueError, match="'late' began with so few values"):
        model.partial_fit(*filling(200, "{} g".format))
    assert (
        model.set_params(categorical_features=["late"]).partial_fit(*filling(200, str)).n_iter_ == 2
    )
