import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.dataset as ds
import pytest
from sklearn.base import clone
from skorch.callbacks import Callback

from sktabembed import TanhEmbedMLPRegressor, TanhEmbedResNetRegressor, _members, load
from sktabembed.backbones import MLP

# Without dropout, whose draws are not stored, a resumed fit is the uninterrupted one exactly.
EXACT = [
    TanhEmbedMLPRegressor(dropout=0),
    TanhEmbedResNetRegressor(dropout=0, residual_dropout=0, scoring="r2", ema_decay=None),
]


class Steps(Callback):
    def __init__(self, limit=None):
        self.limit, self.count = limit, 0

    def on_batch_begin(self, net, **kwargs):
        if self.count == self.limit:
            raise KeyboardInterrupt
        self.count += 1


@pytest.fixture
def every_epoch(monkeypatch):
    monkeypatch.setattr("sktabembed._training.trainer.MAX_SHARE", np.inf)


def interrupt_and_resume(model, folder, limit, *data):
    """Return the model, and the number of steps that were left."""
    model = clone(model).set_params(checkpoint_dir=folder, callbacks=[Steps(limit)])
    with pytest.raises(KeyboardInterrupt):
        model.fit(*data)
    model.set_params(callbacks=[steps := Steps()]).fit(*data)
    return model, steps.count


@pytest.mark.usefixtures("every_epoch")
@pytest.mark.parametrize("model", EXACT, ids=["mlp", "resnet"])
@pytest.mark.parametrize(("interval", "n_left"), [(np.inf, 18), (0, 17)])
def test_a_resumed_fit_is_the_one_left_alone(
    orders, tmp_path, monkeypatch, model, interval, n_left
):
    monkeypatch.setattr("sktabembed._training.trainer.INTERVAL", interval)
    X, y = orders
    model = clone(model).set_params(max_epochs=5, n_members=2, random_state=0).fit(X, y)
    resumed, count = interrupt_and_resume(model, tmp_path, 13, X, y)  # An epoch has six steps.
    assert count == n_left
    np.testing.assert_allclose(resumed.predict(X), model.predict(X), atol=1e-5)
    losses = (pd.DataFrame(m.history_)[["epoch", "valid_loss"]] for m in (resumed, model))
    pd.testing.assert_frame_equal(*losses)


@pytest.mark.usefixtures("every_epoch", "small_buffers", "each_step")
def test_a_streamed_fit_resumes_inside_an_epoch(trips, write_files, tmp_path, quick, monkeypatch):
    monkeypatch.setattr("sktabembed._training.trainer.INTERVAL", 0)
    files = ds.dataset(write_files(trips))
    model = TanhEmbedMLPRegressor(dropout=0, callbacks=[steps := Steps()], **quick).fit(
        files, "fare"
    )
    resumed, count = interrupt_and_resume(model, tmp_path / "state", 25, files, "fare")
    assert count == steps.count - 25
    np.testing.assert_allclose(resumed.predict(files), model.predict(files), atol=1e-4)


def test_a_killed_process_without_a_seed_is_resumed(orders, tmp_path):
    X, y = orders
    pd.to_pickle((X[:300], y[:300]), tmp_path / "data")
    code = """
import gc; gc.disable()  # The imports are a third quicker so.
import os, pandas, signal, skorch, sktabembed
class Kill(skorch.callbacks.Callback):
    def on_epoch_end(self, net, **kwargs):
        if len(net.history) == 15:
            os.kill(os.getpid(), signal.SIGTERM)
model = sktabembed.TanhEmbedMLPRegressor(max_epochs=30, n_members=2, checkpoint_dir="state")
model.set_params(callbacks=[Kill()]).fit(*pandas.read_pickle("data"))
"""
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path).returncode == -signal.SIGTERM
    model = TanhEmbedMLPRegressor(max_epochs=30, n_members=2, checkpoint_dir=tmp_path / "state")
    model.set_params(callbacks=[steps := Steps()]).fit(X[:300], y[:300])
    assert 0 < steps.count < 5 * model.n_iter_  # An epoch of 263 rows has five batches.
    assert [row["epoch"] for row in model.history_] == list(range(1, model.n_iter_ + 1))
    assert model.score(X[300:], y[300:]) > 0.9


def test_a_finished_fit_is_not_trained_again_and_can_be_saved(orders, quick, tmp_path):
    X, y = orders
    first = TanhEmbedMLPRegressor(checkpoint_dir=tmp_path / "a" / "b", **quick).fit(X, y)
    again = clone(first).set_params(callbacks=[Steps(0)], verbose=1).fit(X, y)
    assert (again.history_, again.stop_reason_) == (first.history_, first.stop_reason_)
    first.save(tmp_path / "model")
    np.testing.assert_array_equal(again.predict(X), load(tmp_path / "model").predict(X))


def test_a_checkpoint_of_another_fit_is_refused_and_kept(orders, quick, tmp_path):
    X, y = orders
    model = TanhEmbedMLPRegressor(checkpoint_dir=tmp_path, **quick).fit(X, y)
    (path,) = tmp_path.iterdir()
    content, other_city = path.read_bytes(), X["city"].mask(X.index == 7, "Rome")
    for data in [(X, y + 1), (X.assign(city=other_city), y), (X, y, X["items"]), (X[1:], y[1:])]:
        with pytest.raises(ValueError, match="other data"):
            model.fit(*data)
    for name, value in {"max_epochs": 3, "random_state": 1, "dropout": 0.3, "cv": 3}.items():
        with pytest.raises(ValueError, match=f"another {name}. Delete"):
            clone(model).set_params(**{name: value}).fit(X, y)
    assert path.read_bytes() == content
    path.write_bytes(content[:-9])
    with pytest.raises(ValueError, match="checkpoint.safetensors cannot be read"):
        model.fit(X, y)


def test_other_groups_or_another_function_of_the_same_name_are_refused(orders, tmp_path):
    def losses(shift):
        return [lambda a, b: (a - b - shift) ** 2, lambda a, b: (a - b - shift).abs()]

    model = TanhEmbedMLPRegressor(max_epochs=1, n_members=1, checkpoint_dir=tmp_path)
    model.set_params(loss=losses(0)[0]).fit(*orders)
    with pytest.raises(ValueError, match="other splits"):
        model.set_params(loss=losses(0)[0]).fit(*orders, groups=np.arange(400) % 7)
    for other in (losses(0)[1], losses(1)[0]):
        with pytest.raises(ValueError, match="another loss"):
            model.set_params(loss=other).fit(*orders)
    with pytest.raises(ValueError, match="it is a checkpoint"):
        load(tmp_path / "checkpoint.safetensors")


@pytest.mark.usefixtures("every_epoch", "compiled")
def test_new_defaults_do_not_change_a_fit_that_has_begun(orders, tmp_path, monkeypatch, use_mix):
    model = TanhEmbedMLPRegressor(max_epochs=5, dropout=0, random_state=0)
    expected = model.fit(*orders).predict(orders[0])
    model.set_params(checkpoint_dir=tmp_path, callbacks=[Steps(13)])
    with pytest.raises(KeyboardInterrupt):
        model.fit(*orders)
    monkeypatch.setattr(_members, "MEMBERS", _members.MEMBERS[::-1])
    use_mix([], 3)
    monkeypatch.setattr("sktabembed._fitting.plan.plan.usual_batch_size", lambda n_rows: 16)
    monkeypatch.setattr(MLP, "_defaults", replace(MLP._defaults, learning_rate=1e-4))
    model.set_params(callbacks=None).fit(*orders)
    np.testing.assert_allclose(model.predict(orders[0]), expected, atol=1e-5)
