import numpy as np
import pytest
from sklearn.base import clone
from sklearn.utils import estimator_checks

import sktabembed
from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed.backbones import MLP
from sktabembed.preprocessing import FeatureScaler, PiecewiseLinearEncoder, SpearmanKMeans

SMALL = {
    "TabEmbed": {"embedding": "ple", "backbone": MLP(hidden_layer_sizes=[16]), "n_members": 1},
    "TanhEmbedMLP": {"hidden_layer_sizes": [16], "n_members": 2},
    "TanhEmbedResNet": {
        "d_block": 16,
        "n_blocks": 1,
        "n_members": 1,
        "max_epochs": 20,
        "patience": None,
    },
    "TanhEmbedFTTransformer": {"d_embedding": 16, "n_blocks": 1},
    "TanhEmbedTabM": {"d_block": 16, "n_blocks": 1, "k": 2},
}
# The presets share the code of each task, so the slower backbones are checked with one.
ONE_TASK = {
    "TanhEmbedResNet": ["Classifier"],
    "TanhEmbedFTTransformer": ["Regressor"],
    "TanhEmbedTabM": ["Classifier"],
}
ESTIMATORS = [
    getattr(sktabembed, family + task)(**{"max_epochs": 8, "learning_rate": 0.02} | parameters)
    for family, parameters in SMALL.items()
    for task in ONE_TASK.get(family, ["Regressor", "Classifier"])
]
TRANSFORMERS = [
    *map(FeatureScaler, ("quantile", "minmax", "normal", "robust")),
    PiecewiseLinearEncoder(4),
    PiecewiseLinearEncoder(4, "target"),
    SpearmanKMeans(),
]
EXPECTED_FAILURES = {
    "check_methods_subset_invariance": "float32 products round differently for a single row",
    "check_sample_weight_equivalence_on_dense_data": "repeated rows change batches and splits",
}


@estimator_checks.parametrize_with_checks(
    ESTIMATORS + TRANSFORMERS,
    expected_failed_checks=lambda model: EXPECTED_FAILURES if hasattr(model, "predict") else {},
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("estimator", ESTIMATORS + TRANSFORMERS, ids=lambda e: type(e).__name__)
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_output_transform_pandas",
    ],
)
def test_check_that_check_estimator_leaves_out(estimator, name):
    if hasattr(estimator, "predict"):
        estimator = clone(estimator).set_params(max_epochs=1)
    getattr(estimator_checks, name)(type(estimator).__name__, estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_a_row_alone_gets_its_prediction_in_a_batch_up_to_rounding(estimator, orders):
    X, y = orders
    model = clone(estimator).set_params(max_epochs=1, random_state=0).fit(X, y > 3)
    predict = getattr(model, "predict_proba", model.predict)
    alone = np.concatenate([predict(X[i : i + 1]) for i in range(10)])
    np.testing.assert_allclose(alone, predict(X)[:10], atol=1e-5)


@pytest.mark.parametrize("kind", [TanhEmbedMLPRegressor, TanhEmbedMLPClassifier])
def test_weights_act_nearly_as_repeated_rows(kind):
    # Each x has the targets 0 and 1 with the weights 1 and 3, so the best prediction is 3/4.
    X, y = np.repeat(np.arange(10.0), 2)[:, None], np.tile([0, 1], 10)
    model = kind(cv=None, max_epochs=60, n_members=1, dropout=0.0, random_state=0)
    weighted = clone(model).fit(X, y, sample_weight=1 + 2 * y)
    repeated = clone(model).fit(X.repeat(1 + 2 * y, axis=0), y.repeat(1 + 2 * y))
    for fitted in (weighted, repeated):
        is_classifier = kind is TanhEmbedMLPClassifier
        prediction = fitted.predict_proba(X)[:, 1] if is_classifier else fitted.predict(X)
        np.testing.assert_allclose(prediction, 0.75, atol=0.02)
