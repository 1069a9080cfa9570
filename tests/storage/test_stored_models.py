"""Every model that a release stored opens, and predicts what it did then."""

import gzip
import pickle
import runpy
import shutil
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import torch

import sktabembed
from sktabembed._columns.roles import Column, TextColumn
from sktabembed._features.steps import FeatureStep
from sktabembed._onnx.features import GraphRows
from sktabembed._onnx.graph import Graph
from sktabembed._storage.file import FORMAT, read_tree

HERE = Path(__file__).parent
FILES = sorted([*HERE.glob("format*/*.pickle.gz"), *HERE.glob("format*/*.safetensors")])
HELPERS = runpy.run_path(str(HERE / "stored_models.py"))
FITS = runpy.run_path(str(HERE / "stored_checkpoint.py"))["FITS"]
# An older torch draws other integers from a seed than the one that stored the checkpoints, and so
# other dropout masks.
REDRAWS = torch.randint(2**31, (), generator=torch.Generator().manual_seed(0)) != 398764591
# The model "partial_fit" began on rows whose id had fewer values.
pytestmark = pytest.mark.filterwarnings("ignore:Column '(id|shop)'")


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


@pytest.mark.filterwarnings("ignore:Column 'use' has the units")
@pytest.mark.parametrize("name", FITS)
def test_a_released_checkpoint_resumes_as_it_would_have_then(tmp_path, name):
    (estimator, rows), path = FITS[name], tmp_path / "checkpoint.safetensors"
    shutil.copy(HERE / name / path.name, path)
    (X, y), begun = rows(), read_tree(path)["training"]
    for _ in range(2):  # The second time, from the checkpoint that the first has written.
        model = estimator(tmp_path).fit(X, y)
        assert (model.history_[:-3], model.n_iter_) == (begun["history"], model.max_epochs)
        if (expected := HERE / name / "expected.npy").exists():
            np.testing.assert_allclose(
                model.predict(X[:120]), np.load(expected), atol=0.5 if REDRAWS else 0.01
            )
        if (expected := HERE / name / "losses.npy").exists():
            losses = [row["valid_loss"] for row in model.history_]
            np.testing.assert_allclose(losses, np.load(expected), rtol=0.03 if REDRAWS else 0.01)
    assert model.set_params(checkpoint_dir=None).partial_fit(X, y).n_iter_ == model.max_epochs + 1


def test_the_latest_stored_models_have_every_kind_of_column_and_feature_step():
    models = (sktabembed.load(path) for path in HERE.glob(f"format{FORMAT}/*.safetensors"))
    encoders = [model._model.encoder for model in models]
    found = {type(part) for own in encoders for part in [*own.columns, *own.steps]}
    assert found >= {*FeatureStep.__subclasses__(), *get_args(Column), TextColumn}
    for encoder in encoders:  # So every step can be exported.
        rows = GraphRows(Graph(), encoder.columns)
        for step in encoder.steps:
            assert len(rows.features(step)) == len(step.features(encoder.columns))


def test_every_format_has_stored_models():
    assert {path.parent.name for path in FILES} == {f"format{n + 1}" for n in range(FORMAT)}
