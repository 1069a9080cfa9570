"""The benchmarks of speed and memory run, on small tables; their figures are not judged."""

import multiprocessing
import re
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from benchmarks import devices, generate, latency, overhead, scaling, speed, streaming


@pytest.fixture
def folder(orders, tmp_path):
    orders[0].assign(target=orders[1]).to_parquet(tmp_path / "orders.parquet")
    return str(tmp_path)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_scaling(tmp_path, monkeypatch):
    forking = multiprocessing.get_context("fork")  # It spares the process its imports.
    monkeypatch.setattr(scaling, "multiprocessing", SimpleNamespace(get_context=lambda _: forking))
    scaling.main(["--cases", "parquet:2000x4", "--out", str(tmp_path / "out")])
    record = pd.read_json(tmp_path / "out", lines=True).iloc[0]
    assert 0 < record["epoch_s"] < record["fit_s"]
    assert record["added_mb"] < record["peak_mb"]


@pytest.mark.usefixtures("compiled")
def test_streaming(folder, capsys):
    streaming.main(["--data", folder, "--table", "orders"])
    errors = re.findall(r"error (\S+)", capsys.readouterr().out)
    assert [float(error) < 1.5 for error in errors] == [True, True]  # The target's sd is 3.


def test_speed(folder, capsys):
    speed.main(
        ["--data", folder, "--tables", "orders", "--epochs", "1", "--members", "2", "--threads"]
    )
    torch.set_num_threads(1)
    assert "beside a busy process" in capsys.readouterr().out


def test_overhead(capsys):
    overhead.compare_with_bare_loop(30, 2)
    assert "skorch / bare loop" in capsys.readouterr().out


@pytest.mark.usefixtures("compiled", "few_members")
def test_devices_and_latency(folder, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["", "--rows", "300", "--epochs", "1"])
    devices.main()
    monkeypatch.setattr("sys.argv", ["", "--data", folder, "--tables", "orders"])
    monkeypatch.setattr(latency, "N_CALLS", 3)
    latency.main()
    assert re.search("(?s)cpu, float32: .*orders: predict", capsys.readouterr().out)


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
