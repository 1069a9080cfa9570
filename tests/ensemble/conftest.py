from dataclasses import replace

import pytest

from sktabembed._ensemble import portfolio, trees
from sktabembed._ensemble.networks import Networks


@pytest.fixture
def brief(monkeypatch):
    """The portfolio as it is, but with few members, epochs and trees."""

    def shortened(candidate):
        if isinstance(candidate, Networks):
            return replace(candidate, n_members=2, settings={**candidate.settings, "max_epochs": 4})
        return replace(candidate, n_batches=1) if hasattr(candidate, "n_batches") else candidate

    for name in ("USUAL", "IF_CHEAP", "FURTHER"):
        monkeypatch.setattr(portfolio, name, list(map(shortened, getattr(portfolio, name))))
    monkeypatch.setattr(trees, "MAX_ROUNDS", 20)


@pytest.fixture
def only(brief, monkeypatch):
    """Return a function that cuts the portfolio down to the named candidates."""

    def keep(*names):
        known = {c.name: c for c in portfolio.USUAL + portfolio.IF_CHEAP + portfolio.FURTHER}
        monkeypatch.setattr(portfolio, "USUAL", [known[name] for name in names])
        monkeypatch.setattr(portfolio, "IF_CHEAP", [])
        monkeypatch.setattr(portfolio, "FURTHER", [])

    return keep


@pytest.fixture
def trio(only):
    only("tanh_mlp", "boosting", "extra_trees")
