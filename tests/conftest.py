import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def float32_by_default(monkeypatch):
    """So that the tests compute alike on every processor; those of bfloat16 ask for it."""
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict, raising=False)


@pytest.fixture
def orders():
    """A mixed frame, and a target that depends on each of its columns."""
    rng = np.random.default_rng(0)
    n = 400
    X = pd.DataFrame(
        {
            "weight": rng.uniform(0, 40, n).round(2),
            "price": np.where(rng.random(n) < 0.15, np.nan, rng.lognormal(3, 1, n).round(2)),
            "items": rng.integers(1, 9, n),
            "city": rng.choice(["Lyon", "Oslo", "Porto"], n),
            "gift": rng.random(n) < 0.3,
        }
    )
    y = 4.0 * (X["weight"] > 20) + 2 * X["price"].isna() + X["items"] / 4 + X["gift"]
    y += X["city"].map({"Lyon": 0, "Oslo": 3, "Porto": -2}) + rng.normal(0, 0.1, n)
    return X, y


@pytest.fixture
def quick():
    """Parameters for a fit whose quality does not matter."""
    return {"max_epochs": 2, "n_members": 2, "random_state": 0}
