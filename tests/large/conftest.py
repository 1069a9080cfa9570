import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def small_buffers(monkeypatch):
    """So that a few thousand rows need a sample, several chunks and several blocks."""
    monkeypatch.setattr("sktabembed._data.streaming.SAMPLE_ROWS", 600)
    monkeypatch.setattr("sktabembed._data.sources.CHUNK_CELLS", 4000)
    monkeypatch.setattr("sktabembed._training.batches.BLOCK_BYTES", 20_000)


@pytest.fixture
def trips():
    """A frame sorted by its targets: a fare, and the band that the fare falls in."""
    rng = np.random.default_rng(0)
    n = 4000
    frame = pd.DataFrame(
        {
            "distance": rng.uniform(0, 30, n),
            "wait": np.where(rng.random(n) < 0.1, np.nan, rng.exponential(3, n)),
            "zone": rng.choice(["north", "centre", "airport"], n),
            "start": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(200, size=n), "D"),
        }
    )
    fare = frame["distance"] + 10 * (frame["zone"] == "airport") + rng.normal(0, 1, n)
    band = np.array(["low", "middle", "top"])[np.digitize(fare, [12, 25])]
    return frame.assign(fare=fare, band=band).sort_values("fare")


@pytest.fixture
def write_files(tmp_path):
    def write(frame, n_files=6):
        folder = tmp_path / "files"
        folder.mkdir()
        for i, rows in enumerate(np.array_split(np.arange(len(frame)), n_files)):
            frame.iloc[rows].to_parquet(folder / f"part{i}.parquet", row_group_size=400)
        return folder

    return write
