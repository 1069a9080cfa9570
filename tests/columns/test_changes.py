"""A column that has plainly changed since fit gets one warning, and ordinary new rows get none."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from sktabembed import TanhEmbedMLPRegressor

WORDS = ["box", "came", "late", "early", "damp", "torn", "whole", "left", "at", "door", "gate"]


def shipments(n, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "kilos": rng.uniform(0, 80, n),
            "cost": np.where(rng.random(n) < 0.1, np.nan, rng.lognormal(3, 1, n)),
            "year": rng.integers(2021, 2023, n),
            "serial": np.arange(n) + 300.0 * seed,
            "epoch": rng.uniform(1.7e9, 1.7e9 + 5000, n),
            "sent": pd.Timestamp("2022") + pd.to_timedelta(rng.integers(10**7, size=n), "s"),
            "mode": rng.choice(["air", "sea", None], n, p=[0.45, 0.5, 0.05]),
            "depot": [f"Depot {k}" for k in rng.integers(80, size=n)],
            "note": [" ".join(rng.choice(WORDS, 7)) for _ in range(n)],
            "berth": [f"{rng.choice(list('ABC'))}/{k}" for k in rng.integers(10**5, size=n)],
            "sender": 10**8 + 12_345_677 * rng.integers(9, size=n),
        }
    )


@pytest.fixture(scope="module")
def model():
    fitted = TanhEmbedMLPRegressor(max_epochs=1, n_members=1).fit(shipments(300, 0), range(300))
    return pickle.loads(pickle.dumps(fitted))


CHANGES = {
    "emptied number": ("cost", lambda c: np.nan, "is missing in 100%"),
    "all but emptied": ("kilos", lambda c: c.where(c.index == 3), "is missing in 99%"),
    "emptied date": ("sent", lambda c: None, "is missing"),
    "emptied category": ("mode", lambda c: "", "is missing"),
    "cents": ("cost", lambda c: 100 * c, "runs from"),
    "thousands": ("cost", lambda c: c / 1000, "runs from"),
    "pounds": ("kilos", lambda c: 3 * c, "runs from"),
    "tonnes": ("kilos", lambda c: c / 1000, "runs from"),
    "shifted": ("kilos", lambda c: c + 81, "runs from"),
    "negated": ("cost", lambda c: -c, "runs from"),
    "counter in another unit": ("serial", lambda c: 60 * c, "runs from"),
    "emptied text": ("note", lambda c: np.nan, "is missing in 100%"),
    "text as codes": ("note", lambda c: c.factorize()[0], "has text such as '0'"),
    "other language": ("note", lambda c: c.str[::-1], "has text such as"),
    "other case in parts": ("berth", lambda c: c.str.lower(), "has text such as"),
    "times cut off": ("sent", lambda c: c.dt.date, "has only dates"),
    "wrong epoch": ("sent", lambda c: pd.to_datetime(c.index), "has dates around 1970"),
    "recoded": ("mode", lambda c: c.map({"air": 1, "sea": 2}), "has levels that fit did not"),
    "half recoded": ("mode", lambda c: c.replace("air", "plane"), r"has levels .*\['plane'\]"),
    "wide recoded": ("depot", lambda c: c.str[6:], "has levels that fit did not"),
}


@pytest.mark.parametrize("case", CHANGES)
def test_a_changed_column_is_named_once(model, case):
    name, change, message = CHANGES[case]
    X = shipments(100, 1)
    X[name] = change(X[name])
    with pytest.warns(UserWarning, match=f"^Column '{name}' {message}") as caught:
        model.predict(X)
    assert [str(warning.message).count("Column") for warning in caught] == [1]
    assert caught[0].filename == __file__
    model.predict(X[:1])


def test_a_float_that_is_too_narrow_is_named_even_in_one_row(model):
    with pytest.warns(UserWarning, match="^Column 'sender' has the dtype float32"):
        model.predict(shipments(1, 1).astype({"sender": "float32"}))
    with pytest.raises(ValueError, match="'epoch' has the dtype float32, which cannot tell"):
        model.predict(shipments(1, 1).astype({"epoch": "float32"}))


ORDINARY = {
    "narrow enough": lambda X: X.astype({"kilos": "f4", "cost": "f4", "year": "f2"}),
    "new words": lambda X: X.assign(note=X["note"].str.upper() + " by van or bicycle"),
    "one berth": lambda X: X[X["berth"].str[0] == "A"],
    "new rows": lambda X: X,
    "later": lambda X: X.assign(sent=X["sent"] + pd.Timedelta(days=3000), year=2030),
    "one mode": lambda X: X[X["mode"] == "air"],
    "the cheapest": lambda X: X.nsmallest(20, "cost"),
    "a few new levels": lambda X: X.assign(mode=X["mode"].mask(X.index % 6 == 0, "rail")),
    "new depots": lambda X: X.assign(depot=X["depot"] + "000"),
    "outliers": lambda X: X.assign(kilos=X["kilos"].mask(X.index % 10 == 0, 1e6)),
    "what if": lambda X: X.assign(kilos=1.5),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_rows_get_no_warning(model, case):
    assert np.isfinite(model.predict(ORDINARY[case](shipments(300, 1)))).all()


def test_the_chunks_of_a_dataset_are_judged_together(model):
    chunks = pa.table(shipments(100, 1).assign(cost=np.nan)).to_batches(25)
    with pytest.warns(UserWarning, match="'cost' is missing") as caught:
        model.predict(ds.dataset(chunks))
    assert len(caught) == 1
    model.predict(ds.dataset([*chunks[:1], *pa.table(shipments(100, 1)).to_batches(25)]))


def test_partial_fit_reports_another_scale():
    X = shipments(100, 0)[["kilos", "mode"]]
    model = TanhEmbedMLPRegressor(n_members=1).partial_fit(X, X["kilos"])
    with pytest.warns(UserWarning, match="'kilos' runs from"):
        model.partial_fit(X.assign(kilos=1000 * X["kilos"]), X["kilos"])
    with pytest.warns(UserWarning, match="Much of y lies far"):
        model.partial_fit(X, 1000 * X["kilos"])


def test_a_recoded_holdout_is_named():
    X, y = shipments(100, 0)[["kilos", "mode"]], np.arange(100)
    with pytest.warns(UserWarning, match="'mode' has levels"):
        TanhEmbedMLPRegressor(max_epochs=1, n_members=1).fit(
            X, y, X_val=X.assign(mode=X["mode"].str[0]), y_val=y
        )
