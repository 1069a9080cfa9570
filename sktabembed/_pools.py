"""Keep small work out of OpenMP's and BLAS's thread pools.

Their threads spin while they wait, and for a while after a call. So a few small calls can take many
times as long as on one thread, and slow whatever runs next.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


def limit_openmp(n_threads: int) -> Any:
    """Limit OpenMP in the calling thread alone. Leaving the returned context lifts the limit."""
    return _pools("openmp").limit(limits=n_threads)


class _BlasLimit:
    """BLAS has one limit for the process, so the last thread to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._exit, self._n_inside = threading.Lock(), ExitStack(), 0

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._n_inside:
                self._exit.enter_context(_pools("blas").limit(limits=1))
            self._n_inside += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_inside -= 1
                if not self._n_inside:
                    self._exit.close()


one_blas_thread = _BlasLimit()


@cache
def _pools(kind: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=kind)
