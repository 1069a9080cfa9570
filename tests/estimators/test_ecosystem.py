"""Inside scikit-learn's own tools."""

import numpy as np
import pytest
import sklearn
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed.preprocessing import FeatureScaler, PiecewiseLinearEncoder, SpearmanKMeans

BRIEF = {"max_epochs": 10, "n_members": 2, "random_state": 0}


def test_two_jobs_give_the_scores_of_one(orders):
    model = TanhEmbedMLPRegressor(precision="float32", **BRIEF)
    serial, parallel = (cross_val_score(model, *orders, cv=2, n_jobs=n) for n in (1, 2))
    assert serial.min() > 0.8
    np.testing.assert_allclose(parallel, serial, atol=1e-3)


def test_a_grid_search_reaches_nested_parameters_of_named_parts(orders, quick):
    grid = {
        "embedding": ["tanh", "ple"],
        "embedding__d_embedding": [4, 8],
        "backbone": ["mlp", "resnet"],
        "backbone__dropout": [0.3],
    }
    search = GridSearchCV(TabEmbedRegressor(**quick), grid, cv=2, n_jobs=2, error_score="raise")
    best = search.fit(*orders).best_estimator_
    assert len(set(search.cv_results_["mean_test_score"])) == 8
    assert best.embedding.d_embedding == search.best_params_["embedding__d_embedding"]
    assert best.backbone.dropout == 0.3


@pytest.mark.parametrize(
    ("transformer", "grid"),
    [
        (FeatureScaler(), {"method": ["minmax", "quantile", "normal", "robust"]}),
        (PiecewiseLinearEncoder(), {"n_bins": [2, 4], "strategy": ["quantile", "target"]}),
        (SpearmanKMeans(random_state=0), {"n_groups": [1, 2, 3]}),
    ],
)
def test_a_search_over_a_transformer_changes_the_predictions(orders, quick, transformer, grid):
    columns = make_column_transformer((transformer, ["weight", "price", "items"]))
    pipeline = Pipeline([("columns", columns), ("net", TabEmbedRegressor(scaling=None, **quick))])
    prefix = f"columns__{type(transformer).__name__.lower()}__"
    grid = {prefix + name: values for name, values in grid.items()}
    search = GridSearchCV(pipeline, grid, cv=2, error_score="raise").fit(*orders)
    scores = search.cv_results_["mean_test_score"]
    assert len(set(scores)) == len(scores)


@pytest.mark.usefixtures("compiled")
def test_stacking_and_calibration_take_a_mixed_frame(orders):
    X, y = orders
    labels = np.where(y > y.median(), "dear", "cheap")
    net = TanhEmbedMLPClassifier(**BRIEF)
    stack = StackingClassifier([("net", net)], LogisticRegression(), cv=2)
    for model in (stack, CalibratedClassifierCV(net, cv=2)):
        assert model.fit(X[:300], labels[:300]).score(X[300:], labels[300:]) > 0.85


@pytest.mark.parametrize(
    ("representation", "first"),
    [("hidden", "member0_hidden0"), ("embeddings", "member0_weight_embedding0")],
)
@pytest.mark.usefixtures("compiled")
def test_the_representation_feeds_a_linear_model(orders, representation, first):
    X, y = orders
    net = TanhEmbedMLPRegressor(representation=representation, **BRIEF)
    pipeline = make_pipeline(net, Ridge()).set_output(transform="pandas").fit(X[:300], y[:300])
    assert pipeline.score(X[300:], y[300:]) > 0.9
    features = pipeline[0].transform(X[300:])
    assert features.columns[0] == first
    assert features.index.equals(X.index[300:])


@pytest.mark.usefixtures("compiled")
def test_inspection_tools_give_one_value_for_each_original_column(orders):
    X, y = orders
    X = X.assign(noise=np.random.default_rng(1).normal(size=len(X)))
    model = TanhEmbedMLPRegressor(**BRIEF).fit(X, y)
    importances = permutation_importance(model, X, y, n_repeats=2, random_state=0).importances_mean
    assert set(X.columns[importances.argsort()[-2:]]) == {"weight", "city"}
    effects = partial_dependence(model, X, ["city"], categorical_features=["city"])["average"][0]
    np.testing.assert_allclose(effects - effects[0], [0, 3, -2], atol=0.6)


def test_a_raw_holdout_reaches_the_end_of_a_pipeline_through_routing(orders, quick):
    X, y = orders
    doubling = FunctionTransformer(lambda frame: frame.assign(double=2 * frame["weight"]))
    steps = [("add", doubling), ("net", TanhEmbedMLPRegressor(**quick))]
    with pytest.raises(ValueError, match="transform_input"):
        Pipeline(steps).fit(X[:300], y[:300], net__X_val=X[300:], net__y_val=y[300:])
    with sklearn.config_context(enable_metadata_routing=True):
        steps[1][1].set_params(n_members=1).set_fit_request(X_val=True, y_val=True)
        pipeline = Pipeline(steps, transform_input=["X_val"])
        pipeline.fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    error = np.mean((pipeline.predict(X[300:]) - y[300:]) ** 2) / np.var(y[:300])
    assert error == pytest.approx(min(r["valid_loss"] for r in pipeline[-1].history_), rel=0.02)


def test_an_outer_search_hands_its_groups_down(orders, quick):
    model = TanhEmbedMLPRegressor(cv=GroupKFold(2), **quick)
    with pytest.raises(ValueError, match="groups"):
        model.fit(*orders)
    with sklearn.config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {"dropout": [0.1]}, cv=GroupKFold(2), error_score="raise")
        assert np.isfinite(search.fit(*orders, groups=np.arange(400) // 10).best_score_)
