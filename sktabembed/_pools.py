"""Keep small work out of OpenMP's and BLAS's thread pools.

Their threads spin while they wait, and for a while after a call. So a few small calls can take many
times as long as on one thread, and slow whatever runs next.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# Some limits hold for the whole process, and only the thread that set one can restore it.
_LIMIT_LOCK = threading.RLock()
thread_pools = cache(ThreadpoolController)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread. Threads that ask for this take turns."""
    with _LIMIT_LOCK, thread_pools().limit(limits=1):
        yield
