"""Keep a forked process from waiting for threads that only its parent has."""

import functools
import os

import torch


@functools.cache
def use_one_thread_after_fork() -> None:
    """Call it before torch computes, which starts a pool of OpenMP threads.

    A forked child inherits the pool without its threads, and hangs at its first parallel operation.
    torch's ``DataLoader`` gives its workers one thread too.
    """
    if os.name == "posix":
        os.register_at_fork(after_in_child=functools.partial(torch.set_num_threads, 1))
