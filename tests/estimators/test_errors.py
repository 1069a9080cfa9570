"""Bad input is refused by name, before any training."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpydoc.docscrape import NumpyDocString
from scipy import sparse
from sklearn.compose import TransformedTargetRegressor
from sklearn.metrics import mean_absolute_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from skorch.callbacks import EarlyStopping, LRScheduler

import sktabembed
from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed.preprocessing import FeatureScaler

ESTIMATORS = [name for name in sktabembed.__all__ if "Embed" in name]


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(
        "sktabembed._fitting.candidates.networks.Trainer", lambda *_: pytest.fail("trained")
    )


def spoil(values, replacement):
    return values.where(values.index != 7, replacement)


BAD_CALLS = {
    "'weight' contains inf": lambda X, y: {"X": X.assign(weight=spoil(X["weight"], np.inf))},
    r"y is missing \(NaN\) in 1 of 400 rows, first at position 7": lambda X, y: {
        "y": spoil(y, np.nan)
    },
    "y is missing or infinite": lambda X, y: {"y": spoil(y, np.inf)},
    r"y is missing \(NaN\) in 400": lambda X, y: {"y": np.ma.masked_all(400)},
    "y_val has the columns": lambda X, y: {
        "y": X[["weight", "items"]],
        "X_val": X,
        "y_val": X[["items", "weight"]],
    },
    "y is None": lambda X, y: {"y": None},
    "y must hold real numbers": lambda X, y: {"y": X["city"]},
    "y must be a column": lambda X, y: {"y": 3},
    "y='weight' is a name": lambda X, y: {"y": "weight"},
    "y has 399 rows, and its table has 400": lambda X, y: {"y": y[1:]},
    r"repeated column names: \['city'\]": lambda X, y: {"X": X[[*X, "city"]]},
    r"repeated column names: \['a'\]": lambda X, y: {"X": pa.table([y, y], names=["a", "a"])},
    "Column 'tags' holds a list": lambda X, y: {"X": X.assign(tags=[[1]] * 400)},
    "sparse input is not supported": lambda X, y: {"X": sparse.csr_array(X[["weight"]])},
    "lazy frame": lambda X, y: {"X": pl.from_pandas(X).lazy()},
    "double brackets": lambda X, y: {"X": X["weight"]},
    "the limit is 100,000": lambda X, y: {"X": np.zeros((2, 100_001)), "y": [0, 1]},
    r"sample_weight must have shape \(400,\)": lambda X, y: {"sample_weight": [1, 2]},
    "sample_weight is negative": lambda X, y: {"sample_weight": -np.ones(400)},
    "groups has 3 rows": lambda X, y: {"groups": [1, 2, 3]},
    "one group": lambda X, y: {"groups": np.zeros(400)},
    r"both X_val and y_val: call fit\(X, y, X_val=": lambda X, y: {"X_val": X},
    r"no eval_set=. Call fit\(X, y, X_val=": lambda X, y: {"eval_set": [(X, y)]},
    "(?s)X_val must have the columns.*missing:\n- city": lambda X, y: {
        "X_val": X.drop(columns="city"),
        "y_val": y,
    },
    "y_val is missing": lambda X, y: {"X_val": X, "y_val": spoil(y, np.nan)},
}


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize("message", BAD_CALLS)
def test_bad_data(orders, message):
    X, y = orders
    with pytest.raises((ValueError, TypeError), match=message):
        TanhEmbedMLPRegressor().fit(**{"X": X, "y": y} | BAD_CALLS[message](X, y))


def test_a_holdout_by_position_is_shown_the_right_call(orders):
    with pytest.raises(TypeError, match=r"Call fit\(X, y, X_val=X_val, y_val=y_val\)"):
        TanhEmbedMLPRegressor().fit(*orders, *orders)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_exactly_the_parameters_have_an_entry_in_the_parameters_section(name):
    kind = getattr(sktabembed, name)
    entries = NumpyDocString(inspect.getdoc(kind))["Parameters"]
    documented = [parameter for entry in entries for parameter in entry.name.split(", ")]
    assert sorted(documented) == sorted(kind().get_params(deep=False))


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_parameter_refuses_nonsense_by_name(orders, name):
    kind, (X, y) = getattr(sktabembed, name), orders
    for parameter in kind().get_params():
        for nonsense in (__file__ if parameter == "checkpoint_dir" else "nonsense", -1.5):
            with pytest.raises(ValueError, match=parameter):
                kind(**{parameter: nonsense}).fit(X, y > 3)


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"categorical_features": ["citty"]}, "Did you mean 'city'"),
        ({"categorical_features": [True]}, "1 booleans, but X has 5"),
        ({"device": "cuda:99"}, "device='cuda:99' is not available"),
        ({"scoring": mean_absolute_error}, "make_scorer"),
        ({"callbacks": [EarlyStopping()]}, "patience parameter"),
        ({"callbacks": [("rate", LRScheduler())]}, "schedule parameter"),
        ({"cv": [([0, 1], [999])]}, "row positions below 400"),
        ({"cv": [([0, 1], [1, 2])]}, "also holds out"),
        ({"scoring": lambda truth, prediction: 0}, "make_scorer"),
        ({"loss": "poisson"}, "negative value"),
        ({"loss": "quantile", "quantile": [0.9, 0.1]}, "increasing"),
        ({"hidden_layer_sizes": (100_000, 100_000)}, "the limit is 500,000,000"),
    ],
)
def test_a_plausible_mistake_gets_its_cure(orders, parameters, message):
    with pytest.raises(ValueError, match=message):
        TanhEmbedMLPRegressor(**parameters).fit(*orders)


@pytest.mark.usefixtures("no_training")
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (np.linspace(0, 1, 400), "y is continuous"),
        (np.arange(400), "continuous target, use a regressor"),
        (["a"] * 400, "only one class, 'a'"),
        (["a", np.nan] * 200, "y is missing"),
        (pd.Series(["a", 1] * 200), "mixes text"),
        (np.full((400, 2), 3), "multilabel matrix"),
    ],
)
def test_bad_labels(orders, labels, message):
    with pytest.raises(ValueError, match=message):
        TanhEmbedMLPClassifier().fit(orders[0], labels)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X: X.drop(columns="city"), "now missing:\n- city"),
        (lambda X: X.assign(extra=1), r"(?s)unseen at fit time:\n- extra.*feature_names_in_"),
        (lambda X: X[X.columns[::-1]], "same order"),
        (lambda X: X.rename(columns={"city": "City "}), "Did you mean 'city'"),
        (lambda X: X.assign(weight="heavy"), "'weight' is read as numbers.*'heavy'"),
        (lambda X: X.assign(weight=-np.inf), "'weight' contains -inf"),
        (lambda X: X.assign(weight="1,234"), "'weight'.*decimals or for thousands"),
    ],
)
def test_a_changed_frame_at_predict(orders, quick, change, message):
    model = TanhEmbedMLPRegressor(**quick).fit(*orders)
    with pytest.raises(ValueError, match=message):
        model.predict(change(orders[0]))


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        ([0, 1], [1, 0]),
        ([1, 2], [0, 1]),
        ([0, 1], [1, 2]),
        (["a", 0], ["a", 1]),
        ([("a", 1), ("a", 2)], [("a", 1), ("b", 2)]),
    ],
)
def test_changed_labels_are_noticed_even_if_they_are_not_strings(quick, fitted, given):
    X = np.random.default_rng(0).normal(size=(20, 2))
    model = TanhEmbedMLPRegressor(**quick).fit(pd.DataFrame(X, columns=fitted), X[:, 0])
    with pytest.raises(ValueError, match="(?s)feature names should match.*the fitted ones"):
        model.predict(pd.DataFrame(X, columns=given))


def test_a_holdout_that_skipped_the_scaler_gets_a_warning(quick):
    X = np.random.default_rng(0).normal(size=(20, 2))
    with pytest.warns(UserWarning, match="X_val does not look prepared.*transform_input"):
        TanhEmbedMLPRegressor(**quick).fit(X, X[:, 0], X_val=1000 + X, y_val=X[:, 0])


@pytest.mark.parametrize("scaler", [StandardScaler(), MinMaxScaler(), FeatureScaler()], ids=repr)
def test_a_raw_holdout_beside_scaled_rows_is_refused(orders, no_training, scaler):
    X, y = orders[0][["weight", "price", "gift"]], orders[1]
    scaled = scaler.set_output(transform="pandas").fit_transform(X)
    with pytest.raises(ValueError, match="'weight', 'price'. are scaled in X.*transform_input"):
        TanhEmbedMLPRegressor().fit(scaled, y, X_val=X, y_val=y)


@pytest.mark.filterwarnings("error")
def test_a_holdout_from_a_later_period_is_no_fault(orders, quick):
    X, y = orders
    X = X[["weight", "city"]].assign(order_id=X.index, day=X.index // 7)
    TanhEmbedMLPRegressor(**quick).fit(X[:200], y[:200], X_val=X[200:], y_val=y[200:])


def test_one_scaled_column_that_drifts_far_gets_only_a_warning(orders, quick):
    X, y = StandardScaler().fit_transform(orders[0][["weight", "items"]]), orders[1]
    with pytest.warns(UserWarning, match="X_val does not look prepared"):
        TanhEmbedMLPRegressor(**quick).fit(X, y, X_val=X + np.array([20, 0]), y_val=y)


def test_a_holdout_whose_target_skipped_a_transform_is_refused(orders, quick):
    X, y = orders[0], 100 + orders[1]
    model = TransformedTargetRegressor(
        TanhEmbedMLPRegressor(**quick), func=np.log, inverse_func=np.exp
    )
    with pytest.raises(ValueError, match="transform y_val in the same way"):
        model.fit(X, y, X_val=X, y_val=y)


def test_a_transformer_names_a_column_of_text(orders):
    with pytest.raises(ValueError, match="FeatureScaler takes numbers, and column 'city'"):
        FeatureScaler().fit(orders[0])


@pytest.mark.filterwarnings("error")
def test_rows_that_are_grouped_or_alike_by_chance_get_none(orders, quick):
    model, rows = TanhEmbedMLPRegressor(**quick), np.tile(np.arange(200), 2)
    X, y = orders[0].iloc[rows], orders[1]
    model.fit(X, y.iloc[rows], groups=rows)
    model.fit(X, y)
    digits = np.random.default_rng(0).integers(10, size=(400, 2))
    model.fit(digits, digits.sum(1))


def test_a_warning_points_at_the_users_own_line(orders, quick):
    X, y = orders
    with pytest.warns(UserWarning, match="looks like dates") as caught:
        make_pipeline(TanhEmbedMLPRegressor(**quick)).fit(X.assign(day="3 Apr"), y)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_growing_series_may_leave_its_scalers_range_but_not_skip_the_scaler(quick):
    steps = np.arange(300)
    X = np.c_[100 * 1.02**steps, 50 + 1.03**steps]
    y, scaled = np.sin(steps), MinMaxScaler().fit(X[:150]).transform(X)
    model = TanhEmbedMLPRegressor(**quick)
    assert model.fit(scaled[:150], y[:150], X_val=scaled[150:], y_val=y[150:]).n_iter_ == 2
    shuffled = np.random.default_rng(0).permutation(150)
    with pytest.warns(UserWarning, match="does not look prepared"):
        model.fit(scaled[shuffled], y[shuffled], X_val=scaled[150:], y_val=y[150:])
    with pytest.raises(ValueError, match="not prepared as X is"):
        model.fit(scaled[:150], y[:150], X_val=X[150:], y_val=y[150:])


@pytest.mark.parametrize(
    ("embedding", "backbone", "name"),
    [
        ("tanh", "mlp", "embedding__d_embedding"),
        ("dense", "mlp", "embedding__d_embedding"),
        ("ple", "mlp", "embedding__n_bins"),
        ("tanh", "resnet", "backbone__n_blocks"),
        ("tanh", "tabm", "backbone__n_blocks"),
        ("tanh", "ft_transformer", "backbone__n_blocks"),
    ],
)
def test_an_absurd_size_is_refused_before_the_data_is_read(embedding, backbone, name):
    model = TabEmbedRegressor(embedding=embedding, backbone=backbone).set_params(**{name: 10**8})
    with pytest.raises(ValueError, match=f"{name.split('__')[1]} is 100,000,000, and the limit"):
        model.fit(None, None)
