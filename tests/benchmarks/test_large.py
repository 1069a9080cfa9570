import json

import pandas as pd
import pytest

from benchmarks import large


def test_the_summary_is_the_geometric_mean_and_the_worst():
    summary = large.with_summary(pd.DataFrame({"ours": [0.5, 8.0]}))["ours"]
    assert summary.tolist() == pytest.approx([0.5, 8, 2, 8])


def test_errors_are_divided_by_the_best_peers(orders, tmp_path, capsys):
    X, y = orders
    X.assign(target=y).to_parquet(tmp_path / "orders.parquet")
    errors = {"lightgbm": 4.0, "tabm": 2.0, "released": 1.0}
    lines = (json.dumps({"table": "orders", "model": m, "rmse": e}) for m, e in errors.items())
    (tmp_path / "results.jsonl").write_text("\n".join(lines))
    out, model = tmp_path / "large.jsonl", "TanhEmbedMLP(effort='low', max_epochs=2)"
    large.main(["--data", str(tmp_path), "--out", str(out), "--models", model, "--members", "1"])
    error = json.loads(out.read_text())["error"]
    assert f"{error / 2:.3f}" in capsys.readouterr().out.split("CPU seconds")[0]
