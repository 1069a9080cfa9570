"""Callbacks that only watch: the progress bar, and the user's own."""

import sys
import warnings
from typing import Any

from skorch import callbacks as skorch_callbacks
from skorch.callbacks import Callback

from sktabembed._parameters import is_sequence, refuse
from sktabembed._training.schedule import Schedule

REPORTED = ("train_loss", "valid_loss", "valid_score")
REPLACED = {
    skorch_callbacks.EarlyStopping: "patience",
    skorch_callbacks.LRScheduler: "schedule",
    skorch_callbacks.ParamMapper: "embedding or backbone",
    skorch_callbacks.EpochScoring: "scoring",
    skorch_callbacks.BatchScoring: "scoring",
}


class Progress(Callback):
    """One bar over the epochs: a widget in a notebook, text elsewhere."""

    bar_: Any = None

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def on_train_begin(self, net: Any, **kwargs: Any) -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Without ipywidgets it falls back to text, noisily.
            from tqdm.auto import tqdm

        self.bar_ = tqdm(
            total=self.schedule.n_epochs,
            initial=len(net.history),
            unit="epoch",
            disable=sys.stderr is None,  # As in a program without a console.
        )

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        row, self.bar_.total = net.history[-1], self.schedule.n_epochs
        self.bar_.set_postfix({key: row[key] for key in REPORTED if key in row}, refresh=False)
        self.bar_.update()

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        self.bar_.total = self.bar_.n  # A notebook would paint an early stop red, as a failure.

    def close(self) -> None:
        if self.bar_ is not None:
            self.bar_.close()


def callback_class(item: Any) -> Any:
    """Return the class of a skorch callback, given as an instance, a class or a named pair."""
    callback = item[-1] if isinstance(item, tuple) else item
    return callback if isinstance(callback, type) else type(callback)


def check_callbacks(callbacks: Any) -> list[Any]:
    if callbacks is None:
        return []
    if not is_sequence(callbacks):
        refuse("callbacks", callbacks, "a list of skorch callbacks", [None])
    for item in callbacks:
        if not issubclass(kind := callback_class(item), Callback):
            refuse("Each of callbacks", item, "a skorch.callbacks.Callback")
        for replaced, parameter in REPLACED.items():
            if issubclass(kind, replaced):
                raise ValueError(
                    f"callbacks may only observe, and {kind.__name__} cannot handle several "
                    f"members at once. Use the estimator's {parameter} parameter instead."
                )
    return list(callbacks)
