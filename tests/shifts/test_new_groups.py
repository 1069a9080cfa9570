"""Predictions and intervals for levels that the fit never saw."""

import numpy as np
import pandas as pd
import pytest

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
