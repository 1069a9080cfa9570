import pickle

import optuna
import pytest
from optuna_integration import OptunaSearchCV, SkorchPruningCallback
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

import sktabembed
from sktabembed import TabEmbedRegressor, TanhEmbedMLPRegressor
from sktabembed.embeddings import TokenEmbedding
from sktabembed.model_selection import search_space, suggest_parameters

MODELS = [
    *(
        getattr(sktabembed, name)()
        for name in sktabembed.__all__
        if name.endswith("Regressor") and "Ensemble" not in name
    ),
    *(TabEmbedRegressor(embedding=name) for name in ("none", "dense", "linear", "ple", "periodic")),
    *(TabEmbedRegressor(backbone=name) for name in ("realmlp", "tabr")),
    TabEmbedRegressor(embedding=TokenEmbedding(strategy="target", order_penalty=0.1)),
]


@pytest.mark.parametrize("source", ["compact", "tanh_paper", "embedding_paper"])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_draw_is_a_valid_setting(model, source):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    space = search_space(model, source)
    for _ in range(5):
        parameters = suggest_parameters(study.ask(), space)
        tuned = clone(model).set_params(**parameters)
        tuned._spec()
        assert parameters.items() <= tuned.get_params().items()


def test_the_papers_ranges():
    space = search_space(MODELS[-1], "embedding_paper")
    assert space["learning_rate"] == optuna.distributions.FloatDistribution(5e-5, 5e-3, log=True)
    assert space["embedding__n_bins"] == optuna.distributions.IntDistribution(2, 256)
    assert space["embedding__order_penalty"].high == 1


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
def test_optuna_search_cv_on_a_stored_study(orders, quick, tmp_path):
    model = TanhEmbedMLPRegressor(**quick)
    study = optuna.create_study(storage=f"sqlite:///{tmp_path}/study.db", direction="maximize")
    search = OptunaSearchCV(model, search_space(model), cv=2, n_trials=3, study=study).fit(*orders)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 3
    assert search.best_estimator_.learning_rate_ == study.best_params["learning_rate"]


def test_a_pruning_callback_reports_to_the_study_and_stops_the_fit(orders):
    def objective(trial):
        callbacks = [SkorchPruningCallback(trial, "valid_loss")]
        model = TanhEmbedMLPRegressor(callbacks=callbacks, n_members=1, max_epochs=50)
        return cross_val_score(model, *orders, cv=2, error_score="raise").mean()

    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0, n_warmup_steps=2))
    study.optimize(objective, n_trials=1)
    assert study.trials[0].state.name == "PRUNED"
    assert list(study.trials[0].intermediate_values) == [0, 1, 2]


@pytest.mark.filterwarnings("ignore:Choices for a categorical")
@pytest.mark.parametrize("stored", [False, True])
def test_optuna_ranks_the_parameters(stored):
    space = search_space(TanhEmbedMLPRegressor())
    sampler = optuna.samplers.RandomSampler(seed=0)
    study = optuna.create_study(storage="sqlite://" if stored else None, sampler=sampler)
    study.optimize(lambda trial: sum(suggest_parameters(trial, space)["hidden_layer_sizes"]), 25)
    evaluator = optuna.importance.FanovaImportanceEvaluator(n_trees=8, seed=0) if stored else None
    importances = optuna.importance.get_param_importances(study, evaluator=evaluator)
    assert importances.keys() == space.keys()
    assert max(importances, key=importances.get) == "hidden_layer_sizes"
    assert b"sktabembed" not in pickle.dumps(study.best_params)
