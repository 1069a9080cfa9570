import runpy
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import torch
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"


def run_notebook(name, folder, check):
    notebook = nbformat.read(EXAMPLES / f"{name}.ipynb", as_version=4)
    notebook.cells.insert(0, nbformat.v4.new_code_cell("import torch; torch.set_num_threads(1)"))
    notebook.cells.append(nbformat.v4.new_code_cell(check))
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()


def test_the_competition_ends_in_a_submission(tmp_path):
    run_notebook("competition", tmp_path, "assert model.oof_score_ > 0.72")
    submission = pd.read_csv(tmp_path / "submission.csv")
    assert submission["id"].tolist() == list(range(1500, 2000))
    assert submission["churned"].between(0, 1).all()


def test_the_ablation_fills_its_table(tmp_path):
    check = "assert len(records) == 24 and min(record['r2'] for record in records) > 0.2"
    run_notebook("ablation", tmp_path, check)


@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
def test_the_analysts_model_is_constrained_calibrated_and_served(tmp_path):
    check = "assert (np.diff(curves) <= 0).all() and 0.82 < covered < 0.97 and difference < 1"
    run_notebook("analyst", tmp_path, check)


def test_the_demo_prints_both_models_for_both_tasks(capsys):
    runpy.run_path(str(EXAMPLES / "demo.py"), run_name="__main__")
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line.startswith(" ")]
    errors = {words[0]: float(words[1]) for words in lines}
    assert errors["TanhEmbedMLPRegressor"] < 1.1 * errors["HistGradientBoostingRegressor"]
    assert errors["TanhEmbedMLPClassifier"] < errors["HistGradientBoostingClassifier"] + 0.05


def test_the_large_example_writes_its_predictions(tmp_path):
    runpy.run_path(str(EXAMPLES / "large.py"))["main"](tmp_path, rows_per_file=1000)
    written = pd.read_parquet(tmp_path / "predictions")
    assert len(written) == 4000
    assert written["expected"].corr(written["price"]) > 0.9
