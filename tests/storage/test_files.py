"""Where a model is written, and what a file can hold."""

import datetime as dt
import io
import json
import os
import pickle
import subprocess
import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction
from types import MappingProxyType
from unittest.mock import Mock
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from sklearn.model_selection import KFold

import sktabembed
from sktabembed._storage.file import read_tree, write_bytes, write_tree

posix = pytest.mark.skipif(os.name != "posix", reason="needs modes, links and fork")
X = np.random.default_rng(0).normal(size=(60, 2))


@pytest.fixture(scope="module")
def content():
    model = sktabembed.TanhEmbedMLPClassifier(max_epochs=1, n_members=2, random_state=0)
    model.fit(X, X[:, 0] > 0).save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def model(content):
    return sktabembed.load(io.BytesIO(content))


def test_a_file_object_holds_what_a_path_does_and_stays_open(model, tmp_path):
    model.save(tmp_path / "by path")
    with (tmp_path / "by object").open("w+b") as file:
        model.save(file)
        with pytest.raises(ValueError, match=r"by object: .*seek\(0\)"):
            sktabembed.load(file)
        file.seek(0)
        restored = sktabembed.load(file)
    assert (tmp_path / "by object").read_bytes() == (tmp_path / "by path").read_bytes()
    np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))


def test_what_is_neither_a_path_nor_a_binary_file_is_refused_briefly(model, content):
    with pytest.raises(TypeError, match=r"^.{0,80}got bytes. Wrap .* io.BytesIO.$"):
        sktabembed.load(content)
    with pytest.raises(TypeError, match="mode 'wb'; got StringIO"):
        model.save(io.StringIO())


@posix
@pytest.mark.parametrize("mode", [0o600, 0o666])
def test_a_write_goes_through_a_link_and_keeps_the_mode(tmp_path, mode):
    (tmp_path / "versions").mkdir()
    file, link = tmp_path / "versions" / "7", tmp_path / "latest"
    link.symlink_to("versions/7")
    write_bytes(link, b"first")
    file.chmod(mode)
    write_bytes(link, b"second")
    assert link.is_symlink()
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (b"second", mode)


@posix
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    write_bytes(pipe, b"model")
    assert os.read(reader, 99) == b"model"
    os.close(reader)


def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    write_bytes(tmp_path / "model", b"old")
    monkeypatch.setattr(os, "fsync", Mock(side_effect=OSError("disk full")))
    with pytest.raises(OSError, match="disk full"):
        write_bytes(tmp_path / "model", b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@posix
def test_a_new_file_is_drafted_in_its_folder_and_gets_the_usual_permissions(tmp_path, monkeypatch):
    """On Windows a file keeps the permissions of the folder that it was made in."""
    monkeypatch.setattr(os, "replace", replace := Mock(wraps=os.replace))
    write_bytes(tmp_path / "model", b"new")
    (tmp_path / "plain").touch()
    assert replace.call_args.args[0].parent == tmp_path
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_write_whose_draft_another_writer_clears_still_succeeds(tmp_path, monkeypatch):
    def write_first(draft, target):
        monkeypatch.undo()
        write_bytes(target, b"other")
        os.replace(draft, target)

    monkeypatch.setattr(os, "replace", write_first)
    write_bytes(tmp_path / "model", b"mine")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"mine"]


KILLED_FIT = """
import gc; gc.disable()  # The imports are a third quicker so.
import os, numpy as np, sktabembed
os.replace = lambda *_: os._exit(9)
X = np.random.default_rng(0).normal(size=(60, 2))
sktabembed.TanhEmbedMLPRegressor(max_epochs=1, n_members=1, checkpoint_dir=".").fit(X, X[:, 0])
"""


def test_the_draft_of_a_killed_fit_is_cleared_by_the_next_fit_and_by_no_other_file(tmp_path):
    assert subprocess.run([sys.executable, "-c", KILLED_FIT], cwd=tmp_path).returncode == 9
    (draft,) = tmp_path.glob(".*")
    write_bytes(tmp_path / "other", b"")
    assert draft.exists()
    X = np.random.default_rng(0).normal(size=(60, 2))
    model = sktabembed.TanhEmbedMLPRegressor(max_epochs=1, n_members=1, checkpoint_dir=tmp_path)
    model.fit(X, X[:, 0])
    assert sorted(os.listdir(tmp_path)) == ["checkpoint.safetensors", "other"]


@posix
def test_writes_at_the_same_time_all_succeed_and_leave_one_whole_file(tmp_path):
    contents = [bytes([i]) * 10_000 for i in range(40)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda content: write_bytes(tmp_path / "model", content), contents))
    assert [path.read_bytes() in contents for path in tmp_path.iterdir()] == [True]


@pytest.mark.parametrize("spoil", [lambda a: a.view(np.int32), lambda a: a.reshape(3, 2)])
def test_the_checksum_covers_dtypes_and_shapes(tmp_path, spoil):
    write_tree(path := tmp_path / "tree", {"weights": np.ones((2, 3), np.float32)})
    raw = path.read_bytes()
    metadata = json.loads(raw[8 : 8 + int.from_bytes(raw[:8], "little")])["__metadata__"]
    tensors = safetensors.numpy.load(raw)
    path.write_bytes(safetensors.numpy.save(tensors | {"0": spoil(tensors["0"])}, metadata))
    with pytest.raises(ValueError, match="damaged"):
        read_tree(path)


VALUES = [
    b"\xff\x00",
    Decimal("1.10"),
    Fraction(1, 3),
    UUID(int=7),
    dt.date(2024, 2, 29),
    dt.datetime(2024, 2, 29, 3, tzinfo=dt.timezone.utc),
    dt.time(9, 30),
    dt.timedelta(-1, 2, 3),
    pd.Timestamp("2024-07-01 00:00:00.000000001", tz="Europe/Oslo"),
    pd.Timedelta(5, "ns"),
    pd.Period("2024Q3"),
    pd.Interval(pd.Timestamp("2020"), pd.Timestamp("2021"), "left"),
    np.datetime64("2024-03"),
    ("a", 1),
    2**70,
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_label_comes_back_as_itself_in_an_array_and_as_a_key(value):
    tree = {"array": np.fromiter([value, value], object), "keys": {value: 1}}
    write_tree(file := io.BytesIO(), tree)
    back = read_tree(io.BytesIO(file.getvalue()))
    assert back["array"].shape == (2,)
    assert repr([back["array"][1], *back["keys"]]) == repr([value, value])


@pytest.mark.parametrize("dtype", [">i4", ">f8", "S3", "m8[s]", np.longdouble])
def test_an_array_of_any_dtype_keeps_its_values(dtype):
    array = np.array([[1, 20]]).astype(dtype)
    write_tree(file := io.BytesIO(), {"array": array})
    np.testing.assert_array_equal(read_tree(io.BytesIO(file.getvalue()))["array"], array)


def test_generators_splitters_and_collections_are_saved(model):
    model.set_params(
        random_state=np.random.default_rng(1),
        cv=KFold(3, shuffle=True, random_state=np.random.RandomState(2)),
        categorical_features={"x0": 0}.keys(),
        hidden_layer_sizes=deque([3, 4]),
        class_weight=MappingProxyType({True: 2}),
    ).save(file := io.BytesIO())
    back = sktabembed.load(io.BytesIO(file.getvalue()))
    assert back.random_state.random() == np.random.default_rng(1).random()
    assert back.cv.random_state.rand() == np.random.RandomState(2).rand()
    assert (back.categorical_features, back.hidden_layer_sizes) == (["x0"], [3, 4])
    assert back.class_weight == {True: 2}


def test_a_model_whose_splits_came_from_a_generator_is_stored(quick):
    rows = np.random.default_rng(0).normal(size=(60, 2))
    model = sktabembed.TanhEmbedMLPRegressor(cv=KFold(2).split(rows), **quick).fit(rows, rows[:, 0])
    model.save(file := io.BytesIO())
    for back in sktabembed.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(back.predict(rows), model.predict(rows))
        with pytest.raises(ValueError, match="A generator is spent after one fit"):
            back.fit(rows, rows[:, 0])


SERVER = """
import gc; gc.disable()  # The imports are a third quicker so.
import os, pickle, signal, sys, numpy as np, torch
torch.set_num_threads(2)
model = pickle.load(sys.stdin.buffer)
for _ in range(2):  # Straight after loading, and after a prediction in the parent.
    if not (worker := os.fork()):
        signal.alarm(60)
        model.predict(np.zeros((600, 2)))
        os._exit(0)
    print(os.waitpid(worker, 0)[1], torch.get_num_threads())
    model.predict(np.zeros((600, 2)))
"""


@posix
def test_a_forked_worker_predicts_and_its_parent_keeps_its_threads(model):
    run = subprocess.run(
        [sys.executable, "-c", SERVER], input=pickle.dumps(model), capture_output=True, check=True
    )
    assert run.stdout.split() == [b"0", b"2"] * 2
