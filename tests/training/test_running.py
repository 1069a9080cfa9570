"""What a fit does to the process around it."""

import random
from concurrent.futures import ThreadPoolExecutor

import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from nbclient import NotebookClient
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from skorch.callbacks import Callback, EpochTimer, PrintLog

import sktabembed
from sktabembed import TanhEmbedFTTransformerRegressor, TanhEmbedMLPRegressor
from sktabembed._model.devices import choose_precision


class Recorder(Callback):
    def __init__(self, interrupt=False):
        self.interrupt, self.epochs, self.batches = interrupt, [], []

    def on_batch_end(self, net, **kwargs):
        self.batches.append(net.history[-1, "batches", -1, "train_loss"])

    def on_epoch_end(self, net, **kwargs):
        self.epochs.append(net.history[-1, "valid_loss"])
        if self.interrupt:
            raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("model", "each_step"),
    [
        (TanhEmbedMLPRegressor(), "compiled"),
        (TanhEmbedMLPRegressor(), "autograd"),
        (
            TanhEmbedFTTransformerRegressor(attention_dropout=0.2, d_embedding=8, n_blocks=1),
            "autograd",
        ),
    ],
    indirect=["each_step"],
)
def test_a_seed_repeats_the_fit_and_global_generators_are_left_alone(
    orders, quick, model, each_step
):
    X, y = orders

    def states():
        return random.getstate(), str(np.random.get_state()), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    first, second, other, unseeded = (
        clone(model).set_params(**quick | {"random_state": seed}).fit(X, y).predict(X)
        for seed in (0, 0, 1, None)
    )
    assert states() == before
    np.testing.assert_array_equal(first, second)
    assert not np.allclose(first, other)
    assert not np.allclose(first, unseeded)


@pytest.mark.usefixtures("each_step")
def test_a_fit_is_silent_writes_nothing_and_leaves_its_inputs(
    orders, quick, tmp_path, monkeypatch, capfd
):
    monkeypatch.chdir(tmp_path)
    X, y = orders
    originals = X.copy(), y.copy()
    TanhEmbedMLPRegressor(**quick).fit(X, y).predict(X)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
    pd.testing.assert_frame_equal(X, originals[0])
    pd.testing.assert_series_equal(y, originals[1])


def test_verbose_shows_a_bar_in_a_terminal(orders, quick, capsys):
    TanhEmbedMLPRegressor(verbose=1, **quick).fit(*orders)
    bar = capsys.readouterr().err
    assert "2/2" in bar
    assert "valid_loss" in bar


def test_verbose_shows_a_widget_in_a_notebook():
    code = (
        "import gc; gc.disable()\n"  # The imports are a third quicker so.
        "from sktabembed import TanhEmbedMLPRegressor as Model\n"
        "_ = Model(verbose=1, max_epochs=2, n_members=1).fit([[0], [1], [2]], [0, 1, 2])"
    )
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    (output,) = NotebookClient(notebook).execute().cells[0].outputs
    assert "application/vnd.jupyter.widget-view+json" in output["data"]


@pytest.mark.usefixtures("each_step")
def test_callbacks_see_each_batch_and_epoch_even_through_a_clone(orders, quick):
    recorder, lines = Recorder(), []
    callbacks = [recorder, EpochTimer(), ("log", PrintLog(sink=lines.append))]
    model = clone(TanhEmbedMLPRegressor(callbacks=callbacks, batch_size=100, **quick)).fit(*orders)
    assert recorder.epochs == [row["valid_loss"] for row in model.history_]
    assert np.mean(recorder.batches[:4]) == pytest.approx(model.history_[0]["train_loss"])
    assert "valid_loss" in lines[0]


def test_ctrl_c_reaches_the_caller_of_a_grid_search(orders, quick):
    recorder = Recorder(interrupt=True)
    model = TanhEmbedMLPRegressor(callbacks=[recorder], **quick)
    with pytest.raises(KeyboardInterrupt):
        GridSearchCV(model, {"dropout": [0.1, 0.2]}).fit(*orders)
    assert len(recorder.epochs) == 1


@pytest.mark.usefixtures("each_step")
def test_an_interrupted_fit_leaves_the_old_model_or_none(orders, quick):
    X, y = orders
    fresh = TanhEmbedMLPRegressor(callbacks=[Recorder(interrupt=True)], **quick)
    old = TanhEmbedMLPRegressor(**quick).fit(X, y).set_params(callbacks=fresh.callbacks)
    before = old.predict(X)
    for model in (fresh, old):
        with pytest.raises(KeyboardInterrupt):
            model.fit(X[["weight"]], -y)
    np.testing.assert_array_equal(old.predict(X), before)
    with pytest.raises(NotFittedError):
        fresh.predict(X)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.usefixtures("each_step")
def test_fit_works_where_gradients_are_off(orders, quick, mode):
    X, y = orders
    with mode():
        predictions = TanhEmbedMLPRegressor(**quick).fit(X, y).predict(X)
        assert not torch.is_grad_enabled()
    np.testing.assert_array_equal(predictions, TanhEmbedMLPRegressor(**quick).fit(X, y).predict(X))


@pytest.mark.usefixtures("each_step")
def test_fit_works_where_the_default_dtype_is_double(orders, quick):
    torch.set_default_dtype(torch.float64)
    try:
        assert TanhEmbedMLPRegressor(**quick).fit(*orders).score(*orders) > 0
    finally:
        torch.set_default_dtype(torch.float32)


def test_threads_may_predict_at_once(orders, quick):
    X, y = orders
    model = TanhEmbedMLPRegressor(**quick).fit(X, y)
    pieces = [X[start::16] for start in range(16)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(model.predict, pieces))
    np.testing.assert_array_equal(together, [model.predict(piece) for piece in pieces])


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ({"avx2": True}, "float32"),
        ({"avx512_bf16": True}, "bfloat16"),
        ({"amx_bf16": True}, "bfloat16"),
    ],
)
def test_bfloat16_is_chosen_only_where_it_is_native(monkeypatch, capabilities, expected):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    assert choose_precision("auto", torch.device("cpu")) == expected


@pytest.mark.parametrize("family", ["MLP", "ResNet", "FTTransformer", "TabM"])
def test_bfloat16_trains_nearly_as_float32_does(orders, family):
    kind = getattr(sktabembed, f"TanhEmbed{family}Regressor")
    model = kind(max_epochs=10, n_members=1, d_embedding=8, random_state=0)
    low, full = (
        model.set_params(precision=precision).fit(*orders).history_[-1]["train_loss"]
        for precision in ("bfloat16", "float32")
    )
    assert low != full
    assert low == pytest.approx(full, rel=0.2)


def test_a_verbose_fit_needs_no_console(orders, quick, monkeypatch):
    monkeypatch.setattr("sys.stderr", None)
    assert TanhEmbedMLPRegressor(verbose=1, **quick).fit(*orders).n_iter_ == 2
