import math

import torch
from torch import Tensor, nn

from sktabembed._nn.featurewise import EmbeddingSpec, Featurewise, Trailing, has_bias


class PeriodicWaves(Featurewise):
    """Sines, then cosines, of ``2 * pi * frequency * x``; then the trailing layers."""

    def __init__(
        self, spec: EmbeddingSpec, *, n_frequencies: int, sigma: float, layers: str
    ) -> None:
        super().__init__(spec)
        shape = (spec.n_members, spec.n_groups, 1, n_frequencies)
        self.frequency = nn.Parameter(sigma * torch.randn(shape, generator=spec.rng))
        bound = (2 * n_frequencies) ** -0.5
        self.weight = spec.uniform(bound, 2 * n_frequencies, spec.d)
        self.bias = spec.uniform(bound, 1, spec.d) if has_bias(layers) else None
        self.trailing = Trailing(spec, layers)

    def forward(self, x: Tensor) -> Tensor:
        angles = self.by_feature(2 * math.pi * self.frequency) * x.mT[..., None]
        mixed = torch.cat([angles.sin(), angles.cos()], dim=-1) @ self.by_feature(self.weight)
        if self.bias is not None:
            mixed = mixed + self.by_feature(self.bias)
        return self.trailing(mixed.transpose(1, 2))
