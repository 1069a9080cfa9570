"""Predictions and intervals for levels that the fit never saw."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from sktabembed import TabEmbedEnsembleRegressor, TanhEmbedMLPRegressor, load

pytestmark = pytest.mark.filterwarnings("ignore:Column .clinic. has levels")
OPTIONS = {"max_epochs": 15, "random_state": 0}


def covered(bounds, y):
    return (bounds[:, 0] <= y) & (y <= bounds[:, 1])


@pytest.mark.usefixtures("trio")
@pytest.mark.parametrize(
    "model", [TanhEmbedMLPRegressor(**OPTIONS), TabEmbedEnsembleRegressor(random_state=0)]
)
def test_a_new_clinic_gets_the_mean_effect_and_an_interval_as_wide_as_the_effects(clinics, model):
    X, y, known = clinics
    bounds = model.fit(X[known], y[known]).predict_interval(X)
    assert covered(bounds, y)[~known].mean() > 0.8
    assert np.ptp(bounds[known], axis=1).mean() < 0.5 * np.ptp(bounds[~known], axis=1).mean()
    assert np.std(model.predict(X[~known]) - X["dose"][~known]) < 0.5


def test_a_column_that_names_the_group_is_not_trusted_for_a_new_one(clinics):
    """Each clinic has its own size, by which a network can tell it from the others."""
    X, y, known = clinics
    sizes = np.random.default_rng(1).normal(size=(150, 3)).repeat(15, axis=0)
    X = X.assign(beds=sizes[:, 0], staff=sizes[:, 1], age=sizes[:, 2])
    model = TanhEmbedMLPRegressor(**OPTIONS).fit(X[known], y[known])
    assert np.std(model.predict(X[~known]) - y[~known]) < 2.3
    assert covered(model.predict_interval(X[~known]), y[~known]).mean() > 0.8


def test_with_few_levels_the_interval_grows_by_the_variance_of_their_effects():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"site": rng.choice(["north", "south"], 800), "x": rng.normal(size=800)})
    y = X["x"] + np.where(X["site"] == "north", 3, -3) + rng.normal(0, 0.1, 800)
    model = TanhEmbedMLPRegressor(**OPTIONS).fit(X, y)
    bounds = model.predict_interval(X.assign(site="east"))
    assert np.ptp(bounds, axis=1).mean() == pytest.approx(2 * 1.645 * 3, rel=0.15)


def test_a_fallback_is_stored_and_explained_and_needs_no_batch(clinics, tmp_path):
    X, y, known = clinics
    model, rows = TanhEmbedMLPRegressor(**OPTIONS).fit(X[known], y[known]), X[895:905]
    expected, result = model.predict(rows), model.explain(rows)
    model.save(tmp_path / "model")
    twin = load(tmp_path / "model")
    np.testing.assert_array_equal([twin.predict(rows[i : i + 1])[0] for i in range(10)], expected)
    np.testing.assert_array_equal(twin.predict_interval(rows), model.predict_interval(rows))
    np.testing.assert_allclose(result.base_values + result["values"].sum(1), expected, atol=1e-4)
    assert not result["values"][5:, 0].any()


def test_groups_may_name_a_column_which_stays_a_feature(clinics, quick):
    X, y, _ = clinics
    numbered = X.assign(clinic=X["clinic"].str[1:].astype(int) % 7 * 1.0)
    named = TanhEmbedMLPRegressor(**quick).fit(numbered, y, groups="clinic")
    given = TanhEmbedMLPRegressor(**quick).fit(numbered, y, groups=numbered["clinic"])
    np.testing.assert_array_equal(named.predict(numbered), given.predict(numbered))
    assert named.column_roles_["clinic"] == "number"
    with pytest.raises(ValueError, match="groups lists 'clinc'.*'clinic'"):
        named.fit(X, y, groups="clinc")


def test_a_new_group_is_less_certain_than_a_known_one_at_any_time(clinics):
    X, y, _ = clinics
    X = X.assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(len(X)) % 50, "D"))
    model = TanhEmbedMLPRegressor(**OPTIONS).fit(X, y)
    days = pd.to_datetime(["2024-02-01", "2024-04-01"] * 2)
    rows = pd.DataFrame({"clinic": ["c1", "c1", "new", "new"], "dose": 0.0, "day": days})
    widths = np.ptp(model.predict_interval(rows), axis=1)
    assert widths[0] < widths[1] < widths[2:].min()


def stores(numbers, effects, n_rows, rng):
    store = rng.integers(len(numbers), size=n_rows)
    X = pd.DataFrame({"store": numbers[store], "x": rng.normal(size=n_rows)})
    return X, 10 * effects[store] + X["x"] + rng.normal(size=n_rows)


def test_a_new_store_number_gets_a_wide_interval_and_a_new_measurement_does_not():
    rng = np.random.default_rng(0)
    old, new = np.arange(0.0, 300, 10), np.arange(0.0, 290) + 0.5
    for effect_of, is_wide in (
        (lambda n: rng.normal(size=len(n)), True),
        (lambda n: n / 90, False),
    ):
        X, y = stores(old, effect_of(old), 600, rng)
        X_new, y_new = stores(new, effect_of(new), 500, rng)
        model = TanhEmbedMLPRegressor(n_members=4, random_state=0).fit(X, y)
        known, unknown = model.predict_interval(X), model.predict_interval(X_new)
        assert covered(unknown, y_new).mean() > 0.8
        assert (np.ptp(unknown, axis=1).mean() > 1.5 * np.ptp(known, axis=1).mean()) == is_wide


@pytest.mark.parametrize("kind", ["number", "date"])
def test_a_first_missing_value_gets_an_interval_as_wide_as_the_columns_effect(kind, tmp_path):
    rng = np.random.default_rng(0)
    main = rng.uniform(0, 30, 600)
    column = pd.Timestamp("1990") + pd.to_timedelta(300 * main, "D") if kind == "date" else main
    X, y = pd.DataFrame({"main": column, "x": rng.normal(size=600)}), main + rng.normal(size=600)
    model = TanhEmbedMLPRegressor(n_members=2, time_feature=None, **OPTIONS).fit(X[:400], y[:400])
    model.save(tmp_path / "model")
    X.loc[400:, "main"] = None
    with pytest.warns(UserWarning, match="'main'"):
        bounds = load(tmp_path / "model").predict_interval(X[400:])
    assert covered(bounds, y[400:]).mean() > 0.85
    assert np.ptp(bounds, axis=1).mean() < 36  # Nine tenths of the targets lie within 27.


def test_no_network_stands_in_for_the_users_only_estimator(clinics):
    X, y, known = clinics
    columns = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["clinic"]))
    mine = [("mine", make_pipeline(columns, Ridge()))]
    model = TabEmbedEnsembleRegressor(estimators=mine, cv=3).fit(X[known], y[known])
    np.testing.assert_allclose(model.predict(X), model.predict_candidates(X)["mine"], rtol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_at_low_effort_a_new_store_is_covered_too(seed):
    rng = np.random.default_rng(seed)
    X, y = stores(np.array(list("abcdefghijkl")), rng.normal(size=12), 600, rng)
    model = TanhEmbedMLPRegressor(effort="low", random_state=seed).fit(X, y)
    assert covered(model.predict_interval(X.assign(store="new")), y).mean() > 0.8
