"""The threads of the compiled step."""

import threading
import time
from functools import partial

import pytest

from sktabembed._training.compiled.step import Workers


@pytest.mark.parametrize("count", [1, 2, 5])
def test_each_members_tasks_are_done_one_at_a_time_and_in_order(count):
    seen, threads = {member: [] for member in range(3)}, {}

    def task(member, turn, thread):
        seen[member].append(turn)
        time.sleep(0)
        seen[member].append(turn)
        assert threads.setdefault(thread, threading.get_ident()) == threading.get_ident()

    with (workers := Workers(count)).running():
        for turn in range(50):
            workers.add([(member, partial(task, member, turn)) for member in seen])
            workers.wait(6)
        workers.wait()
        assert list(seen.values()) == [sorted(2 * [*range(50)])] * 3


def test_a_slow_task_does_not_hold_up_the_other_members():
    others_are_done = threading.Event()

    def slow(thread):
        assert others_are_done.wait(60)

    with (workers := Workers(2)).running():
        workers.add([(0, slow), (0, slow), (1, int), (2, lambda thread: others_are_done.set())])
        workers.wait()


def test_an_error_in_another_thread_reaches_the_caller():
    began = threading.Event()

    def fail(thread):
        began.set()
        raise ValueError(f"in thread {thread}")

    with (workers := Workers(2)).running():
        workers.add([(0, fail)])
        assert began.wait(60)
        with pytest.raises(ValueError, match="in thread 1"):
            workers.wait()
