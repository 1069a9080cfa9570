"""Seed torch's global generator for code that takes no other, and leave it as it was found."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# There is one global generator, so fits that need it take turns.
_TURN = threading.RLock()


@contextmanager
def global_seed(seed: int, device: torch.device | None = None) -> Iterator[None]:
    gpus = [device] if device is not None and device.type == "cuda" else []
    with _TURN, torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
