"""What only watches a fit: the progress bar, and the user's callbacks."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sktabembed._parameters import is_sequence, refuse
from sktabembed._runtime import import_uninterrupted

# skorch's callbacks that would steer a fit, and the estimator's parameter to use instead.
REPLACED = {
    "EarlyStopping": "patience",
    "LRScheduler": "schedule",
    "ParamMapper": "embedding or backbone",
    "EpochScoring": "scoring",
    "BatchScoring": "scoring",
}


@contextmanager
def progress_bar(n_done: int, n_epochs: int) -> Iterator[Any]:
    """Show one bar over the epochs: a widget in a notebook, text elsewhere."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Without ipywidgets it falls back to text, noisily.
        tqdm = import_uninterrupted("tqdm.auto").tqdm
    # A program without a console has no stderr.
    with tqdm(total=n_epochs, initial=n_done, unit="epoch", disable=sys.stderr is None) as bar:
        yield bar
        bar.total = bar.n  # A notebook would paint an early stop red, as a failure.


def check_callbacks(callbacks: Any) -> list[Any]:
    if callbacks is None:
        return []
    if not is_sequence(callbacks):
        refuse("callbacks", callbacks, "a list of skorch callbacks", [None])
    for item in callbacks:
        if not issubclass(kind := _callback_class(item), _skorch_class("Callback")):
            refuse("Each of callbacks", item, "a skorch.callbacks.Callback")
        for name, parameter in REPLACED.items():
            if issubclass(kind, _skorch_class(name)):
                raise ValueError(
                    f"callbacks may only observe, and {kind.__name__} cannot handle several "
                    f"members at once. Use the estimator's {parameter} parameter instead."
                )
    return list(callbacks)


def reads_gradients(item: Any) -> bool:
    return _callback_class(item).on_grad_computed is not _skorch_class("Callback").on_grad_computed


def _callback_class(item: Any) -> Any:
    """Return the class of a skorch callback, which is an instance, a class or a named pair."""
    callback = item[-1] if isinstance(item, tuple) else item
    return callback if isinstance(callback, type) else type(callback)


def _skorch_class(name: str) -> Any:
    return getattr(import_uninterrupted("skorch.callbacks"), name)
