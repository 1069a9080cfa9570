import json

import pandas as pd
import pytest

from benchmarks import compare
from benchmarks.report import summarise


def test_ratios_are_geometric_means_against_the_best_peer():
    records = pd.DataFrame(
        [
            ("a", "ours", 1, 1),
            ("a", "catboost", 2, 4),
            ("b", "ours", 8, 1),
            ("b", "catboost", 1, 1),
        ],
        columns=["table", "model", "error", "fit_s"],
    ).assign(predict_s=1, one_row_s=1)
    assert summarise(records, "catboost").loc["ours"].tolist() == pytest.approx(
        [2, 2, 8, 2, 1, 0.5, 1, 1]
    )


def test_a_second_run_adds_only_what_is_missing(orders, tmp_path, capsys):
    X, y = orders
    X.assign(target=y).to_parquet(tmp_path / "values.parquet")
    X.assign(target=y > 3).to_parquet(tmp_path / "labels.parquet")
    out = tmp_path / "results.jsonl"
    models = ["TanhEmbedMLP(max_epochs=1)", "TabEmbed(embedding='ple', max_epochs=1)"]
    arguments = ["--data", str(tmp_path), "--out", str(out), "--models"]
    compare.main([*arguments, models[0]])
    first = out.read_text()
    compare.main([*arguments, *models, "--plot", str(tmp_path / "plot.png")])
    assert (tmp_path / "plot.png").stat().st_size
    assert out.read_text().startswith(first)
    assert [json.loads(line)["model"] for line in out.read_text().splitlines()] == sorted(
        2 * models
    )[::-1]
    assert "error / best peer" in capsys.readouterr().out
