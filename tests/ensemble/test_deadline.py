"""The time limit, on a clock that only the candidates move."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

from sktabembed import TabEmbedEnsembleRegressor
from sktabembed._ensemble import portfolio, trees

CLOCK = SimpleNamespace(now=0.0)


class Slow(DummyRegressor):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def fit(self, X, y):
        CLOCK.now += self.seconds
        return super().fit(X, y)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    CLOCK.now = 0.0
    monkeypatch.setattr("sktabembed._clock.time", SimpleNamespace(time=lambda: CLOCK.now))


def statuses(orders, limit, estimators):
    model = TabEmbedEnsembleRegressor(time_limit=limit, estimators=estimators, cv=4)
    model.fit(*orders)
    assert np.isfinite(model.predict(orders[0])).all()
    return model.leaderboard_.set_index("name")["status"].to_dict()


def test_a_candidate_that_cannot_finish_gives_way_after_one_fold(orders):
    own = [("a", Slow(10)), ("b", Slow(20)), ("c", Slow(5)), ("d", Slow(3)), ("e", Slow(1))]
    late = "out of time"
    assert statuses(orders, 100, own) == {
        "a": "fitted",
        "b": late,
        "c": "fitted",
        "d": "fitted",
        "e": late,
    }
    assert CLOCK.now == 40 + 20 + 20 + 12


def test_the_first_candidate_is_fitted_however_short_the_limit(trio, orders):
    late = "out of time"
    assert statuses(orders, 1e-9, "auto") == {
        "extra_trees": "fitted",
        "tanh_mlp": late,
        "boosting": late,
    }
    assert statuses(orders, 1, [("a", Slow(10)), ("b", Slow(0))]) == {"a": "fitted", "b": late}


def test_time_that_is_left_goes_to_more_candidates(only, orders):
    only("extra_trees")
    found = statuses(orders, 100, ["auto", ("own", Slow(1))])
    assert set(found) == {"extra_trees", "own", *(f"extra_trees #{n}" for n in (2, 3, 4))}


def test_every_further_candidate_can_be_fitted(brief, orders, monkeypatch):
    monkeypatch.setattr(portfolio, "USUAL", portfolio.USUAL[:1])
    monkeypatch.setattr(portfolio, "IF_CHEAP", [])
    monkeypatch.setattr(portfolio, "N_PASSES", 1)
    names = ["tanh_mlp", *(candidate.name for candidate in portfolio.FURTHER)]
    assert statuses(orders, 1000, "auto") == dict.fromkeys(names, "fitted")


def test_boosting_takes_the_rounds_that_there_is_time_for(only, orders, monkeypatch):
    only("boosting")
    monkeypatch.setattr(trees, "MAX_ROUNDS", 1000)
    grow, rounds = trees.Booster.grow, {}

    def timed(booster, n_rounds):
        CLOCK.now += n_rounds - rounds.get(booster, 0)
        rounds[booster] = n_rounds
        grow(booster, n_rounds)

    monkeypatch.setattr(trees.Booster, "grow", timed)
    statuses(orders, 400, "auto")
    assert list(rounds.values())[:4] == [43] * 4  # A quarter of 45% of 96% of the limit.
    assert CLOCK.now <= 400
