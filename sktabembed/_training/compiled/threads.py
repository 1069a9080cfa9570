"""Threads that each work through their own jobs in order, without waiting for each other."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

# How many jobs a thread may be behind. More evens out their paces, and holds more batches.
MAX_WAITING = 2


class Lanes:
    """``run(job)`` has lane ``i`` call ``job(i)``. A single lane is the caller's own thread.

    While it is open, torch uses one thread in the caller and in each lane: its own pool would fight
    the lanes for the cores, and spin while it waits.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._waiting: deque[Future[None]] = deque()
        self._exit = ExitStack()
        self._executors: list[ThreadPoolExecutor] = []

    def open(self) -> None:
        self._exit.enter_context(_use_one_thread())
        for _ in range(self.count if self.count > 1 else 0):
            self._executors.append(ThreadPoolExecutor(1, "sktabembed", _use_one_thread))
            self._exit.callback(self._executors[-1].shutdown, cancel_futures=True)

    def run(self, job: Callable[[int], None]) -> None:
        if not self._executors:
            for lane in range(self.count):
                job(lane)
        self._waiting += (own.submit(job, lane) for lane, own in enumerate(self._executors))
        self.wait(MAX_WAITING * self.count)

    def wait(self, n_left: int = 0) -> None:
        """Wait until no more than ``n_left`` jobs are undone, and raise what any of them raised."""
        while len(self._waiting) > n_left:
            self._waiting.popleft().result()

    def close(self) -> None:
        """Drop the jobs that have not begun, and end the threads."""
        self._exit.close()
        self._waiting.clear()
        self._executors.clear()


def _use_one_thread() -> Any:
    """Limit OpenMP in the calling thread alone. Leaving the returned context lifts the limit."""
    torch.get_num_threads()  # torch sets OpenMP's count on its first use in a thread.
    return _openmp().limit(limits=1)


@cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")
