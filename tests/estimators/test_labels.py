"""Targets in any container, and labels of any type."""

import datetime as dt
import io
import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.naive_bayes import GaussianNB

import sktabembed
from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed.model_selection import FoldEnsemble

X = pd.DataFrame({"x": np.random.default_rng(0).normal(size=60)})
CODES = (X["x"] > 0).to_numpy(int)
DAYS = [dt.date(2024, 1, 1), dt.date(2025, 1, 1)]
LABELS = {
    "bytes": [[b"a\x00", b"b"][code] for code in CODES],
    "bytes array": np.array([b"a", b"b"])[CODES],
    "big-endian": (CODES + 3).astype(">i4"),
    "float16": CODES.astype(np.float16),
    "dates": pd.Series(DAYS)[CODES].to_numpy(),
    "datetime64": np.array(DAYS, "M8[ns]")[CODES],
    "zoned": pd.Series(pd.to_datetime(DAYS).tz_localize("Asia/Tokyo")[CODES]),
    "periods": pd.Series(pd.PeriodIndex(["2024Q1", "2024Q2"], freq="Q")[CODES]),
    "durations": pd.Series(pd.to_timedelta(CODES, "D")),
    "decimals": np.array([Decimal("0.5"), Decimal(2)])[CODES],
    "intervals": pd.cut(X["x"], [-9, 0, 9]),
    "arrow text": pa.array(np.array(["p", "q"])[CODES]),
    "arrow dictionary": pa.array(np.array(["p", "q"])[CODES]).dictionary_encode(),
    "polars dates": pl.Series(DAYS).gather(CODES),
}


@pytest.fixture(scope="module")
def by_codes():
    model = TanhEmbedMLPClassifier(max_epochs=2, n_members=1, scoring="accuracy", random_state=0)
    return model.fit(X, CODES)


@pytest.mark.parametrize("name", LABELS)
def test_any_labels_do_what_their_codes_do(by_codes, name):
    y = LABELS[name]
    model = TanhEmbedMLPClassifier(**by_codes.get_params()).fit(X, y)
    model.save(file := io.BytesIO())
    restored = sktabembed.load(io.BytesIO(file.getvalue()))
    assert list(restored.predict(X)) == list(model.classes_[by_codes.predict(X)])
    assert restored.score(X, y, np.arange(60)) == by_codes.score(X, CODES, np.arange(60))
    assert model.history_[-1]["valid_score"] == by_codes.history_[-1]["valid_score"]
    restored.partial_fit(X, y, classes=list(model.classes_))


def test_a_score_reads_dates_in_another_type_and_refuses_text_for_bytes(quick):
    model = TanhEmbedMLPClassifier(**quick).fit(X, LABELS["datetime64"])
    assert model.score(X, LABELS["dates"]) == model.score(X, LABELS["datetime64"]) > 0
    with pytest.raises(ValueError, match="and the model's are such as b'"):
        model.fit(X, LABELS["bytes array"]).score(X, LABELS["bytes array"].astype(str))


GAPPED = pa.array(["p", None, "q"] * 20).dictionary_encode()


@pytest.mark.parametrize(
    "y",
    [
        GAPPED,
        pa.chunked_array([GAPPED]),
        pa.table({"y": GAPPED}),
        pd.Series(pd.arrays.ArrowExtensionArray(GAPPED)),
        pl.Series(GAPPED),
        [b"p", np.nan, b"q"] * 20,
    ],
    ids=lambda y: type(y).__module__.partition(".")[0] + "." + type(y).__name__,
)
def test_a_missing_label_is_refused_in_any_container(y):
    with pytest.raises(ValueError, match=r"missing \(NaN\) in 20 of 60 rows, first at position 1"):
        TanhEmbedMLPClassifier().fit(X, y)


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups", "offset", "y_val"])
def test_an_index_in_another_order_is_refused_with_both_cures(quick, name):
    column = pd.Series(np.arange(60) % 7 + 1.0)
    given = {"y": column, "X_val": X if name == "y_val" else None}
    with pytest.raises(ValueError, match=rf"{name}.loc\[X(_val)?.index\].*{name}.to_numpy"):
        TanhEmbedMLPRegressor(**quick).fit(X, **given | {name: column[::-1]})


def test_an_index_that_repeats_is_not_to_be_looked_up(quick):
    rows = X.set_axis(np.arange(60) // 2)
    with pytest.raises(ValueError, match="take y and X from one joined frame"):
        TanhEmbedMLPRegressor(**quick).fit(rows[::-1], rows["x"])


def test_scores_chunks_and_folds_refuse_another_order(quick):
    model, y = TanhEmbedMLPRegressor(**quick).fit(X, X["x"]), X["x"]
    for call in (model.score, model.partial_fit, FoldEnsemble(model, cv=2).fit):
        with pytest.raises(ValueError, match="index of y"):
            call(X[::-1], y)


def test_weights_must_have_the_order_of_y_even_beside_an_array(quick):
    with pytest.raises(ValueError, match="index of sample_weight has the labels of y"):
        TanhEmbedMLPRegressor(**quick).fit(X.to_numpy(), X["x"], sample_weight=X["x"][::-1] ** 2)


@pytest.mark.parametrize("labels", [X.index, X.index.map("row {}".format)])
def test_one_other_label_does_not_hide_another_order(quick, labels):
    y = X["x"].set_axis(labels).rename({labels[0]: labels[-1] * 2})
    with pytest.raises(ValueError, match="index of y"):
        TanhEmbedMLPRegressor(**quick).fit(X.set_axis(labels), y[::-1])


def test_a_reset_index_beside_a_shuffled_split_pairs_by_position(quick):
    rows, model = X.sample(48, random_state=0), TanhEmbedMLPRegressor(**quick)
    expected = model.fit(rows, rows["x"]).predict(X)
    model.fit(rows.reset_index(drop=True), rows["x"])
    np.testing.assert_array_equal(model.predict(X), expected)


def test_booleans_beside_integers_are_labels(quick):
    y = pd.DataFrame({"a": X["x"] > 0, "b": 1 - CODES}).to_numpy(object)
    model = TanhEmbedMLPClassifier(**quick)
    expected = model.fit(X, y.astype(int)).predict_proba(X)
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)


def test_labels_are_predicted_without_holding_every_probability():
    rows = np.random.default_rng(0).normal(size=(10_000, 1))
    model = TanhEmbedMLPClassifier(max_epochs=1, n_members=1, hidden_layer_sizes=[4], cv=None)
    model.fit(rows[:1000], np.arange(1000) % 500)
    tracemalloc.start()
    model.predict(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 500 * 8 / 2


def test_folds_predict_the_same_labels_piece_by_piece(monkeypatch):
    folds = FoldEnsemble(GaussianNB(), cv=2).fit(X, CODES)
    monkeypatch.setattr("sktabembed.model_selection.PIECE_VALUES", 14)
    np.testing.assert_array_equal(folds.predict(X), folds.predict_proba(X).argmax(axis=1))


def test_a_pyarrow_table_is_scored_and_split_into_folds(quick):
    model = TanhEmbedMLPClassifier(scoring="roc_auc", **quick)
    expected = FoldEnsemble(model, cv=2).fit(X, CODES).oof_prediction_
    table, y = pa.table(X), pa.chunked_array([CODES])
    np.testing.assert_allclose(FoldEnsemble(model, cv=2).fit(table, y).oof_prediction_, expected)
    assert model.fit(table, y).history_[-1]["valid_score"] > 0.5
