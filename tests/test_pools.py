"""Limits on the thread pools, and jobs that share torch's threads."""

import re
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import threadpoolctl
import torch
from threadpoolctl import threadpool_info, threadpool_limits

from sktabembed._pools import one_blas_thread
from sktabembed._runtime import side_by_side, torch_threads
from sktabembed._warnings import silenced, warn


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_threads_that_limit_blas_at_once_leave_it_as_it_was():
    @one_blas_thread()
    def inside(seconds):
        time.sleep(seconds)  # So that the first to enter would not be the last to leave.
        return blas_threads()

    with threadpool_limits(2, "blas"):
        before = blas_threads()
        # The test's own limit must not stand in the way of other threads.
        getattr(threadpoolctl.OpenBLASController, "clear_controlling_thread", int)()
        with ThreadPoolExecutor(2) as pool:
            assert set.union(*pool.map(inside, [0.05, 0.1])) <= {1}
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


@pytest.mark.skipif(sys.platform != "linux", reason="MKL can be reached only there")
@pytest.mark.usefixtures("four_threads")
def test_a_limit_on_torch_holds_for_its_mkl_too():
    def counts():
        return re.findall(r"_get_max_threads\(\) : (\d+)", torch.__config__.parallel_info())

    with torch_threads(1):
        assert set(counts()) == {"1"}
    assert set(counts()) == {"4"}
