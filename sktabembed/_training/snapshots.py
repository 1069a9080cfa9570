"""Decide when a checkpoint is written."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

# Inside an epoch, a checkpoint is written after this many seconds.
INTERVAL = 60.0
# A checkpoint is skipped if writing would take more than this share of the time.
MAX_SHARE = 0.05


class CheckpointTimer:
    def __init__(self) -> None:
        self.written_at, self.duration = time.perf_counter(), 0.0

    def is_due(self, *, inside: bool) -> bool:
        """Whether to write one now, ``inside`` an epoch or at its end."""
        wait = max(INTERVAL if inside else 0, self.duration / MAX_SHARE)
        return time.perf_counter() - self.written_at >= wait

    @contextmanager
    def writing(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.written_at = time.perf_counter()
        self.duration = self.written_at - started
