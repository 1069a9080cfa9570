"""Seed torch's global generator for code that takes no other, and leave it as it was found."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

# There is one global generator, so fits that need it take turns.
_TURN = threading.RLock()


@contextmanager
def global_seed(seed: int, device: torch.device | None = None) -> Iterator[None]:
    gpus = [] if device is None or device.type in ("cpu", "meta") else [device]
    with _TURN, torch.random.fork_rng(gpus, device_type=gpus[0].type if gpus else "cpu"):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            backend = getattr(torch, gpu.type)
            # A backend seeds its current device. MPS has only one, and no way to choose it.
            with getattr(backend, "device", nullcontext)(gpu):
                backend.manual_seed(seed)
        yield
