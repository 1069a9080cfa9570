"""Threads that each work through their own jobs in order, without waiting for each other."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import scipy.linalg.cython_blas  # noqa: F401  The kernels' BLAS must be loaded to be limited.
import torch
from threadpoolctl import ThreadpoolController

# The most jobs queued for a thread. More evens out the threads' speeds, but takes more memory.
MAX_WAITING = 8


class Lanes:
    """Worker threads, or *lanes*: ``run(job)`` calls ``job(i)`` in lane ``i``.

    A single lane runs in the caller's thread. While the lanes are open, BLAS and OpenMP use one
    thread each, or their own pools would compete for the cores.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._waiting: deque[Future[None]] = deque()
        self._exit = ExitStack()
        self._executors: list[ThreadPoolExecutor] = []

    def open(self) -> None:
        self._exit.enter_context(_BLAS.limited())
        self._exit.enter_context(_limit_openmp())
        for _ in range(self.count if self.count > 1 else 0):
            self._executors.append(ThreadPoolExecutor(1, "sktabembed", _limit_openmp))
            self._exit.callback(self._executors[-1].shutdown, cancel_futures=True)

    def run(self, job: Callable[[int], None]) -> None:
        if not self._executors:
            for lane in range(self.count):
                job(lane)
        self._waiting += (own.submit(job, lane) for lane, own in enumerate(self._executors))
        self.wait(MAX_WAITING * self.count)

    def wait(self, n_left: int = 0) -> None:
        """Wait until at most ``n_left`` jobs are pending, and re-raise any job's exception."""
        while len(self._waiting) > n_left:
            self._waiting.popleft().result()

    def close(self) -> None:
        """Drop the jobs that have not begun, and end the threads."""
        self._exit.close()
        self._waiting.clear()
        self._executors.clear()


class _BlasLimit:
    """Limits BLAS to one thread. The setting is process-wide, so the last fit restores it."""

    def __init__(self) -> None:
        self._lock, self._n_users = threading.Lock(), 0

    @contextmanager
    def limited(self) -> Iterator[None]:
        with self._lock:
            if not self._n_users:
                self._limit = _libraries().select(user_api="blas").limit(limits=1)
            self._n_users += 1
        try:
            yield
        finally:
            with self._lock:
                self._n_users -= 1
                if not self._n_users:
                    self._limit.restore_original_limits()


_BLAS = _BlasLimit()


def small_gemm_limit() -> int:
    """Return the size up to which BLAS multiplies matrices without first copying them, or 0."""
    with_avx512 = ["SkylakeX", "Cooperlake", "SapphireRapids"]  # OpenBLAS's names.
    return 100**3 if _libraries().select(architecture=with_avx512).lib_controllers else 0


def _limit_openmp() -> Any:
    """Limit OpenMP to one thread. The setting applies to the calling thread only."""
    torch.get_num_threads()  # torch sets it on its first use in a thread, so that must come first.
    return _libraries().select(user_api="openmp").limit(limits=1)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
