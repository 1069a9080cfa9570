"""Limits on the thread pools, and jobs that share torch's threads."""

import threading
from functools import partial

import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from sktabembed._pools import one_blas_thread
from sktabembed._runtime import side_by_side
from sktabembed._warnings import silenced, warn


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_overlapping_limits_end_with_the_last_and_leave_blas_as_it_was():
    with threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), one_blas_thread(), one_blas_thread()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert blas_threads() <= {1}
        assert blas_threads() == before


@pytest.fixture
def four_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(4)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("four_threads")
@pytest.mark.parametrize(("n_jobs", "share"), [(1, 4), (2, 2), (3, 1), (4, 1)])
def test_jobs_run_at_once_on_their_share_of_the_threads(n_jobs, share):
    barrier = threading.Barrier(n_jobs, timeout=60)

    def job(number):
        barrier.wait()
        return number, torch.get_num_threads()

    results = side_by_side([partial(job, number) for number in range(n_jobs)])
    assert results == [(number, share) for number in range(n_jobs)]
    assert torch.get_num_threads() == 4


@pytest.mark.usefixtures("four_threads")
@pytest.mark.filterwarnings("error")
def test_jobs_keep_the_callers_silence():
    with silenced():
        side_by_side([partial(warn, "A job warned.")] * 2)
