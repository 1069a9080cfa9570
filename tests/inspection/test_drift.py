"""A drift report marks the columns that changed, and no others."""

import io
import pickle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from scipy.spatial.distance import jensenshannon
from scipy.stats import chi2_contingency
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression

import sktabembed
from sktabembed import TabEmbedEnsembleRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._columns.changes import Comparison
from sktabembed._columns.profiles import NumberProfile
from sktabembed.inspection import DriftDisplay, ImportanceDisplay, drift_report

WORDS = ["box", "came", "late", "early", "damp", "torn", "whole", "left", "at", "door", "gate"]
BRIEF = {"max_epochs": 1, "n_members": 1, "random_state": 0}


def loans(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.normal(45, 12, n),
            "score": rng.uniform(0, 100, n),
            "income": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(10, 1, n)),
            "days": np.where(rng.random(n) < 0.08, -1, rng.integers(2000, size=n)),
            "rate": rng.choice([0.1, 0.3, 0.7], n),
            "insured": rng.random(n) < 0.95,
            "channel": rng.choice(["web", "shop", "phone"], n, p=[0.6, 0.3, 0.1]),
            "branch": [f"b{k}" for k in rng.zipf(1.3, n) % 700],
            "note": [" ".join(rng.choice(WORDS, 7)) for _ in range(n)],
            "signed": pd.Timestamp("2022") + pd.to_timedelta(rng.integers(700, size=n), "D"),
            "constant": 1,
        }
    )


@pytest.fixture(scope="module")
def model():
    X = loans(2000, 0)
    y = X["score"] / 10 + 5 * (X["channel"] == "phone")
    fitted = TanhEmbedMLPRegressor(
        max_epochs=12, n_members=2, derived_features=None, random_state=0
    )
    fitted.fit(X, y).save(file := io.BytesIO())
    return sktabembed.load(io.BytesIO(file.getvalue()))


def drifted(model, X, **parameters):
    return drift_report(model, X, **parameters).query("drifted").index.tolist()


CHANGES = {
    "stuck": ("channel", lambda c: "phone", "'phone': 10% to 100%"),
    "stuck among many": ("branch", lambda c: "b7", "'b7' and others"),
    "stuck flag": ("insured", lambda c: True, "'True': 95% to 100%"),
    "placeholder": ("days", lambda c: c.replace(-1, 999), "between"),
    "placeholder out of range": ("days", lambda c: c.replace(-1, 9999), "above 199"),
    "60% empty": ("age", lambda c: c.where(c.index % 5 < 2), "missing: 0% to 60%"),
    "60% empty category": ("channel", lambda c: c.where(c.index % 5 < 2), "missing: 0% to 60%"),
    "60% empty text": ("note", lambda c: c.where(c.index % 5 < 2), "missing: 0% to 60%"),
    "60% empty time": ("signed", lambda c: c.where(c.index % 5 < 2), "missing: 0% to 60%"),
    "unit": ("income", lambda c: c / 12, "between"),
    "mean": ("age", lambda c: c + 6, "between"),
    "new levels": ("channel", lambda c: c.mask(c.index % 10 == 0, "app"), "new levels: 0% to 10%"),
    "narrowed": ("score", lambda c: 20 + 0.6 * c, "between"),
    "language": ("note", lambda c: c.str[::-1], "unfamiliar words"),
    "earlier": ("signed", lambda c: c - pd.Timedelta(days=900), "below 2022-01-01"),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_changed_column_is_marked_alone(model, case):
    name, change, words = CHANGES[case]
    X = loans(500, 1)
    report = drift_report(model, X.assign(**{name: change(X[name])}))
    assert report.index.tolist() == list(X)
    assert report.index[report["drifted"]].tolist() == [name]
    assert report["change"][name].startswith(words)


def test_swapped_columns_are_both_marked(model):
    X = loans(300, 1)
    assert drifted(model, X.assign(age=X["score"], score=X["age"])) == ["age", "score"]


@pytest.mark.parametrize("n_rows", [1, 5, 30, 200, 5000])
def test_rows_like_the_training_ones_raise_no_alarm(model, n_rows):
    for seed in range(1, 6):
        assert drifted(model, loans(n_rows, seed), min_distance=0) == []


def test_neither_the_container_nor_float32_is_a_change(model):
    X = loans(500, 1)
    expected = drift_report(model, X)
    assert expected["distance"].isna().tolist() == [False] * 10 + [True]
    found = drift_report(model, pl.from_pandas(X.astype({"rate": "float32"})))
    pd.testing.assert_frame_equal(found, expected)


def test_a_wide_table_and_a_short_history_raise_no_alarm():
    X = np.random.default_rng(0).normal(size=(2060, 300))
    model = TanhEmbedMLPRegressor(derived_features=None, **BRIEF).fit(X[:60], X[:60, 0])
    assert drifted(model, X[60:]) == drifted(model, X[60:100]) == []


def test_a_streamed_fit_is_compared_as_any_other(monkeypatch):
    monkeypatch.setattr("sktabembed._data.streaming.SAMPLE_ROWS", 600)
    X, new = (loans(3000, seed)[["age", "channel", "branch"]] for seed in (0, 1))
    model = TanhEmbedMLPRegressor(text_features=None, **BRIEF)
    model.fit(ds.dataset(pa.table(X.sort_values("age").eval("y = age")).to_batches(500)), "y")
    assert drifted(model, new) == []
    assert drifted(model, new.assign(branch="b3")) == ["branch"]


def test_levels_that_partial_fit_has_learnt_get_no_warning():
    X, model = loans(300, 0)[["age", "channel"]], TanhEmbedMLPRegressor(n_members=1)
    later = X.assign(channel=X["channel"] + "2")
    model.partial_fit(X, X["age"]).partial_fit(later, X["age"])
    assert np.isfinite(model.predict(later)).all()  # A warning would fail the test.
    assert drifted(model, later) == ["channel"]


def test_a_new_groups_fallback_counts_towards_its_columns_effect(compiled):
    rng = np.random.default_rng(0)
    shops, size = rng.integers(12, size=360), rng.normal(size=360)
    X = pd.DataFrame({"shop": [f"s{k}" for k in shops], "size": size})
    model = TanhEmbedMLPRegressor(max_epochs=10, n_members=2, random_state=0).fit(X, shops + size)
    new = X.assign(shop=X["shop"].mask(shops < 6, "new"))
    expected = model.predict(new).mean() - model.predict(X).mean()
    assert model._fitted.fallback
    assert drift_report(model, new)["effect"]["shop"] == pytest.approx(expected, abs=0.15)


def test_the_distance_is_jensen_and_shannons():
    X = pd.DataFrame({"level": ["a"] * 50 + ["b"] * 30 + [None] * 20, "flag": [0, 0, 0, 1] * 25})
    model = TanhEmbedMLPRegressor(cv=None, **BRIEF).fit(X, np.arange(100))
    new = pd.DataFrame({"level": ["a"] * 10 + ["b"] * 60 + ["c"] * 30, "flag": [0, 1] * 50})
    expected = [
        jensenshannon([50, 30, 0, 20], [10, 60, 30, 0], base=2),
        jensenshannon([75, 25], [50, 50], base=2),
    ]
    np.testing.assert_allclose(drift_report(model, new)["distance"], expected)


def test_the_chance_is_that_of_a_g_test():
    then, now = np.array([0.2, 0.8]), np.array([0.4, 0.6])
    expected = chi2_contingency([[40, 160], [20, 30]], False, lambda_="log-likelihood").pvalue
    assert Comparison(then, now, 200, 50).chance(then, now) == pytest.approx([expected] * 2)


def test_the_effect_is_the_move_of_the_mean_prediction(model):
    X = loans(2000, 1)
    for change in ({"channel": "phone"}, {"score": X["score"] / 2}, {"age": 30}):
        expected = model.predict(X.assign(**change)).mean() - model.predict(X).mean()
        effects = drift_report(model, X.assign(**change))["effect"]
        assert effects[next(iter(change))] == effects.sum() == pytest.approx(expected, abs=0.15)


def test_a_linear_model_of_your_own_moves_by_its_slope():
    X = loans(1000, 0)[["age", "score"]]
    model = TabEmbedEnsembleRegressor(estimators=[("line", LinearRegression())], cv=3)
    report = drift_report(model.fit(X, 2 * X["age"] - X["score"]), X + 30)
    np.testing.assert_allclose(report["effect"], [60, -30], atol=0.3)


def test_two_classes_have_the_effect_on_the_second():
    X = loans(600, 0)[["score", "channel"]]
    model = TanhEmbedMLPClassifier(max_epochs=30, n_members=1, random_state=0)
    new = X.assign(channel="phone")
    model.fit(X, X["channel"] == "phone")
    expected = (model.predict_proba(new) - model.predict_proba(X))[:, 1].mean()
    assert 0.5 < drift_report(model, new)["effect"]["channel"] == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize("start", [100, 1000])
def test_time_moves_on_in_any_row_order(start):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"week": rng.permutation(300) // 3, "size": rng.random(300)})
    model = TanhEmbedMLPRegressor(time_feature="week", **BRIEF).fit(X, X["size"])
    later = X.assign(week=start + X["week"] // 10)
    assert np.isfinite(model.predict(later)).all()  # A warning would fail the test.
    assert drift_report(model, later).loc["week"].dropna().tolist() == [0, False, ""]
    with pytest.warns(UserWarning, match="'week' runs from"):
        model.predict(X.assign(week=X["week"] - 500))


def test_later_dates_are_no_drift(model):
    assert drifted(model, loans(500, 1).assign(signed=pd.Timestamp("2025"))) == []


@pytest.mark.parametrize("n_rows", [2, 4, 31, 900])
def test_no_edge_is_the_value_of_one_row(n_rows):
    values = np.random.default_rng(0).normal(size=n_rows)
    profile = NumberProfile.fit(values)
    stored = [*profile.edges, profile.size, profile.small]
    assert not np.isclose(abs(values[:, None]), np.abs(stored), rtol=1e-9, atol=0).any()
    assert sum(profile.counts) == n_rows


def test_what_cannot_be_compared_is_refused_with_a_cure(model):
    X = loans(50, 1)
    with pytest.raises(TypeError, match="one of sktabembed's"):
        drift_report(LinearRegression(), X)
    with pytest.raises(NotFittedError):
        drift_report(TanhEmbedMLPRegressor(), X)
    with pytest.raises(ValueError, match="yet now missing:\n- age"):
        drift_report(model, X.drop(columns="age"))
    with pytest.raises(ValueError, match="min_distance"):
        drift_report(model, X, min_distance=5)
    older, state = pickle.loads(pickle.dumps(model)), model.__getstate__()
    for key in ("edges", "counts", "n_rows"):
        for column in state["_model"]["encoders"][0]["columns"]:
            column.get("profile", {}).pop(key, None)
    older.__setstate__(state)
    with pytest.raises(ValueError, match="no distribution of column 'age'.*Refit"):
        drift_report(older, X)
    with pytest.warns(UserWarning, match="(?s)'age' runs from.*'channel' has levels"):
        older.predict(X.assign(age=12 * X["age"], channel=X["channel"].str[0]))


def test_the_display_puts_drifted_columns_first(model):
    plt.switch_backend("agg")
    X = loans(300, 1).assign(channel="phone")
    display = DriftDisplay.from_estimator(model, X, max_features=4)
    report, ax = drift_report(model, X), display.ax_
    assert ax.get_yticklabels()[0].get_text() == "channel"
    assert [bar.get_width() for bar in ax.patches] == report["distance"].nlargest(4).tolist()
    assert [text.get_text() for text in ax.texts] == [f"effect {report['effect'].max():+.3g}"]
    plt.close(display.figure_)


def test_a_column_that_has_not_drifted_has_no_measured_effect(model):
    report = drift_report(model, loans(300, 1).assign(channel="phone"))
    assert report["effect"].dropna().index.tolist() == ["channel"]


@pytest.mark.parametrize("kind", [DriftDisplay, ImportanceDisplay])
def test_dollar_signs_in_a_name_are_not_a_formula(kind, quick):
    plt.switch_backend("agg")
    X = pd.DataFrame({"cost_$_per_$": np.arange(60.0) % 7})
    model = TanhEmbedMLPRegressor(**quick).fit(X, X.iloc[:, 0])
    display = kind.from_estimator(model, *[X] * (kind is DriftDisplay))
    display.figure_.canvas.draw()
    assert display.ax_.get_yticklabels()[0].get_text() == r"cost_\$_per_\$"
    plt.close(display.figure_)


def test_rounding_is_no_drift_but_a_shift_of_the_same_values_is():
    X = pd.DataFrame({"share": np.random.default_rng(0).integers(1, 10, 800) / 7})
    model = TanhEmbedMLPRegressor(max_epochs=1, n_members=1).fit(X, X["share"])
    exact = drift_report(model, X).loc["share", "distance"]
    for rounded in (X.round(6), X.round(2), X.map(lambda value: float(f"{value:.5g}"))):
        assert drift_report(model, rounded).loc["share", "distance"] == exact < 0.05
    assert drift_report(model, (X + 0.05).round(2)).loc["share", "drifted"]
