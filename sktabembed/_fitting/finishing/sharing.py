"""Share out the predictions that finish a fit among threads."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from sktabembed._model.pack import Pack
from sktabembed._runtime import side_by_side

T = TypeVar("T")


def run_predictions(jobs: Sequence[Callable[[], T]], predictors: Iterable[Any]) -> list[T]:
    """Return the results of ``jobs`` that call the ``predictors``.

    Only networks on the CPU run side by side. A user's estimator may not be safe in a thread.
    """
    if all(isinstance(one, Pack) and one.network.device.type == "cpu" for one in predictors):
        return side_by_side(jobs)
    return [job() for job in jobs]
