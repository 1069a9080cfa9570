import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run_notebook(tmp_path, monkeypatch):
    """Return a function that runs the cells, with some text replaced, and returns the variables."""
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")

    def run(name, *replacements):
        notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)
        nbformat.validate(notebook)
        code = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "code")
        for old, new in replacements:
            assert old in code
            code = code.replace(old, new)
        exec(compile(code, name, "exec"), variables := {"__name__": "notebook"})
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()
        return variables

    plt.close("all")
    yield run
    plt.close("all")


def test_the_competition_ends_in_a_submission(run_notebook):
    found = run_notebook("competition", ('["auto", ', '["boosting", '))
    assert found["scores"].idxmin() == "without plan"
    model = found["model"]
    assert [found[name].effort_ for name in ("quick", "model")] == ["low", "high"]
    assert -0.6 < model.oof_score_ < -0.48  # The noise alone gives an RMSLE of 0.5.
    assert model.leaderboard_.set_index("name").loc["catboost", "status"] == "fitted"
    submission = pd.read_csv("submission.csv")
    assert submission["id"].tolist() == list(range(1500, 2000))
    assert submission["spent"].between(5, 3000).all()


def test_the_ablation_fills_its_table(run_notebook):
    one_seed_and_trial = ("= range(2), 3,", "= range(1), 1,")
    records = run_notebook("ablation", one_seed_and_trial)["records"]
    assert len(records) == 12
    assert min(record["r2"] for record in records) > 0.2


@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_analysts_model_is_constrained_calibrated_and_served(run_notebook):
    found = run_notebook("analyst", ("n_members=3,", "n_members=3, max_epochs=10,"))
    assert (np.diff(found["curves"]) <= 0).all()
    assert 0.82 < found["covered"] < 0.97
    assert found["difference"] < 1
    assert found["drift"].report.query("drifted").index.tolist() == ["km"]


def test_the_demo_prints_both_models_for_both_tasks_and_a_forecast(capsys):
    runpy.run_path(str(EXAMPLES / "demo.py"), run_name="__main__")
    scores, forecast = capsys.readouterr().out.split("\n\n")
    assert "time_feature_: date" in forecast
    assert int(forecast.split("% of the later sales")[0].split()[-1]) >= 80
    lines = [line.split() for line in scores.splitlines() if line.startswith(" ")]
    errors = {words[0]: float(words[1]) for words in lines}
    assert errors["TanhEmbedMLPRegressor"] < 1.1 * errors["HistGradientBoostingRegressor"]
    assert errors["TanhEmbedMLPClassifier"] < errors["HistGradientBoostingClassifier"] + 0.05


@pytest.mark.usefixtures("compiled", "few_members", "workers_as_threads")
def test_the_large_example_writes_its_predictions(tmp_path):
    runpy.run_path(str(EXAMPLES / "large.py"))["main"](tmp_path, rows_per_file=1000)
    written = pd.read_parquet(tmp_path / "predictions")
    assert len(written) == 4000
    assert written["expected"].corr(written["price"]) > 0.9


@pytest.mark.usefixtures("compiled", "few_members")
def test_the_forecast_is_plotted_and_its_intervals_hold(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    assert runpy.run_path(str(EXAMPLES / "forecast.py"))["covered"] > 0.8
    assert (tmp_path / "forecast.png").exists()
