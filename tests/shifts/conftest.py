import numpy as np
import pandas as pd
import pytest

START = pd.Timestamp("2024-01-01")


@pytest.fixture(autouse=True)
def small_fits(few_members, compiled):
    pass


@pytest.fixture(scope="session")
def walks():
    """Twenty shops for 100 days, each on a random walk. The rows are sorted by shop."""
    rng = np.random.default_rng(0)
    shop, day = np.divmod(np.arange(2000), 100)
    y = rng.normal(size=(20, 100)).cumsum(axis=1).ravel() + rng.normal(0, 0.3, 2000)
    X = pd.DataFrame(
        {"shop": [f"shop {i}" for i in shop], "day": START + pd.to_timedelta(day, "D")}
    )
    return X, y, day < 80


@pytest.fixture(scope="session")
def sales():
    """Sales rise by 0.1 a week, and fall by 1 for each unit of price."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"week": np.arange(600), "price": rng.normal(size=600)})
    return X, 5 + 0.1 * X["week"] - X["price"] + rng.normal(0, 0.5, 600)


@pytest.fixture(scope="session")
def clinics():
    """The clinics' effects have a standard deviation of 2, and the noise one of 0.3."""
    rng = np.random.default_rng(0)
    clinic = np.repeat(np.arange(150), 15)
    X = pd.DataFrame({"clinic": [f"c{i}" for i in clinic], "dose": rng.normal(size=len(clinic))})
    y = X["dose"] + rng.normal(0, 2, 150)[clinic] + rng.normal(0, 0.3, len(clinic))
    return X, y.to_numpy(), clinic < 60
