"""The fit whose checkpoint, written in format 1 after two of its five epochs, is in checkpoint1."""

import numpy as np

from sktabembed import TanhEmbedMLPRegressor

X = np.c_[np.arange(120) % 17, np.arange(120) * 7 % 23].astype(float)
y = X[:, 0] - X[:, 1] / 2


def estimator(folder, **parameters):
    sizes = {"hidden_layer_sizes": (4,), "d_embedding": 2, "n_thresholds": 4, "dropout": 0}
    return TanhEmbedMLPRegressor(
        max_epochs=5, checkpoint_dir=folder, random_state=0, **sizes, **parameters
    )


def on_defaults(folder, **parameters):
    """The fit in checkpoint1/defaults, whose members, dropout and features were left to "auto"."""
    sizes = {"hidden_layer_sizes": (4,), "d_embedding": 2, "n_thresholds": 4}
    return TanhEmbedMLPRegressor(
        max_epochs=5, checkpoint_dir=folder, random_state=0, **sizes, **parameters
    )
