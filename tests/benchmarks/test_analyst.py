import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from benchmarks import explanations, insurance, intervals, monotone
from sktabembed import TanhEmbedMLPRegressor


@pytest.fixture
def run(tmp_path, monkeypatch, quick):
    """Return a function that runs a benchmark on a small table, and returns its records."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((400, 2)), columns=["cement", "age"])
    X.assign(target=X.sum(axis=1) + rng.random(400)).to_parquet(tmp_path / "concrete.parquet")

    def briefly(**parameters):
        return TanhEmbedMLPRegressor(**parameters | quick)

    def main(module, *arguments):
        monkeypatch.setattr(module, "TanhEmbedMLPRegressor", briefly)
        module.main(["--data", str(tmp_path), "--out", str(tmp_path / "out"), *arguments])
        return pd.DataFrame(map(json.loads, (tmp_path / "out").read_text().splitlines()))

    return main


def test_exact_shapley_values_of_a_glove_game():
    """A left glove and two right ones; only a pair is worth something."""
    values = explanations.exact_shapley(lambda known: float(known[0] and known[1:].any()), 3)
    np.testing.assert_allclose(values, [2 / 3, 1 / 6, 1 / 6])


def test_explanations_are_compared_with_exact_ones(run):
    assert run(explanations, "--tables", "concrete")["error from background rows"][0] < 0.1


def test_a_violation_is_a_step_the_wrong_way():
    X = pd.DataFrame({"x": [1.0, 2, 3]})
    model = LinearRegression().fit(X, [1, 2, 3])
    assert [monotone.share_of_violations(model, X, {"x": sign}) for sign in (1, -1)] == [0, 1]


def test_constrained_models_have_no_violations(run):
    assert run(monotone).query("constrained")["violations"].tolist() == [0, 0]


def test_our_intervals_are_measured(run, monkeypatch):
    monkeypatch.setitem(intervals.MODELS, "MAPIE", lambda split: np.tile([-9, 9], (80, 1)))
    ours, wide = run(intervals).to_dict("records")
    assert (wide["coverage"], wide["width"]) == (1, 18)
    assert 0.75 < ours["coverage"] < 1


def test_the_insurance_models_keep_the_total(run, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    policies = pd.DataFrame(rng.random((400, 3)), columns=[*insurance.AGES, "years"])
    claims = rng.poisson(5 * policies["years"])
    policies = policies.assign(sex=rng.choice(["F", "M"], 400), claims=claims, cost=9 * claims)
    policies.to_parquet(tmp_path / "motorcycle_claims.parquet")
    monkeypatch.delitem(insurance.MODELS, "LightGBM")
    np.testing.assert_allclose(
        run(insurance, "--seeds", "1")["training total / truth"], 1, atol=0.05
    )
