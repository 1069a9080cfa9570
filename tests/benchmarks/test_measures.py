"""The benchmarks of speed and memory run, on small tables; their figures are not judged."""

import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

from benchmarks import devices, generate, latency, overhead, scaling, streaming, waiting


@pytest.fixture
def folder(orders, tmp_path):
    orders[0].assign(target=orders[1]).to_parquet(tmp_path / "orders.parquet")
    return str(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_scaling(tmp_path):
    scaling.main(["--cases", "parquet:2000x4", "--out", str(tmp_path / "out")])
    record = pd.read_json(tmp_path / "out", lines=True).iloc[0]
    assert 0 < record["epoch_s"] < record["fit_s"]
    assert record["added_mb"] < record["peak_mb"]
    assert record["predict_s"] > 0


def test_growth_is_measured_against_the_case_with_a_tenth_of_the_rows_or_columns():
    sizes = {"source": "memory", "rows": [10, 100, 10, 30], "columns": [2, 2, 20, 2]}
    growth = scaling.growth(pd.DataFrame(sizes | dict.fromkeys(scaling.GROWING, (2, 18, 8, 5))))
    assert growth["fit_s"].to_dict() == {
        "memory:10x2, 10 x rows": 9,
        "memory:10x2, 10 x columns": 4,
    }


@pytest.mark.usefixtures("compiled")
def test_streaming(folder, capsys):
    streaming.main(["--data", folder, "--table", "orders"])
    errors = re.findall(r"error (\S+)", capsys.readouterr().out)
    assert [float(error) < 1.5 for error in errors] == [True, True]  # The target's sd is 3.


def test_waiting(folder, monkeypatch, capsys):
    for name, value in {"N_FIRST_ROWS": 40, "N_BULK_ROWS": 40, "N_SINGLE_ROWS": 2}.items():
        monkeypatch.setattr(waiting, name, value)
    model = "TanhEmbedMLP(max_epochs=1, n_members=2, device='cpu')"
    waiting.main(["--data", folder, "--tables", "orders", "--model", model])
    lines = capsys.readouterr().out.splitlines()[-7:]
    assert lines[0].startswith("The first fit")
    assert all(float(line.split()[-1]) > 0 for line in lines)
    assert torch.get_num_threads() == 1


def test_overhead(capsys):
    overhead.compare_with_bare_loop(30, 2)
    assert "skorch / bare loop" in capsys.readouterr().out


@pytest.mark.usefixtures("compiled", "few_members")
def test_devices_and_latency(folder, monkeypatch, capsys):
    devices.main(["--rows", "100", "--models", "TanhEmbedMLP"])
    monkeypatch.setattr("sys.argv", ["", "--data", folder, "--tables", "orders"])
    monkeypatch.setattr(latency, "N_CALLS", 3)
    latency.main()
    assert re.search("(?s)100 rows, cpu: fit .*orders: predict", capsys.readouterr().out)


def test_generated_tables(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["", str(tmp_path)])
    generate.main()
    assert {path.stem for path in tmp_path.iterdir()} == {
        "genes",
        "market",
        "markers",
        "needles",
        "steps",
        "waves",
    }
    assert pd.read_parquet(tmp_path / "market.parquet")["target"].mean() == pytest.approx(
        0.45, abs=0.05
    )


def test_another_benchmark_runs_without_avx512():
    code = (
        "from benchmarks import avx2\n"
        "avx2.runpy.run_module = lambda name, **_: print(name, *avx2.sys.argv[1:])\n"
        "avx2.main()\n"
        "import torch\n"
        "from sktabembed._training.compiled import products\n"
        "print(products.VECTOR, torch.backends.cpu.get_cpu_capability() == 'AVX512')"
    )
    command = [sys.executable, "-c", code, "waiting", "--data", "tables"]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert printed.splitlines() == ["benchmarks.waiting --data tables", "8 False"]
