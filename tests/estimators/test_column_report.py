"""``column_report``, its mark on leaks, and the notebook's display of it."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn

import sktabembed
from sktabembed import TabEmbedEnsembleClassifier, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._fitting.finishing.solo import explained_shares

QUICK = {"max_epochs": 1, "n_members": 2, "random_state": 0, "derived_features": None}
STORED = Path(__file__).parents[1] / "storage"


@pytest.fixture(scope="module")
def model():
    rng, n = np.random.default_rng(0), 400
    X = pd.DataFrame(
        {
            "order_id": range(n),
            "load": [f"{value:.1f} kg" for value in rng.uniform(1, 40, n)],
            "price": np.where(rng.random(n) < 0.2, np.nan, rng.normal(size=n)),
            "<b>city</b>": rng.choice(["Lyon", "Oslo", "Porto"], n),
            "sent": pd.date_range("2024", periods=n),
            "wait": pd.to_timedelta(rng.integers(1, 99, n), unit="m"),
            "same": 1,
            "void": np.nan,
        }
    )
    y = X["load"].str[:-3].astype(float)
    return TanhEmbedMLPRegressor(**QUICK | {"max_epochs": 15}).fit(X, y)


def test_each_column_is_described(model):
    report = model.column_report()
    assert report["role"].to_dict() == model.column_roles_
    assert report["read_as"].tolist() == [
        "an identifier or unread text",
        "numbers in kg",
        "numbers",
        "3 levels",
        "dates",
        "durations or times of day, in seconds",
        "a constant",
        "empty",
    ]
    assert report["features"][["order_id", "price"]].tolist() == [
        [],
        ["price", "price (is missing)"],
    ]
    assert report.index[report["is_time"]].tolist() == [model.time_feature_] == ["sent"]
    assert report.index[report["possible_leak"]].tolist() == ["load"]
    assert report["importance"]["load"] > 0.9
    np.testing.assert_array_equal(report["importance"], model.feature_importances_)


def test_a_derived_feature_is_listed_under_both_its_columns():
    X = pd.DataFrame(np.random.default_rng(0).lognormal(size=(600, 3)), columns=list("abc"))
    model = TanhEmbedMLPRegressor(**QUICK | {"derived_features": ["ratios"]})
    features = model.fit(X, np.sin(3 * np.log(X["a"] / X["b"]))).column_report()["features"]
    assert set(features["a"]) & set(features["b"]) & {"a / b", "b / a"}


def test_the_report_survives_a_file(model):
    model.save(file := io.BytesIO())
    loaded = sktabembed.load(io.BytesIO(file.getvalue()))
    pd.testing.assert_frame_equal(loaded.column_report(), model.column_report())


@pytest.mark.parametrize("path", sorted(STORED.glob("format[12]/*.safetensors")), ids=str)
def test_an_older_model_is_described_as_far_as_it_allows(path):
    old = sktabembed.load(path)
    report = old.column_report()
    assert report["role"].to_dict() == old.column_roles_
    assert report["solo_score"].isna().all()
    assert not report["possible_leak"].any()
    assert "not measured" in old._repr_html_()


def test_each_row_is_predicted_by_the_next_along_the_feature():
    # 21 rows of each class: two rows at random differ half of the time. Of the 41 pairs, one
    # differs along the first feature, and all along the second.
    target, rows = np.arange(42)[None] // 21, np.arange(42)
    features = np.array([rows, rows % 21], dtype=float)
    shares = explained_shares(features, target, rows, has_classes=True)
    np.testing.assert_allclose(shares, [1 - 2 / 41, 0])
    # Neighbours differ by 1, and the variance of 0, ..., 41 is (42 ** 2 - 1) / 12.
    shares = explained_shares(features[:1], features[:1], rows, has_classes=False)
    np.testing.assert_allclose(shares, [1 - 6 / 1763])


def test_levels_are_compared_only_within_a_level():
    levels = np.arange(60)[None] // 3
    assert explained_shares(levels, levels % 2, np.arange(60), has_classes=True) == [1]


@pytest.mark.parametrize("n_classes", [2, 4])
def test_leaks_of_each_kind_are_marked_and_honest_columns_are_not(n_classes):
    rng, n = np.random.default_rng(0), 3000
    risk = rng.normal(size=n)
    y = np.digitize(risk + rng.normal(size=n) / 2, [2.1] if n_classes == 2 else [-1, 0, 1])
    leaks = {
        "amount": y + rng.random(n),
        "status": [f"s{label + 4 * own}" for label, own in zip(y, np.arange(n) % 5, strict=True)],
        "clerk": [f"c{label + 4 * own}" for label, own in zip(y, np.arange(n) % 70, strict=True)],
    }
    if n_classes == 2:
        leaks["refund"] = np.where(y, rng.normal(size=n), np.nan)
    X = pd.DataFrame(leaks | {"risk": risk, "shop": [f"s{i}" for i in rng.integers(900, size=n)]})
    report = TanhEmbedMLPClassifier(text_features=None, **QUICK).fit(X, y).column_report()
    assert report.index[report["possible_leak"]].tolist() == list(leaks)


def test_a_column_that_only_tells_groups_apart_is_no_leak():
    rng, groups = np.random.default_rng(0), np.arange(600) // 20
    X = pd.DataFrame({"height": rng.normal(size=30)[groups], "noise": rng.normal(size=600)})
    model, y = TanhEmbedMLPRegressor(**QUICK), rng.normal(size=30)[groups]
    assert not model.fit(X, y, groups=groups).column_report()["possible_leak"].any()


def test_an_ensemble_has_a_report(orders, only):
    only("extra_trees")
    model = TabEmbedEnsembleClassifier(random_state=0).fit(orders[0], orders[0]["city"] == "Oslo")
    assert model.column_report().query("possible_leak").index.tolist() == ["city"]
    assert "possible leak" in model._repr_html_()


def test_the_display_keeps_a_name_as_text(model):
    html = model._repr_mimebundle_()["text/html"]
    assert "&lt;b&gt;city&lt;/b&gt;" in html
    assert "<b>city" not in html
    assert html.count(">possible leak<") == html.count(">time<") == 1


def test_a_wide_tables_display_starts_with_the_leak():
    X = np.random.default_rng(0).normal(size=(200, 50))
    table = TanhEmbedMLPRegressor(**QUICK).fit(X, X[:, 45])._repr_html_().split("<tbody>")[-1]
    assert table.count("<tr>") == 30
    assert ">x45 <" in table.split("</tr>")[0]
    assert "30 of 50 columns" in table


def test_the_display_follows_scikit_learns_setting_and_needs_no_fit(model):
    assert "Read as" not in TanhEmbedMLPRegressor()._repr_html_()
    with sklearn.config_context(display="text"):
        assert model._repr_mimebundle_() == {"text/plain": repr(model)}
        assert not hasattr(model, "_repr_html_")
