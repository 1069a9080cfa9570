"""State that the whole process shares: torch's generator, modes and threads, and imports."""

import ctypes
import functools
import importlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from typing import Any, TypeVar

import torch

from sktabembed._pools import thread_pools

T = TypeVar("T")

# There is one global generator, so fits that need it take turns.
_GENERATOR_LOCK = threading.RLock()
_is_autocasting = getattr(torch._C, "_is_any_autocast_enabled", lambda: True)
# MKL is linked into torch, where threadpoolctl cannot see it. This returns the previous count.
_set_mkl_threads = getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", int)


def import_uninterrupted(name: str) -> Any:
    """Import a module during a fit, in a thread that Ctrl-C does not reach.

    An interrupted import leaves packages half loaded, and they then break every later fit.
    """
    if name in sys.modules:
        return importlib.import_module(name)  # It waits if another thread is still importing.
    with ThreadPoolExecutor(1, "sktabembed") as pool:
        return pool.submit(importlib.import_module, name).result()


@contextmanager
def global_seed(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generator, for code that cannot be passed a private one."""
    gpus = [] if device is None or device.type in ("cpu", "meta") else [device]
    with _GENERATOR_LOCK, torch.random.fork_rng(gpus, device_type=gpus[0].type if gpus else "cpu"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            backend = getattr(torch, gpu.type)
            # A backend seeds its current device. MPS has only one, and no way to choose it.
            with getattr(backend, "device", nullcontext)(gpu):
                backend.manual_seed(seed)
        yield


@contextmanager
def default_modes() -> Iterator[None]:
    """Suspend the caller's autocast, default dtype and default device."""
    new = torch.empty(0)
    if new.is_cpu and new.dtype == torch.float32 and not _is_autocasting():
        yield  # The usual case. Entering a mode takes as long as a small layer.
        return
    with ExitStack() as stack:
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.is_autocast_enabled():  # On CUDA.
            stack.enter_context(torch.autocast("cuda", enabled=False))
        if new.device.type != "cpu":  # Only then, since this mode slows every operation.
            stack.enter_context(torch.device("cpu"))
        if new.dtype != torch.float32:
            stack.callback(torch.set_default_dtype, new.dtype)
            torch.set_default_dtype(torch.float32)
        yield


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Set how many threads torch uses, in the calling thread alone."""
    torch.get_num_threads()  # torch sets the thread's counts on its first use there.
    # Not Visual C++'s OpenMP, which torch does not use, and whose limit is the whole process's.
    with thread_pools().select(prefix=["libgomp", "libiomp", "libomp"]).limit(limits=count):
        before = _set_mkl_threads(count)
        try:
            yield
        finally:
            _set_mkl_threads(before)


def side_by_side(jobs: Sequence[Callable[[], T]]) -> list[T]:
    """Return the results of the ``jobs``, among which torch's threads are shared out.

    Threads that split each small operation between them are no faster, and many times slower
    beside a busy process.
    """
    n_threads = torch.get_num_threads()
    if (n_workers := min(n_threads, len(jobs))) <= 1:
        return [job() for job in jobs]

    context = copy_context()  # It says which warnings to give.

    def run(job: Callable[[], T]) -> T:
        with torch_threads(n_threads // n_workers):
            return context.copy().run(job)

    # The default dtype is the process's, so the workers must not each change and restore it.
    with default_modes(), ThreadPoolExecutor(n_workers, "sktabembed") as pool:
        return list(pool.map(run, jobs))


@functools.cache
def use_one_thread_after_fork() -> None:
    """Keep a forked process from hanging. Call this before torch starts its OpenMP threads.

    A forked child inherits the thread pool without its threads, and would wait for them for ever.
    torch's ``DataLoader`` gives its workers one thread too.
    """
    if os.name == "posix":
        os.register_at_fork(after_in_child=functools.partial(torch.set_num_threads, 1))
