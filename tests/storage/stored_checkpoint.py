"""The fits whose checkpoints are stored here, each three epochs before its end.

The other files in a folder are what the release that wrote the checkpoint gave once it had resumed:
``expected.npy`` for the first 120 rows, and the validation ``losses.npy`` of all epochs.
Run this file to store those that are missing.
"""

import runpy
import shutil
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

from sktabembed import TanhEmbedMLPRegressor
from tests.interrupt import Interrupt

MODELS = runpy.run_path(str(Path(__file__).with_name("stored_models.py")))


def numbers(n_rows=120):
    X = np.c_[np.arange(n_rows) % 17, np.arange(n_rows) * 7 % 23].astype(float)
    return X, X[:, 0] - X[:, 1] / 2


def small(folder, **parameters):
    """The number of members, their periodic units and the features are left to "auto"."""
    sizes = {"hidden_layer_sizes": (4,), "d_embedding": 2, "n_thresholds": 4}
    return TanhEmbedMLPRegressor(
        checkpoint_dir=folder, random_state=0, **{"max_epochs": 5} | sizes | parameters
    )


def on_defaults(folder, **parameters):
    return TanhEmbedMLPRegressor(
        max_epochs=5, n_members=2, checkpoint_dir=folder, random_state=0, **parameters
    )


FITS = {
    "checkpoint1": (partial(small, dropout=0), numbers),
    "checkpoint1/defaults": (small, numbers),
    "checkpoint2/short": (small, partial(numbers, 600)),
    "checkpoint2/long": (small, partial(numbers, 5200)),
    "checkpoint2/mixed": (partial(small, n_members=3), MODELS["make_rows"]),
    "checkpoint2/messy": (partial(small, n_members=3), MODELS["make_messy_rows"]),
    "checkpoint2/defaults": (on_defaults, numbers),
    "checkpoint3/distilled": (partial(small, max_epochs=20), partial(numbers, 240)),
    "checkpoint3/dated": (partial(small, time_feature="week"), MODELS["make_shifted_rows"]),
    "checkpoint3/messy": (partial(small, n_members=3), MODELS["make_messy_rows"]),
    "checkpoint4/dated": (partial(small, time_feature="week"), MODELS["make_shifted_rows"]),
}


def store(folder, estimator, X, y):
    with tempfile.TemporaryDirectory() as scratch:
        model = estimator(scratch)
        with (
            mock.patch("sktabembed._training.trainer.MAX_SHARE", np.inf),
            suppress(KeyboardInterrupt),
        ):
            model.set_params(callbacks=[Interrupt(model.max_epochs - 2)]).fit(X, y)
        shutil.copytree(scratch, folder)
        model.set_params(callbacks=None).fit(X, y)
    np.save(folder / "losses.npy", [row["valid_loss"] for row in model.history_])


if __name__ == "__main__":
    for name, (estimator, rows) in FITS.items():
        if not (folder := Path(__file__).parent / name).exists():
            store(folder, estimator, *rows())
