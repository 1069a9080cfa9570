"""The threads of the compiled step."""

import threading
import time
from contextlib import closing
from functools import partial

import pytest

from sktabembed._training.compiled.threads import Lanes


@pytest.mark.parametrize("count", [1, 2, 5])
def test_each_members_tasks_are_done_one_at_a_time_and_in_order(count):
    seen, threads = {member: [] for member in range(3)}, {}

    def task(member, turn, lane):
        seen[member].append(turn)
        time.sleep(0)
        seen[member].append(turn)
        assert threads.setdefault(lane, threading.get_ident()) == threading.get_ident()

    with closing(Lanes(count)) as lanes:
        lanes.open()
        for turn in range(50):
            lanes.add([(member, partial(task, member, turn)) for member in seen])
            lanes.wait(6)
        lanes.wait()
        assert list(seen.values()) == [sorted(2 * [*range(50)])] * 3


def test_a_slow_task_does_not_hold_up_the_other_members():
    others_are_done = threading.Event()

    def slow(lane):
        assert others_are_done.wait(60)

    with closing(Lanes(2)) as lanes:
        lanes.open()
        lanes.add([(0, slow), (0, slow), (1, int), (2, lambda lane: others_are_done.set())])
        lanes.wait()


def test_an_error_in_another_lane_reaches_the_caller():
    began = threading.Event()

    def fail(lane):
        began.set()
        raise ValueError(f"in lane {lane}")

    with closing(Lanes(2)) as lanes:
        lanes.open()
        lanes.add([(0, fail)])
        assert began.wait(60)
        with pytest.raises(ValueError, match="in lane 1"):
            lanes.wait()
