"""What only watches a fit: the progress bar, and the user's callbacks."""

import multiprocessing
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from sktabembed._clock import Deadline, now
from sktabembed._parameters import is_sequence, refuse
from sktabembed._runtime import import_uninterrupted

# The seconds after which verbose="auto" shows its bar, and those between two drawings of it.
DELAY, INTERVAL = 3.0, 0.25
STYLE = {"bar_format": "{desc} |{bar}| {n}/{total} [{elapsed}{postfix}]", "dynamic_ncols": True}
# skorch's callbacks that would steer a fit, and the estimator's parameter to use instead.
REPLACED = {
    "EarlyStopping": "patience",
    "LRScheduler": "schedule",
    "ParamMapper": "embedding or backbone",
    "EpochScoring": "scoring",
    "BatchScoring": "scoring",
}


class Progress(threading.Thread):
    """How far a fit has come. A thread draws it, so that its clock runs during a long step."""

    def __init__(self, prints: bool, deadline: Deadline) -> None:
        super().__init__(daemon=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Without ipywidgets it falls back to text, noisily.
            self.tqdm = import_uninterrupted("tqdm.auto").tqdm
        self.prints, self.deadline, self.has_ended = prints, deadline, threading.Event()
        self.stage, self.expected, self.delay = "", deadline, 0 if prints else DELAY
        self.update("Preparing", 0, 1)

    def update(self, stage: str, done: int, total: int, note: str = "") -> None:
        if stage != self.stage:
            self.began, self.first = now(), done
        elif done > self.first:
            pace = (now() - self.began) / (done - self.first)
            self.expected = Deadline(min(now() + pace * (total - done), self.deadline.end))
        self.stage, self.done, self.total, self.note = stage, done, total, note

    def run(self) -> None:
        if self.delay and self.has_ended.wait(self.delay):
            return
        with self.tqdm(None, self.stage, self.total, initial=self.done, **STYLE) as bar:
            bar.start_t -= self.delay
            while not self.has_ended.wait(INTERVAL):
                left = self.expected.seconds_left if self.expected.is_set else 0
                bar.desc, bar.n, bar.total = self.stage, self.done, self.total
                parts = f"about {left:.0f} s left" * (left >= 1), self.note
                bar.set_postfix_str(", ".join(filter(None, parts)))
            # A notebook would paint an early stop red, as a failure.
            bar.desc, bar.n, bar.total = self.stage, self.done, self.done or 1
            bar.set_postfix_str(self.note)


PROGRESS: ContextVar[Progress | None] = ContextVar("progress", default=None)


@contextmanager
def progress_bar(verbose: int | str, time_limit: float | None) -> Iterator[None]:
    """Set ``PROGRESS`` if a bar is wanted: a widget in a notebook, and text elsewhere."""
    # A fit inside another leaves the bar to that one. A program without a console has no stderr.
    is_wanted = (_is_watched() and not PROGRESS.get()) if verbose == "auto" else verbose
    with ExitStack() as stack:
        progress = None
        if is_wanted and sys.stderr is not None:
            progress = Progress(verbose != "auto", Deadline.after(time_limit))
            progress.start()
            stack.callback(progress.join)
            stack.callback(progress.has_ended.set)
        stack.callback(PROGRESS.reset, PROGRESS.set(progress))
        yield


def _is_watched() -> bool:
    """Whether stderr is a terminal or a notebook, and this is no parallel worker."""
    is_main = threading.current_thread() is threading.main_thread()
    is_notebook = type(sys.stderr).__module__.startswith("ipykernel")
    is_terminal = getattr(sys.stderr, "isatty", bool)()
    return is_main and multiprocessing.parent_process() is None and (is_notebook or is_terminal)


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
