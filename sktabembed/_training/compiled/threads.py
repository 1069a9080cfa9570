"""Threads that share out the members' tasks as they go."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Condition

from sktabembed._runtime import torch_threads

# A member, and a function of the number of the thread that calls it.
Task = tuple[int, Callable[[int], None]]


class Workers:
    """A free thread takes the first task whose member is free, so each member's are done in order.

    Thread 0 is the caller's, which works whenever it would otherwise wait. While the
    others run, torch uses one thread in it: torch's pool would fight them for the cores.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self._waiting: list[Task] = []
        self._busy: set[int] = set()
        self._changed = Condition()
        self._error: Exception | None = None
        self._is_running = False

    @contextmanager
    def running(self) -> Iterator[None]:
        """Start the other threads. At the end, drop the tasks that have not begun."""
        with torch_threads(1), ThreadPoolExecutor(self.count, "sktabembed") as pool:
            try:
                self._is_running = True
                for thread in range(1, self.count):
                    pool.submit(self._work, thread, lambda: not self._is_running)
                yield
            finally:
                with self._changed:
                    self._is_running = False
                    self._waiting.clear()
                    self._changed.notify_all()

    def add(self, tasks: Iterable[Task]) -> None:
        with self._changed:
            self._waiting += tasks
            self._changed.notify_all()

    def wait(self, n_left: int = 0) -> None:
        """Work until no more than ``n_left`` tasks are undone, and raise what any of them raised.

        Without other threads to do them, none is left.
        """
        n_left *= self._is_running and self.count > 1
        self._work(0, lambda: len(self._waiting) + len(self._busy) <= n_left)
        if self._error is not None:
            raise self._error

    def _work(self, thread: int, is_done: Callable[[], bool]) -> None:
        while task := self._take(is_done):
            member, call = task
            try:
                call(thread)
            except Exception as error:
                self._error = error
            finally:
                with self._changed:
                    self._busy.remove(member)
                    self._changed.notify_all()

    def _take(self, is_done: Callable[[], bool]) -> Task | None:
        with self._changed:
            while not is_done():
                for i, (member, _) in enumerate(self._waiting):
                    if member not in self._busy:
                        self._busy.add(member)
                        return self._waiting.pop(i)
                self._changed.wait()
        return None
