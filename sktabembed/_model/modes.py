"""Compute alike whatever modes of torch the caller has turned on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch


@contextmanager
def default_modes() -> Iterator[None]:
    """Suspend the caller's autocast, default dtype and default device."""
    with ExitStack() as stack:
        stack.enter_context(torch.autocast("cpu", enabled=False))
        if torch.is_autocast_enabled():  # On CUDA.
            stack.enter_context(torch.autocast("cuda", enabled=False))
        new = torch.empty(0)
        if new.device.type != "cpu":  # Only then, since this mode slows every operation.
            stack.enter_context(torch.device("cpu"))
        if new.dtype != torch.float32:
            stack.callback(torch.set_default_dtype, new.dtype)
            torch.set_default_dtype(torch.float32)
        yield
