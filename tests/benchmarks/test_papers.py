import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1

from benchmarks.papers import modules, modules_analyses, modules_tuning, tanh, tanh_report
from benchmarks.papers.common import HERE, plain_estimator
from benchmarks.papers.modules_models import fit_quantiles, modules_model
from benchmarks.papers.modules_report import result, tiers
from benchmarks.papers.referee import train_runs
from benchmarks.papers.tanh_models import tanh_model


@pytest.fixture
def arguments(tmp_path):
    plt.switch_backend("agg")
    X, y = make_friedman1(300, n_features=8, random_state=0)
    for name in ("california_housing", "elevators", "house_16h"):
        pd.DataFrame(X).add_prefix("x").assign(target=y).to_parquet(tmp_path / f"{name}.parquet")
    return ["--data", str(tmp_path), "--out", str(tmp_path / "out"), "--jobs", "1"]


def shortened(make, **parameters):
    return lambda *arguments, **options: make(*arguments, **options).set_params(**parameters)


def records(folder):
    return [json.loads(line) for line in (folder / "out").read_text().splitlines()]


def test_the_referee_ends_a_run_as_the_estimators_own_patience_does(orders):
    X, y = orders[0], np.random.default_rng(0).normal(size=400)
    train, held = np.arange(300), np.arange(300, 400)
    options = {"max_epochs": 40, "patience": 3}
    parts = {"all": pd.Series(True, X.index)}
    (run,) = train_runs(plain_estimator(True, **options), X, y, [(train, held)], parts)
    alone = plain_estimator(True, **options).fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    assert (run.best["all"].epoch, run.n_epochs) == (alone.best_epochs_[0], alone.n_iter_)
    np.testing.assert_allclose(run.best["all"].prediction, alone.predict(X[300:]), atol=1e-4)


@pytest.mark.parametrize(("name", "count"), [("30-none", 43_495), ("30-LT-a", 179_927)])
def test_a_model_of_the_tanh_paper_has_the_published_size(name, count):
    X, y = make_friedman1(50, n_features=8, random_state=0)
    model = tanh_model("california_housing", "mlp", name, True).set_params(max_epochs=1)
    assert model.fit(X, y).n_parameters_ == count


@pytest.mark.filterwarnings("ignore:A Transformer cannot tell apart")
def test_every_published_row_names_a_network_that_can_be_built(monkeypatch):
    """``test_docs.py`` trains the variants."""

    class Built(Exception):
        pass

    def stop(*_, **__):
        raise Built

    monkeypatch.setattr("sktabembed._fitting.candidates.networks.Trainer", stop)
    X, y = make_friedman1(40, n_features=5, random_state=0)
    rows = pd.read_csv(HERE / "tanh_published.csv").query("table == 'california_housing'")
    models = [tanh_model(r.table, r.backbone, r.model, True, True) for r in rows.itertuples()]
    names = pd.read_csv(HERE / "modules_published.csv")["model"].unique()
    for model in models + [modules_model(name, True) for name in names]:
        with pytest.raises(Built):
            model.fit(X, y)


def test_the_tanh_papers_scale_and_metric(tmp_path):
    pd.DataFrame({"x": 0, "target": [10, 20, 20, 1000]}).to_parquet(tmp_path / "t.parquet")
    (tmp_path / "index.json").write_text('{"t": {"task": "regression"}}')
    assert tanh.load(tmp_path, "t")[1].tolist() == [-1, 0, 0, 1]
    probabilities = np.array([[6, 3, 1], [5, 2, 3], [2, 5, 3], [3, 4, 3], [4, 1, 5]]) / 10
    assert tanh.metric(np.array([0, 0, 0, 1, 2]), probabilities) == pytest.approx(5 / 6)


def test_units_gather_by_the_steepness_where_they_lie():
    x = pd.Series(np.linspace(0, 1, 2001))  # The slope is 0 up to the middle, and then 1.
    gain = tanh_report._gathering(pd.Series([0.7, 0.9, 5]), x, (x - 0.5).clip(0).to_numpy())
    assert gain == pytest.approx(2, rel=0.01)


def test_five_seeds_differ_significantly_only_if_all_agree():
    assert result([1, 2, 3, 4, 5], [0] * 5, lower_is_better=False) == "better"
    assert result([1, 2, 3, 4, 5], [0] * 5, lower_is_better=True) == "worse"
    assert result([-1, 2, 3, 4, 5], [0] * 5, lower_is_better=False) == ""


def test_the_tanh_protocol_reports_beside_the_paper(arguments, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(tanh, "tanh_model", shortened(tanh_model, max_epochs=30))
    tanh.main([*arguments, "--tables", "california_housing", "--models", "mlp/30-LT-s"])
    (record,) = records(tmp_path)
    assert 0 < np.mean(record["scores"]) < 0.15  # The rank scale has the variance 1/3.
    assert "(.0591)" in capsys.readouterr().out


def test_the_modules_protocol_tunes_and_reports(arguments, tmp_path, capsys):
    models = ["--models", "MLP-V-LR", "MLP-V-LR+shared", "--tables", "elevators"]
    modules.main([*arguments, *models, "--max-epochs", "1", "--trials", "1", "--seeds", "2"])
    assert [len(record["scores"]) for record in records(tmp_path)] == [2] * 2
    assert all("learning_rate" in record["tuned"] for record in records(tmp_path))
    assert "0.7053" in capsys.readouterr().out


def test_the_analyses_draw_their_figures(arguments, tmp_path, monkeypatch):
    narrow = shortened(modules_model, embedding__d_embedding=8)
    monkeypatch.setattr(modules_analyses, "modules_model", narrow)
    options = ["--tables", "elevators", "--seeds", "1", "--max-epochs", "1"]
    modules_analyses.main([*arguments, *options, "--figures", str(tmp_path)])
    assert len(records(tmp_path)) == 11
    assert {path.stem for path in tmp_path.glob("*.png")} == {"noise_study", "tsne", "loss_curves"}


def test_a_model_shares_a_rank_unless_all_seeds_put_it_below_that_ranks_best():
    scores = {
        "a": [9, 9, 9, 9, 9],
        "b": [10, 8, 7, 6, 5],
        "c": [1, 2, 3, 4, 5],
        "d": [2, 1, 1, 1, 1],
    }
    assert tiers(scores, lower_is_better=False) == {"a": 1, "b": 1, "c": 2, "d": 2}


def test_the_protocols_noise_swamps_only_a_column_of_tiny_spread():
    column = np.linspace(-1, 1, 3000)
    numbers = pd.DataFrame({"wide": column, "tiny": column * 1e-4})
    wide, tiny = fit_quantiles(numbers).transform(numbers).std(axis=0)
    assert wide == pytest.approx(1, abs=0.05)
    assert tiny < 0.01


def test_the_tuning_study_keeps_the_lowest_loss_so_far(arguments, tmp_path, capsys):
    assert modules_tuning.lowest_losses([3, 4, 2, np.inf], [1, 2, 4]) == [3, 3, 2]
    modules_tuning.main([*arguments, "--table", "house_16h", "--trials", "1"])
    assert [len(record["losses"]) for record in records(tmp_path)] == [1] * 6
    assert "MLP-TP-LR" in capsys.readouterr().out
