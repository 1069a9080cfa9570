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
    "TanhEmbedResNet": {"d_block": 16, "n_blocks": 1, "n_members": 1},
    "TanhEmbedFTTransformer": {"d_embedding": 16, "n_blocks": 1},
    "TanhEmbedTabM": {"d_block": 16, "n_blocks": 1, "k": 2},
}
ESTIMATORS = {
    family + task: getattr(sktabembed, family + task)(
        **{"max_epochs": 8, "learning_rate": 0.02} | parameters
    )
    for family, parameters in SMALL.items()
    for task in ("Regressor", "Classifier")
}
# The classes share the code of each task, so one of each task and step gets every check.
IN_FULL = [ESTIMATORS["TanhEmbedMLPRegressor"], ESTIMATORS["TabEmbedClassifier"]]
# Every class has a constructor of its own.
CONSTRUCTOR_CHECKS = {
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_estimator_cloneable",
    "check_estimator_repr",
    "check_estimators_overwrite_params",
    "check_get_params_invariance",
    "check_mixin_order",
    "check_no_attributes_set_in_init",
    "check_parameters_default_constructible",
    "check_set_params",
    "check_valid_tag_types",
}
# The other backbones get what a network can fail, with one task each.
BACKBONES = [
    ESTIMATORS[f"TanhEmbed{name}"]
    for name in ("ResNetClassifier", "FTTransformerRegressor", "TabMClassifier")
]
NETWORK_CHECKS = {
    "check_estimators_pickle",
    "check_fit2d_1feature",
    "check_fit2d_1sample",
    "check_fit_idempotent",
    "check_methods_sample_order_invariance",
    "check_methods_subset_invariance",
    "check_transformer_general",
}
TRANSFORMERS = [
    *map(FeatureScaler, ("quantile", "minmax", "normal", "robust")),
    PiecewiseLinearEncoder(4),
    PiecewiseLinearEncoder(4, "target"),
    SpearmanKMeans(),
]
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows change batches and splits"
}

pytestmark = pytest.mark.usefixtures("compiled")


@pytest.fixture(autouse=True)
def rounding_for_a_single_row(request, monkeypatch):
    """Let the check of subsets pass over float32's rounding, and nothing more.

    It allows 1e-7, and a product for one row can differ from that for a batch in its last bit.
    """
    if "subset_invariance" in request.node.name and "Embed" in request.node.name:

        def assert_close(found, expected, atol, err_msg):
            np.testing.assert_allclose(found, expected, rtol=1e-6, atol=2e-6, err_msg=err_msg)

        monkeypatch.setattr(estimator_checks, "assert_allclose", assert_close)


def some_checks(estimators, names):
    return [
        pytest.param(e, getattr(estimator_checks, name), id=f"{type(e).__name__}-{name}")
        for e in estimators
        for name in sorted(names)
    ]


@estimator_checks.parametrize_with_checks(
    IN_FULL + TRANSFORMERS,
    expected_failed_checks=lambda model: EXPECTED_FAILURES if hasattr(model, "predict") else {},
)
def test_scikit_learn_check(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    ("estimator", "check"),
    some_checks([e for e in ESTIMATORS.values() if e not in IN_FULL], CONSTRUCTOR_CHECKS)
    + some_checks(BACKBONES, NETWORK_CHECKS),
)
def test_check_of_what_a_class_does_not_share(estimator, check):
    check(type(estimator).__name__, clone(estimator).set_params(max_epochs=2))


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("estimator", IN_FULL + TRANSFORMERS, ids=lambda e: type(e).__name__)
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


@pytest.mark.parametrize("estimator", IN_FULL + BACKBONES, ids=lambda e: type(e).__name__)
def test_a_row_of_a_frame_is_predicted_alike_alone_and_its_features_are_named(estimator, orders):
    X, y = orders
    model = clone(estimator).set_params(max_epochs=1, random_state=0).fit(X, y > 3)
    predict = getattr(model, "predict_proba", model.predict)
    alone = np.concatenate([predict(X[i : i + 1]) for i in range(10)])
    np.testing.assert_allclose(alone, predict(X)[:10], atol=1e-5)
    assert model.transform(X).shape == (len(X), len(model.get_feature_names_out()))


@pytest.mark.usefixtures("each_step")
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
