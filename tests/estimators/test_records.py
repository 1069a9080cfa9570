"""A dict, or a list of dicts, in place of a table."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sktabembed import TabEmbedEnsembleRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor

QUICK = {"max_epochs": 2, "n_members": 2, "random_state": 0, "time_feature": None}


@pytest.fixture(scope="module")
def rows(shared_orders):
    X, y = shared_orders
    codes = pd.Categorical(2**60 + X.index % 3)
    return X.assign(sent=pd.date_range("2024", periods=400, tz="UTC"), code=codes), y


@pytest.fixture(scope="module")
def model(rows):
    return TanhEmbedMLPRegressor(**QUICK).fit(*rows)


@pytest.fixture
def record(rows):
    return rows[0][:1].to_dict("records")[0]


@pytest.mark.parametrize("method", ["predict", "predict_interval", "transform"])
def test_json_records_give_what_their_frame_does(model, rows, method):
    X, call = rows[0][:30], getattr(model, method)
    records = json.loads(X.to_json(orient="records", date_format="iso"))
    records[1] = dict(reversed(records[1].items())) | {"request": {"id": 7}}
    assert any(own["price"] is None for own in records)
    np.testing.assert_allclose(call(records), call(X), rtol=1e-6)
    np.testing.assert_allclose(call(records[1]), call(X[1:2]), rtol=1e-6)


def test_the_other_methods_take_records_too(model, rows):
    X, y = rows[0][:3], rows[1][:3]
    records = X.to_dict("records")
    assert model.score(records, y) == model.score(X, y)
    np.testing.assert_array_equal(model.explain(records)["values"], model.explain(X)["values"])
    assert model.explain(records[0]).feature_names == list(X)
    own = TanhEmbedMLPClassifier(**QUICK).set_output(transform="pandas").fit(rows[0], rows[1] > 4)
    np.testing.assert_array_equal(own.predict_proba(records), own.predict_proba(X))
    pd.testing.assert_frame_equal(own.transform(records[0]), own.transform(X[:1]))


def test_none_is_a_missing_value_in_any_column(model, rows, record):
    X = rows[0][:1].reindex([0, 1])
    assert X.loc[1].isna().all()
    np.testing.assert_array_equal(model.predict([record, dict.fromkeys(record)]), model.predict(X))
    np.testing.assert_array_equal(model.predict(dict.fromkeys(record)), model.predict(X[1:]))


def test_your_own_estimator_gets_numbers_in_the_fitted_order():
    X = pd.DataFrame({"a": np.arange(60.0), "b": np.arange(60) % 7})
    line = make_pipeline(FunctionTransformer(np.nan_to_num), LinearRegression())
    model = TabEmbedEnsembleRegressor(estimators=[("line", line)], time_feature=None)
    model.fit(X, 2 * X["a"] + X["b"])
    found = model.predict([{"b": 1, "a": 10}, {"a": None, "b": 3}])
    np.testing.assert_allclose(found, [21, 3], atol=1e-3)


def test_a_missing_key_is_named_with_its_record_and_a_near_key(model, record):
    wrong = {key.replace("city", "City"): value for key, value in record.items()}
    message = r"position 1 lacks the keys \['city'\].*'City'. Did you mean 'city'"
    with pytest.raises(ValueError, match=message):
        model.predict([record, wrong])
    with pytest.raises(ValueError, match=r"The record lacks the keys \['weight', 'price'"):
        model.predict({})


def test_what_is_not_a_row_is_refused(model, rows, record):
    with pytest.raises(TypeError, match="'weight' holds a list, but a dict is one row"):
        model.predict(rows[0][:2].to_dict("list"))
    with pytest.raises(TypeError, match="position 1 is a list"):
        model.predict([record, list(record.values())])
    with pytest.raises(ValueError, match="0 sample|2D table"):
        model.predict([])


def test_a_frame_must_still_have_the_fitted_order(model, rows):
    with pytest.raises(ValueError, match="must be in the same order"):
        model.predict(rows[0].iloc[:, ::-1])


def test_a_model_of_an_array_has_no_names_to_match():
    model = TanhEmbedMLPRegressor(**QUICK).fit(np.eye(3), [1, 2, 3])
    with pytest.raises(TypeError, match="fitted without column names"):
        model.predict({"a": 1, "b": 2, "c": 3})


def test_slips_with_json_are_named(model, record):
    with pytest.raises(ValueError, match="at least one row"):
        model.predict([])
    with pytest.raises(TypeError, match="json.loads"):
        model.predict(json.dumps({"weight": 1}))
    with pytest.raises(ValueError, match="'weight' has a number beyond"):
        model.predict(record | {"weight": 10**400})
