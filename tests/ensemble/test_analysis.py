"""The ensemble explains, keeps constraints and gives intervals, or says why it cannot."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

import sktabembed
from sktabembed import TabEmbedEnsembleClassifier, TabEmbedEnsembleRegressor
from sktabembed._fitting import scores


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(scores, "RIDGE", 1e3)  # So that no candidate is dropped.
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((1000, 3)), columns=["wave", "line", "noise"])
    return X, np.sin(8 * X["wave"]) + 3 * X["line"] + rng.normal(0, 0.3, 1000)


def test_a_saved_ensemble_explains_and_gives_intervals(trio, table):
    X, y = table
    TabEmbedEnsembleRegressor(cv=4, random_state=0).fit(X[:500], y[:500]).save(file := io.BytesIO())
    model = sktabembed.load(io.BytesIO(file.getvalue()))
    result = model.explain(X[:20])
    totals = result["values"].sum(axis=1) + result.base_values
    np.testing.assert_allclose(totals, model.predict(X[:20]), atol=1e-4)
    assert np.corrcoef(result["values"][:, 1], X["line"][:20])[0, 1] > 0.95
    assert model.feature_importances_.argmin() == 2
    low, high = model.predict_interval(X[500:]).T
    assert y[500:].between(low, high).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("has_classes", [False, True])
def test_every_candidate_that_is_fitted_keeps_the_constraint(only, table, has_classes):
    only("tanh_mlp", "boosting", "extra_trees", "neighbors", "realmlp")
    X, y = table[0][:300], table[1][:300]
    kind = TabEmbedEnsembleClassifier if has_classes else TabEmbedEnsembleRegressor
    model = kind(cv=2, monotonic_cst={"wave": -1}).fit(X, y > 1.5 if has_classes else y)
    assert set(model.leaderboard_["name"]) == {"tanh_mlp", "boosting", "extra_trees"}
    rows = X.sort_values("wave").assign(line=0.5, noise=0.5)
    found = model.predict_proba(rows)[:, 1] if has_classes else model.predict(rows)
    assert np.diff(found).max() <= 1e-6 < np.ptp(found)


def test_what_an_ensemble_cannot_do_is_refused_by_name(table):
    (X, y), model = table, TabEmbedEnsembleRegressor(estimators=[("ridge", Ridge())], cv=2)
    with pytest.raises(TypeError, match="TabEmbedEnsembleRegressor takes no offset"):
        model.fit(X, y, offset=y)
    with pytest.raises(ValueError, match="monotonic_cst cannot be imposed on .* 'ridge'"):
        model.set_params(monotonic_cst=[1, 0, 0]).fit(X, y)
