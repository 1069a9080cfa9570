"""Let a GPU run the packs of a recorded step at the same time: one pack is far from filling it."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor


@cache
def side_stream(device: torch.device, number: int) -> torch.cuda.Stream:
    """Return the same stream for the same ``number``, since a stream never frees its workspace."""
    return torch.cuda.Stream(device)


def as_branches(jobs: Sequence[Callable[[], Tensor]], device: torch.device) -> list[Tensor]:
    """Return the results of the ``jobs``. In a CUDA graph, each is recorded as its own branch.

    Autograd keeps to those branches in the backward pass. Outside a graph they would gain nothing,
    since the GPU then waits for Python.
    """
    if len(jobs) == 1 or device.type != "cuda" or not torch.cuda.is_current_stream_capturing():
        return [job() for job in jobs]
    trunk, results = torch.cuda.current_stream(device), []
    branches = [side_stream(device, 1 + i) for i in range(len(jobs))]
    for branch, job in zip(branches, jobs, strict=True):
        branch.wait_stream(trunk)
        with torch.cuda.stream(branch):
            results.append(job())
    for branch in branches:
        trunk.wait_stream(branch)
    return results
