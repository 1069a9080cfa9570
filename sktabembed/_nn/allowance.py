"""Stop building a module before it has taken much memory."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)


class AllowanceError(Exception):
    pass


class Allowance(TorchFunctionMode):
    """Raises before this thread's new tensors would have more than ``n_values`` in all."""

    def __init__(self, n_values: int) -> None:
        self.n_left = n_values

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and func in FACTORIES:
            self.n_left -= math.prod(map(int, args[0] if isinstance(args[0], Sequence) else args))
            if self.n_left < 0:
                raise AllowanceError
        return func(*args, **(kwargs or {}))
