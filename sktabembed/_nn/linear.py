import math

import torch
from torch import Tensor, nn

from sktabembed._nn.featurewise import EmbeddingSpec, Featurewise, Trailing, has_bias


class LinearLines(Featurewise):
    """``weight * x + bias``, then the trailing layers."""

    def __init__(
        self, spec: EmbeddingSpec, *, layers: str, init: str = "uniform", slope: float = 1.0
    ) -> None:
        super().__init__(spec)
        d = spec.d
        weight_bound, bias_bound = {
            "uniform": (d**-0.5, d**-0.5),
            "standard": (math.sqrt(6 / d), 1.0),
            "principled": (slope, math.sqrt(2) * slope),
        }[init]
        self.weight = spec.uniform(weight_bound, d)
        if init == "principled":
            nn.init.constant_(self.weight, slope)
        self.bias = spec.uniform(bias_bound, d) if has_bias(layers) else None
        bounds = None if init == "uniform" else (math.sqrt(6) / d, 1.0)
        self.trailing = Trailing(spec, layers, bounds)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.by_feature(self.weight)[:, None]
        if self.bias is None:
            return self.trailing(weight * x[..., None])
        bias = self.by_feature(self.bias)[:, None]
        return self.trailing(torch.addcmul(bias, weight, x[..., None]))
