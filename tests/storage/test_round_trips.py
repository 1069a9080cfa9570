import copy
import pickle
import pickletools
import sys

import joblib
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import sklearn
import torch
from sklearn.model_selection import RepeatedKFold
from skorch.callbacks import EpochTimer

import sktabembed
from sktabembed import TabEmbedClassifier, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._storage.file import read_tree, write_tree
from sktabembed.embeddings import PiecewiseLinearEmbedding
from sktabembed.preprocessing import SpearmanKMeans


@pytest.fixture
def model(orders, quick):
    X, y = orders
    return TabEmbedClassifier(
        embedding=PiecewiseLinearEmbedding(n_bins=np.int64(5), sharing=SpearmanKMeans(2)),
        categorical_features=X.columns[2:4],
        cv=RepeatedKFold(n_splits=2, n_repeats=1, random_state=3),
        class_weight={False: 1, True: 2},
        **quick,
    ).fit(X, y > 3)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def through_joblib(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


def through_save(model, path):
    model.save(path)
    return sktabembed.load(path)


@pytest.mark.parametrize(
    "restore",
    [
        lambda model, path: pickle.loads(pickle.dumps(model)),
        lambda model, path: copy.deepcopy(model),
        through_joblib,
        through_save,
    ],
)
def test_a_model_comes_back_whole(model, orders, tmp_path, restore):
    X, y = orders
    state = torch.get_rng_state()
    restored = restore(model, tmp_path / "model")
    assert torch.equal(torch.get_rng_state(), state)
    np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(restored.transform(X), model.transform(X))
    assert vars(restored).keys() | {"oof_prediction_"} == vars(model).keys()
    assert (restored.history_, restored.column_roles_) == (model.history_, model.column_roles_)
    np.testing.assert_array_equal(restored.fit(X, y > 3).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["a", "é"]),
        np.array(["a", "b"], dtype=object),
        np.int8([3, 4]),
        np.array(["2020", "2021"], "M8[D]"),
    ],
)
def test_labels_keep_their_dtype(quick, tmp_path, labels):
    model = TanhEmbedMLPClassifier(**quick).fit([[0], [1]], labels)
    np.testing.assert_array_equal(through_save(model, tmp_path / "m").classes_, labels, strict=True)


def test_a_pickle_names_no_private_module_and_nothing_of_torch(model):
    words = [
        word for _, word, _ in pickletools.genops(pickle.dumps(model)) if isinstance(word, str)
    ]
    modules = {word for word in words if word.startswith(("sktabembed", "torch", "skorch"))}
    assert modules == {"sktabembed", "sktabembed.embeddings", "sktabembed.preprocessing"}


def test_a_pickle_keeps_requests_and_the_output_setting(model, orders):
    with sklearn.config_context(enable_metadata_routing=True):
        model.set_fit_request(sample_weight=True).set_output(transform="pandas")
        restored = pickle.loads(pickle.dumps(model))
        assert restored.get_metadata_routing().fit.requests["sample_weight"]
    assert isinstance(restored.transform(orders[0]), pd.DataFrame)


def test_later_changes_of_parameters_do_not_touch_the_fitted_model(model, orders):
    before = model.predict_proba(orders[0])
    model.set_params(embedding__d_embedding=3, backbone="resnet", scaling=None, device="cuda:7")
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(model)).predict_proba(orders[0]), before
    )


def test_the_size_does_not_grow_with_the_rows(quick):
    """Past the 4,000 held-out rows that calibrate the intervals, whose trees vary a little."""
    X = np.random.default_rng(0).normal(size=(50_000, 2))
    model = TanhEmbedMLPRegressor(
        hidden_layer_sizes=[4], derived_features=None, cv=2, **quick | {"max_epochs": 1}
    )
    small, large = (len(pickle.dumps(model.fit(X[:n], X[:n, 0]))) for n in (5000, 50_000))
    assert large < small + 5000


@pytest.mark.parametrize(
    "parameters", [{"scoring": lambda *_: 0}, {"callbacks": [EpochTimer()]}, {"loss": torch.sub}]
)
def test_what_is_not_plain_is_named_and_the_old_file_stays(model, saved, parameters):
    before = saved.read_bytes()
    with pytest.raises(ValueError, match=f"parameters.{next(iter(parameters))} holds"):
        model.set_params(**parameters).save(saved)
    assert saved.read_bytes() == before


def test_a_failed_write_leaves_the_old_file_and_no_other(model, saved, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        model.set_params(verbose=1).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-9], "truncated"),
        (lambda content: b"", "truncated"),
        (lambda content: pickle.dumps([1]), "not written by save"),
        (lambda content: content[:-1] + bytes([content[-1] ^ 1]), "damaged"),
        (lambda content: safetensors.numpy.save({"w": np.zeros(1)}), "not one that save"),
        (lambda content: content.replace(rb"format\": 4", rb"format\": 9"), "format 9.*Upgrade"),
    ],
)
def test_a_bad_file_is_named(saved, spoil, message):
    saved.write_bytes(spoil(saved.read_bytes()))
    with pytest.raises(ValueError, match=f"Cannot load .*model.safetensors: .*{message}"):
        sktabembed.load(saved)


@pytest.mark.parametrize("name", ["this", "this.s", "load"])
def test_a_file_cannot_name_what_to_import_or_call(saved, name):
    tree = read_tree(saved)
    for change in ({"class": name}, {"parameters": {"cv": {"$class": name}}}):
        write_tree(saved, tree | change)
        with pytest.raises(ValueError, match="does not describe a model"):
            sktabembed.load(saved)
    assert "this" not in sys.modules
