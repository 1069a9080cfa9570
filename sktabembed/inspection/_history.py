from typing import Any

import numpy as np
import pandas as pd

from sktabembed.inspection._base import Display, fitted_networks


class TrainingCurveDisplay(Display):
    """Training and held-out loss by epoch, with the epochs that the members kept.

    Parameters
    ----------
    history : DataFrame
        An estimator's ``history_``, indexed by epoch.
    best_epochs : ndarray
        Its ``best_epochs_``.
    """

    def __init__(self, *, history: pd.DataFrame, best_epochs: np.ndarray) -> None:
        self.history, self.best_epochs = history, best_epochs

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> "TrainingCurveDisplay":
        """Draw a fitted estimator's curves; a ``scoring`` gets an axis of its own."""
        fitted_networks(estimator)
        history = pd.DataFrame(estimator.history_).set_index("epoch")
        return cls(history=history, best_epochs=estimator.best_epochs_).plot(ax)

    def _draw(self, ax: Any) -> None:
        for column, label in (("train_loss", "training loss"), ("valid_loss", "held-out loss")):
            if column in self.history:
                ax.plot(self.history[column], label=label)
        for i, epoch in enumerate(np.unique(self.best_epochs)):
            ax.axvline(epoch, color="grey", linestyle=":", label=None if i else "best epoch")
        ax.set(xlabel="Epoch", ylabel="Loss")
        ax.locator_params(axis="x", integer=True)
        handles = ax.get_legend_handles_labels()[0]
        if "valid_score" in self.history:
            ax = ax.twinx()
            handles += ax.plot(self.history["valid_score"], color="C2", label="held-out score")
            ax.set_ylabel("Score")
        ax.legend(handles=handles, loc="center right")
