import json

import numpy as np
import pandas as pd
import pytest

from benchmarks import arena, portfolio, shift, trials
from benchmarks.tables import load_split
from benchmarks.trials import Trial


def test_the_win_rate_counts_ties_as_half_and_skips_missing_methods():
    published = pd.DataFrame(
        {arena.REFERENCE: [0.1, 4.0], "b": [0.25, 1.0], "c": [0.3, np.nan]}, index=["two", "values"]
    )
    records = pd.DataFrame(
        {"table": ["two", "values"], "error": [9, 0.5], "auc": [0.75, None], "fit_s": [2, 8]}
    )
    records["oof_error"] = [4.5, 4]
    assert arena.standing(records, published, ["values"]).tolist() == pytest.approx(
        [2, (1.5 / 3 + 1) / 2, 1, (2.5 / 8) ** 0.5, 1, 2, 4]
    )


def test_a_table_brings_its_own_split(orders, tmp_path, capsys):
    X, y = orders
    X.assign(target=y > 3, is_test=X.index >= 300).to_parquet(tmp_path / "orders.parquet")
    (tmp_path / "index.json").write_text(json.dumps({"orders": {"task": "binary"}}))
    published = f"table,method,error,time_train_s\norders,{arena.REFERENCE},0.5,9\norders,b,0.6,1\n"
    (tmp_path / "published.csv").write_text(published)
    split = load_split(tmp_path, "orders")
    pd.testing.assert_frame_equal(split.X_test, X[300:])
    options = ["--data", str(tmp_path), "--out", str(tmp_path / "out")]
    options += ["--plot", str(tmp_path / "wins.png")]
    arena.main([*options, "--models", "TanhEmbedMLP(max_epochs=3, n_members=1)"])
    assert capsys.readouterr().out.split()[-7:-5] == ["1", "1"]
    assert (tmp_path / "wins.png").read_bytes().startswith(b"\x89PNG")


def test_a_published_method_is_not_compared_with_itself():
    errors = pd.DataFrame({"a": [1, 1], "b": [2, 1], "c": [3, np.nan]})
    times = pd.DataFrame({"a": [1, 4], "b": [3, 3], "c": [5, np.nan]})
    expected = [[(1 + 0.5) / 2, 2], [(0.5 + 0.5) / 2, 3], [0, 5]]
    np.testing.assert_allclose(arena.published_standings(errors, times), expected)


def test_the_portfolio_takes_the_candidate_whose_errors_cancel():
    truth, errors = np.zeros((4, 1)), np.array([[1.0], [1], [-1], [-1]])

    def trial(predicted):
        return [Trial(1.0, predicted, truth, predicted, truth, "identity", (4, 1))]

    found = {
        portfolio.REFERENCE: trial(errors),
        "alike": trial(0.9 * errors),
        "unlike": trial(-errors),
    }
    table = portfolio.Table(found, np.log([0.5, 0.95, 2]))
    assert portfolio.choose([table], list(found), 2)[0] == "alike"
    assert portfolio.choose([table], list(found), 3)[1] == "unlike"
    assert portfolio.standing([table], ["alike"]) == pytest.approx((2 / 3, 1), abs=1e-3)


@pytest.mark.usefixtures("compiled")
def test_trials_are_kept_and_not_run_again(orders, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(trials, "EFFORT", [(np.inf, 1, 1)])
    orders[0].assign(target=orders[1]).to_parquet(tmp_path / "orders.parquet")
    options = ["--data", str(tmp_path), "--cache", str(tmp_path / "cache"), "--tables", "orders"]
    options += ["--trees", "--only", "narrow", "extra_trees", "--length", "2"]
    portfolio.main(options)
    printed = capsys.readouterr().out
    monkeypatch.setattr(trials, "_fit", None)
    portfolio.main(options)
    assert capsys.readouterr().out == printed
    assert len(list((tmp_path / "cache").iterdir())) == 3


def test_winklers_score_adds_twenty_times_each_miss_to_the_width():
    bounds = np.array([[0.0, 2], [0, 2]])
    assert shift.interval_score(np.array([1, 2.5]), bounds) == pytest.approx((2 + 12) / 2)


def test_later_rows_are_compared_with_the_best_peer(orders, tmp_path, capsys):
    X, y = orders
    X.assign(day=X.index, target=y, is_test=X.index >= 300).to_parquet(tmp_path / "orders.parquet")
    entry = {"kind": "temporal", "task": "regression", "time": "day", "group": None}
    (tmp_path / "index.json").write_text(json.dumps({"orders": entry}))
    peers = pd.DataFrame({"table": "orders", "model": ["skrub", "skrub_linear"], "rmse": [4, 2]})
    peers.to_json(tmp_path / "results.jsonl", orient="records", lines=True)
    options = ["--data", str(tmp_path), "--out", str(tmp_path / "out"), "--declare"]
    shift.main([*options, "--model", "TanhEmbedMLP(max_epochs=3, n_members=1)"])
    error = json.loads((tmp_path / "out").read_text())["error"]
    assert float(capsys.readouterr().out.split()[-1]) == pytest.approx(error / 2, rel=1e-3)
