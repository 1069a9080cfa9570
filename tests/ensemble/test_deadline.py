"""The time limit, on a clock that only the candidates move."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.dummy import DummyRegressor

from sktabembed import TabEmbedEnsembleRegressor
from sktabembed._fitting.candidates import runners, trees
from sktabembed._fitting.candidates.networks import Networks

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
    model.set_params(random_state=0).fit(*orders)
    assert np.isfinite(model.predict(orders[0])).all()
    return model.leaderboard_.set_index("name")["status"].to_dict()


@pytest.mark.parametrize("order", ["abc", "cba", "bac"])
def test_a_candidate_that_cannot_finish_gives_way_after_one_fold_and_is_told_of(orders, order):
    own = {"a": Slow(7), "b": Slow(20), "c": Slow(5)}
    with pytest.warns(UserWarning, match="without 'b', which ran out of time.* about 80 s"):
        found = statuses(orders, 100, [(name, own[name]) for name in order])
    assert found == {"a": "fitted", "b": "out of time", "c": "fitted"}
    assert CLOCK.now == 28 + 20 + 20


@pytest.fixture
def greedy(trio, monkeypatch):
    """Each of our candidates uses up all the time that it may."""
    for kind in (Networks, trees.Boosting, trees.ExtraTrees):

        def fit(self, rows, context, quick=kind.fit):
            fitted = quick(self, rows, context)
            CLOCK.now += max(context.deadline.seconds_left, 0)
            return fitted

        monkeypatch.setattr(kind, "fit", fit)


@pytest.mark.parametrize("step", [1, -1], ids=["last", "first"])
@pytest.mark.parametrize("has_time", [False, True])
def test_your_estimator_gets_its_share_wherever_it_stands(greedy, orders, step, has_time):
    X = orders[0].assign(day=np.arange(400)) if has_time else orders[0]
    estimators = ["auto", ("own", Slow(4))][::step]
    model = TabEmbedEnsembleRegressor(time_limit=100, estimators=estimators, cv=4)
    board = model.fit(X, orders[1]).leaderboard_.set_index("name")
    assert board["status"][["own", "extra_trees", "tanh_mlp"]].tolist() == ["fitted"] * 3
    assert not has_time or np.isfinite(board["forward_score"]["own"])
    assert CLOCK.now <= 100


def test_a_slow_estimator_listed_first_starves_none_of_ours(trio, orders):
    with pytest.warns(UserWarning, match="without 'own', which ran out of time"):
        found = statuses(orders, 100, [("own", Slow(30)), "auto"])
    assert found.pop("own") == "out of time"
    assert set(found.values()) == {"fitted"}
    assert CLOCK.now == 30


def test_an_estimator_that_needs_more_than_its_share_gets_what_ours_leave(trio, orders):
    assert statuses(orders, 100, ["auto", ("own", Slow(15))])["own"] == "fitted"
    assert CLOCK.now == 15 + 60


def test_an_estimator_that_the_backtest_had_no_time_for_is_told_of(only, orders):
    only("extra_trees")
    X = orders[0].assign(day=np.arange(400))
    with pytest.warns(UserWarning, match="backtest has no result for 'own'"):
        assert statuses((X, orders[1]), 100, ["auto", ("own", Slow(13))])["own"] == "fitted"


def test_one_candidate_is_fitted_however_short_the_limit(trio, orders):
    late = "out of time"
    assert statuses(orders, 1e-9, "auto") == {
        "extra_trees": "fitted",
        "tanh_mlp": late,
        "boosting": late,
    }
    with pytest.warns(UserWarning, match="without 'a'"):
        found = statuses(orders, 1, [("a", Slow(10)), ("b", Slow(1))])
    assert found == {"a": late, "b": "fitted"}


def test_time_that_is_left_goes_to_more_candidates(only, orders):
    only("narrow_log")
    found = statuses(orders, 100, ["auto", ("own", Slow(1))])
    assert set(found) == {"narrow_log", "own", "narrow_log #2"}


def test_every_further_candidate_can_be_fitted(brief, use_portfolio, orders, monkeypatch):
    use_portfolio(usual=[brief.by_name["boosting"]])
    monkeypatch.setattr(runners, "N_JUDGED", 100)
    names = ["boosting", *(candidate.name for candidate in brief.further)]
    assert statuses(orders, 1000, "auto") == dict.fromkeys(names, "fitted")


@pytest.mark.parametrize("has_signal", [False, True])
def test_further_candidates_stop_once_three_have_added_nothing(use_portfolio, orders, has_signal):
    """The first is a stump, on which the next can improve only if there is anything to learn."""
    stump = trees.Boosting("stump", 2, learning_rate=1e-6, max_rounds=20)
    further = [trees.ExtraTrees(f"trees {i}", 1.0) for i in range(9)]
    use_portfolio(usual=[stump], further=further)
    y = orders[1] if has_signal else np.random.default_rng(0).normal(size=400)
    count = len(statuses((orders[0], y), 1000, "auto")) - 1
    assert count == 3 if not has_signal else 3 < count < 9


def test_boosting_takes_the_rounds_that_there_is_time_for(use_portfolio, orders, monkeypatch):
    use_portfolio(usual=[trees.Boosting("boosting", max_rounds=1000)], further=[])
    grow, rounds = trees.Booster.grow, {}

    def timed(booster, n_rounds):
        CLOCK.now += n_rounds - rounds.get(booster, 0)
        rounds[booster] = n_rounds
        grow(booster, n_rounds)

    monkeypatch.setattr(trees.Booster, "grow", timed)
    statuses(orders, 400, "auto")
    assert list(rounds.values())[:4] == [95] * 4  # Just under a quarter of 96% of the limit.
    assert CLOCK.now <= 400
