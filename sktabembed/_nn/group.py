"""Packed networks of different shapes, trained side by side as if they were one."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import accumulate, pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from sktabembed._nn.inputs import Batch
from sktabembed._nn.network import Network


class NetworkGroup(nn.Module):
    """Its members are those of the first network, then those of the second, and so on."""

    def __init__(self, networks: Iterable[Network]) -> None:
        super().__init__()
        self.packs = nn.ModuleList(networks)
        edges = [0, *accumulate(network.n_members for network in self.networks)]
        self.n_members = edges[-1]
        self.slices = [slice(*pair) for pair in pairwise(edges)]
        """Each network's members."""

    @property
    def networks(self) -> list[Network]:
        return cast(list[Network], list(self.packs))

    @property
    def members(self) -> list[tuple[Network, int]]:
        """Each member's network, and its position there."""
        return [(network, i) for network in self.networks for i in range(network.n_members)]

    @property
    def device(self) -> torch.device:
        return self.networks[0].device

    def forward(self, batch: Batch, identities: Tensor | None = None) -> Tensor:
        def run(network: Network, members: slice) -> Tensor:
            rows = Batch._make(part[members] for part in batch)
            outputs: Tensor = network(rows, None if identities is None else identities[members])
            return outputs

        passes = [partial(run, *pair) for pair in zip(self.networks, self.slices, strict=True)]
        return torch.cat(as_branches(passes, self.device))

    def penalty(self, n_rows: int) -> Tensor | None:
        """Return the sum of the members' penalties, if any has one."""
        penalties = (network.penalty(n_rows) for network in self.networks)
        found = [penalty.sum() for penalty in penalties if penalty is not None]
        return torch.stack(found).sum() if found else None

    def parameter_groups(self, embedding_rate: float) -> list[dict[str, Any]]:
        return [group for pack in self.networks for group in pack.parameter_groups(embedding_rate)]


@cache
def side_stream(device: torch.device, number: int) -> torch.cuda.Stream:
    """Return the same stream for the same ``number``, since a stream never frees its workspace."""
    return torch.cuda.Stream(device)


def as_branches(jobs: Sequence[Callable[[], Tensor]], device: torch.device) -> list[Tensor]:
    """Return the results of the ``jobs``. In a CUDA graph, each is recorded as a separate branch.

    One pack is far from filling a GPU, and branches run at the same time, in the backward pass too.
    Outside a graph they would gain nothing, since the GPU then waits for Python.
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
