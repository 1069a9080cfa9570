"""Change torch's process-wide state temporarily, and restore it afterwards."""

import functools
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

# There is one global generator, so fits that need it take turns.
_GENERATOR_LOCK = threading.RLock()
_is_autocasting = getattr(torch._C, "_is_any_autocast_enabled", lambda: True)


@contextmanager
def global_seed(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's global generator, for code that cannot be given its own."""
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


def one_thread() -> Any:
    """Limit OpenMP in the calling thread alone. Leaving the returned context lifts the limit."""
    torch.get_num_threads()  # torch sets OpenMP's count on its first use in a thread.
    return _openmp().limit(limits=1)


@functools.cache
def _openmp() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="openmp")


@functools.cache
def use_one_thread_after_fork() -> None:
    """Keep a forked process from hanging. Call this before torch starts its OpenMP threads.

    A forked child inherits the thread pool without its threads, and would wait for them for ever.
    torch's ``DataLoader`` gives its workers one thread too.
    """
    if os.name == "posix":
        os.register_at_fork(after_in_child=functools.partial(torch.set_num_threads, 1))
