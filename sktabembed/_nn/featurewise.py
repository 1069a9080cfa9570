"""The base of the numerical embeddings. Features in one *group* share their parameters."""

from dataclasses import dataclass

import torch
from torch import Generator, Tensor, nn

from sktabembed._nn.layers import uniform


@dataclass(frozen=True)
class EmbeddingSpec:
    """The sizes of a packed embedding, which maps ``(m, n, k)`` to ``(m, n, k, d)``."""

    rng: Generator
    n_members: int
    groups: list[int]
    """For each of the ``k`` features, its group."""
    d: int

    @property
    def n_groups(self) -> int:
        return max(self.groups) + 1

    def uniform(self, bound: float | Tensor, *shape: int) -> nn.Parameter:
        """Draw a parameter of this shape for each member and group."""
        return uniform(self.rng, bound, self.n_members, self.n_groups, *shape)


class Featurewise(nn.Module):
    groups: Tensor

    def __init__(self, spec: EmbeddingSpec) -> None:
        super().__init__()
        self.is_private = spec.groups == list(range(len(spec.groups)))
        self.register_buffer("groups", torch.tensor(spec.groups), persistent=False)

    def by_feature(self, parameter: Tensor) -> Tensor:
        """Turn ``(m, n_groups, ...)`` into ``(m, k, ...)``."""
        return parameter if self.is_private else parameter.index_select(1, self.groups)

    def first_rows(self, table: Tensor) -> Tensor:
        """Find each feature's first row in a flattened ``(m, n_groups, n_rows, d)`` table."""
        n_members, n_groups, n_rows, _ = table.shape
        members = torch.arange(n_members, device=table.device).view(-1, 1, 1)
        return (members * n_groups + self.groups) * n_rows


class Trailing(Featurewise):
    """The ``layers`` after an embedding's first: none, R or RLR (R is ReLU, and L is linear).

    ``bounds`` limit the linear layer's starting weight and bias, by default to ``1 / sqrt(d)``.
    """

    def __init__(
        self, spec: EmbeddingSpec, layers: str, bounds: tuple[float, float] | None = None
    ) -> None:
        super().__init__(spec)
        self.n_activations = layers.count("R")
        if self.n_activations == 2:
            weight_bound, bias_bound = bounds or (spec.d**-0.5, spec.d**-0.5)
            self.weight = spec.uniform(weight_bound, spec.d, spec.d)
            self.bias = spec.uniform(bias_bound, 1, spec.d)

    def forward(self, x: Tensor) -> Tensor:
        if self.n_activations == 2:
            mixed = x.relu().transpose(1, 2) @ self.by_feature(self.weight)
            x = (mixed + self.by_feature(self.bias)).transpose(1, 2)
        return x.relu() if self.n_activations else x


def has_bias(layers: str) -> bool:
    return not layers.startswith("L0")
