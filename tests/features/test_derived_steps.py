"""What each derived step computes, in NumPy and in ONNX."""

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from sktabembed._columns.roles import infer_roles, learn_columns
from sktabembed._columns.table import read_table
from sktabembed._features.derived.steps import Arithmetic, Combinations, Deviation
from sktabembed._features.level_statistics import ValueLevels
from sktabembed._features.steps import N_FOLDS, Supervision, TypedTable
from sktabembed._onnx.graph import Graph
from sktabembed._onnx.values import Value

NAN = np.nan


def fitted(step, columns, y=None, weights=None):
    """Return the table that the step was fitted on. Row ``i`` is in fold ``i mod 10``."""
    raw = read_table(pd.DataFrame(columns))
    table, n = (
        TypedTable(
            learn_columns(infer_roles(raw, "auto"), raw, [1] * len(raw.columns)), raw, min_rows=1
        ),
        len(raw),
    )
    signal = np.zeros((n, 1)) if y is None else np.array(y, dtype=float)[:, None]
    weights = np.ones(n) if weights is None else np.array(weights, dtype=float)
    step.fit(table, Supervision(signal, weights, np.arange(n) % N_FOLDS))
    return table


def applied(step, table, columns):
    """Return the features of new rows, after checking that a graph gives the same."""
    new, graph = TypedTable(table.columns, read_table(pd.DataFrame(columns))), Graph()
    feed, inputs = {}, {}
    for j, column in enumerate(table.columns):
        is_category = column.role == "category"
        feed[column.name] = new[j].astype(np.int64 if is_category else np.float64)
        kind = TensorProto.INT64 if is_category else TensorProto.DOUBLE
        inputs[j] = Value(graph, graph.input(column.name, kind), "i" if is_category else "f")
    for i, value in enumerate(step.transform(TypedTable(table.columns, None, inputs), None)):
        graph.output(f"feature{i}", value.astype(float).name, TensorProto.DOUBLE, ())
    served = onnxruntime.InferenceSession(graph.finish().SerializeToString()).run(None, feed)
    features = step.transform(new, None)
    np.testing.assert_array_equal(served, features)
    return np.array(features)


def test_a_ratio_stays_within_its_range_at_fit_and_keeps_gaps():
    step = Arithmetic("/", 0, 1)
    table = fitted(step, {"a": [-4.0, 1, 6, 5], "b": [2.0, 1, 2, 0]})
    new = {"a": [1, 1, -1, 1, 0, NAN, 1e300], "b": [4, 0, 0, -0.0, 0, 1, 1e-300]}
    np.testing.assert_array_equal(applied(step, table, new), [[0.25, 3, -2, 3, NAN, NAN, 3]])


@pytest.mark.parametrize(("operator", "expected"), [("-", [-198, 190, 1]), ("*", [400, 2000, 6])])
def test_small_integer_types_do_not_wrap_round(operator, expected):
    step, columns = (
        Arithmetic(operator, 0, 1),
        {"a": np.uint8([2, 200, 3]), "b": np.uint8([200, 10, 2])},
    )
    assert applied(step, fitted(step, columns), columns).tolist() == [expected]


def test_a_deviation_uses_the_weighted_mean_of_a_level_that_has_enough_rows():
    step = Deviation(0, 1)
    columns = {"pay": [0.0, 4] * 5 + [NAN, 8], "job": ["cook"] * 11 + ["pilot"]}
    table = fitted(step, columns, weights=[1, 3] * 5 + [1, 5])
    new = {"pay": [10, 10, 10, NAN], "job": ["cook", "pilot", "diver", "cook"]}
    # Cooks have a mean of 60 / 20, and all the rows of 100 / 25.
    np.testing.assert_allclose(applied(step, table, new), [[7, 6, 6, NAN]])


def test_a_cross_counts_combinations_and_tells_their_targets_apart():
    step = Combinations([0, 1])
    columns = {"door": ["a", "a", "b"] * 10, "badge": [-7, 2**40, -7] * 10}
    table = fitted(step, columns, y=[3, 0, 0] * 10)
    new = {
        "door": ["a", "a", "b", "c", "a", "a", "a"],
        "badge": [-7, 2**40, 2**40, -7, NAN, 0.5, 1e300],
    }
    counts, means = applied(step, table, new)
    assert counts.tolist() == [10, 10, 0, 0, 0, 0, 0]
    np.testing.assert_allclose(means, [2, -1, 0, 0, 0, 0, 0], atol=0.03)


def test_a_training_row_is_left_out_of_its_own_count():
    step = Combinations([0], uses_target=False)
    table = fitted(step, {"code": [5] * 9 + [6]})
    (counts,) = step.transform(table, np.arange(10))
    # The other nine rows stand for all ten.
    np.testing.assert_allclose(counts, [8 * 10 / 9] * 9 + [0], rtol=1e-6)


@given(st.integers(0, N_FOLDS - 1), st.integers(0, 1000))
def test_no_target_reaches_the_features_of_its_own_fold(fold, seed):
    rng, folds = np.random.default_rng(seed), np.arange(200) % N_FOLDS
    columns = {"a": rng.integers(4, size=200), "b": rng.integers(5, size=200)}
    y = columns["a"] + rng.normal(size=200)
    before, after = (
        np.array(step.transform(fitted(step, columns, target), folds))
        for step, target in ((Combinations([0, 1]), y), (Combinations([0, 1]), y + (folds == fold)))
    )
    np.testing.assert_array_equal(before[:, folds == fold], after[:, folds == fold])
    assert (before[1, folds != fold] != after[1, folds != fold]).any()


def test_only_the_most_frequent_combinations_are_stored(monkeypatch):
    monkeypatch.setattr("sktabembed._features.derived.steps.MAX_COMBINATIONS", 2)
    step = Combinations([0], uses_target=False)
    table = fitted(step, {"code": [1, 2, 2, 3, 3, 3]})
    assert applied(step, table, {"code": [1, 2, 3]}).tolist() == [[0, 2, 3]]


def test_fractions_are_levels_once_rounded_in_whatever_precision_they_come():
    step = Combinations([0], uses_target=False, scales={0: 100.0})
    table = fitted(step, {"price": [0.1, 0.1, 0.1, 19.99, 19.99, 2.5]})
    new = {"price": [float(np.float32(0.1)), 19.99, 0.11, NAN, 1e308]}
    assert applied(step, table, new).tolist() == [[3, 2, 0, 0, 0]]


def test_frequent_values_get_codes_which_one_fold_of_the_training_rows_lacks():
    step = ValueLevels(0, width=10.0)
    table = fitted(step, {"code": [-5] * 60 + [23, 27] * 30 + [40] * 10})
    new = {"code": [-1, 20, 29, 30, 40, NAN]}
    assert applied(step, table, new).tolist() == [[0, 1, 1, -1, -1, -1]]
    (codes,) = step.transform(table, np.arange(130) % N_FOLDS)
    assert codes[58:63].tolist() == [0, 0, -1, 1, 1]


def test_without_a_frequent_value_there_is_no_feature():
    step = ValueLevels(0)
    table = fitted(step, {"code": np.arange(100) % 7})
    assert step.features(table.columns) == step.transform(table, None) == []


def test_a_member_is_trained_on_the_counts_that_new_rows_will_get():
    step, folds = Combinations([0]), np.arange(200) % N_FOLDS
    table = fitted(step, {"shop": np.arange(200) // 100}, y=np.arange(200))
    is_trained = np.arange(200) % 100 < 80
    twin = step.refitted(table, Supervision(np.ones((200, 1)), 1.0 * is_trained, folds))
    np.testing.assert_allclose(twin.transform(table, folds)[0], 100)
