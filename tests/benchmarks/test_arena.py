import json

import numpy as np
import pandas as pd
import pytest

from benchmarks import arena
from benchmarks.tables import load_split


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
