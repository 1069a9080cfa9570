"""Every model that a release stored opens, and predicts what it did then."""

import gzip
import pickle
import runpy
import shutil
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

import sktabembed
from sktabembed._columns.roles import Column, TextColumn
from sktabembed._features.steps import FeatureStep
from sktabembed._storage.file import read_tree
from sktabembed._storage.state import FORMAT

HERE = Path(__file__).parent
FILES = sorted([*HERE.glob("format*/*.pickle.gz"), *HERE.glob("format*/*.safetensors")])
HELPERS = runpy.run_path(str(HERE / "stored_models.py"))
# The model "partial_fit" began on rows whose id had fewer values.
pytestmark = pytest.mark.filterwarnings("ignore:Column 'id' runs from")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_model_predicts_as_it_did(path):
    pickled = path.suffix == ".gz"
    model = pickle.loads(gzip.decompress(path.read_bytes())) if pickled else sktabembed.load(path)
    name = path.name.split(".")[0]
    own = path.with_name(f"{name}.npy")
    expected = np.load(own) if own.exists() else np.load(path.with_name("expected.npz"))[name]
    X = HELPERS["rows_for"](name)
    np.testing.assert_allclose(HELPERS["outputs"](model, X[:20]), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("path", sorted(HERE.glob("format*/partial_fit.safetensors")), ids=str)
def test_a_stored_model_goes_on_training(path):
    model, (X, y) = sktabembed.load(path), HELPERS["make_rows"]()
    before = model.score(X, y)
    for _ in range(5):
        model.partial_fit(X, y)
    assert model.score(X, y) > before


def test_a_checkpoint_of_format_1_ends_where_it_would_have_then(tmp_path):
    fit = runpy.run_path(str(HERE / "stored_checkpoint.py"))
    shutil.copytree(HERE / "checkpoint1", tmp_path, dirs_exist_ok=True)
    model = fit["estimator"](tmp_path).fit(fit["X"], fit["y"])
    expected = np.load(tmp_path / "expected.npy")
    np.testing.assert_allclose(model.predict(fit["X"]), expected, rtol=1e-3, atol=1e-3)


def test_a_checkpoint_of_format_1_goes_on_with_the_defaults_that_it_began_with(tmp_path):
    fit = runpy.run_path(str(HERE / "stored_checkpoint.py"))
    shutil.copytree(HERE / "checkpoint1/defaults", tmp_path, dirs_exist_ok=True)
    begun = read_tree(tmp_path / "checkpoint.safetensors", 1)["training"]["history"]
    for _ in range(2):  # The second time, from the checkpoint that the first has written.
        model = fit["on_defaults"](tmp_path).fit(fit["X"], fit["y"])
        assert (model.n_members_, model.n_iter_) == (5, 5)
        assert model.history_[:2] == begun
    assert model.set_params(checkpoint_dir=None).partial_fit(fit["X"], fit["y"]).n_iter_ == 6


def test_the_latest_stored_models_have_every_kind_of_column_and_feature_step():
    models = (sktabembed.load(path) for path in HERE.glob(f"format{FORMAT}/*.safetensors"))
    encoders = [model._model.encoder for model in models]
    found = {type(part) for own in encoders for part in [*own.columns, *own.steps]}
    assert found >= {*FeatureStep.__subclasses__(), *get_args(Column), TextColumn}


def test_every_format_has_stored_models():
    assert {path.parent.name for path in FILES} == {f"format{n + 1}" for n in range(FORMAT)}
