"""The network of RealMLP, of Holzmüller, Grinsztajn and Steinwart."""

from collections.abc import Sequence
from itertools import pairwise
from typing import ClassVar

import torch
from torch import Generator, Tensor, nn

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.layers import ACTIVATIONS, Dropout

# A neuron's bias is initialised from a random mixture of this many rows.
N_MIXED_ROWS = 5
# A neuron whose standard deviation is below this counts as constant, and is not rescaled.
MIN_SPREAD = 1e-4


class ScaledDense(nn.Module):
    """``x @ weight / sqrt(d_in) + bias``, so that one learning rate suits every width."""

    decayed = ("weight",)
    rate_factors: ClassVar[dict[str, float]] = {"bias": 0.1}

    def __init__(self, spec: BackboneSpec, d_in: int, d_out: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(spec.n_members, d_in, d_out, generator=spec.rng))
        self.bias = nn.Parameter(torch.zeros(spec.n_members, 1, d_out))

    def forward(self, x: Tensor) -> Tensor:
        factor = self.weight.shape[1] ** -0.5
        outputs = torch.baddbmm(self.bias, x.flatten(1, -2), self.weight, alpha=factor)
        return outputs.unflatten(1, x.shape[1:-1])

    @torch.no_grad()
    def start(self, x: Tensor, rng: Generator) -> None:
        """Scale each neuron to standard deviation 1 on the batch ``x``, with its zero inside it."""
        m, d_in, d_out = self.weight.shape
        values = x.flatten(1, -2) @ self.weight * d_in**-0.5
        spread, mean = torch.std_mean(values, 1, correction=0, keepdim=True)
        spread = torch.where(spread > MIN_SPREAD * (1 + mean.abs()), spread, 1)
        rows = torch.randint(x.shape[1], (m, N_MIXED_ROWS, d_out), generator=rng)
        draws = torch.empty(rows.shape).exponential_(generator=rng)
        shares = (draws / draws.sum(1, keepdim=True)).to(values)
        mixture = (values.gather(1, rows.to(x.device)) * shares).sum(1, keepdim=True)
        self.weight.div_(spread)
        self.bias.copy_(-mixture / spread)


class ParametricActivation(nn.Module):
    """``(1 - share) * z + share * activation(z)``, with a trained share for each neuron."""

    rate_factors: ClassVar[dict[str, float]] = {"share": 0.1}

    def __init__(self, n_members: int, width: int, activation: str) -> None:
        super().__init__()
        self.activation = activation
        self.share = nn.Parameter(torch.ones(n_members, 1, width))

    def forward(self, z: Tensor) -> Tensor:
        return torch.addcmul(z, self.share.to(z.dtype), ACTIVATIONS[self.activation](z) - z)


class PackedRealMLP(PackedBackbone):
    """A trained factor on each input, dense layers with parametric activations, then a head."""

    decayed = ("scale",)
    rate_factors: ClassVar[dict[str, float]] = {"scale": 6.0}

    def __init__(
        self, spec: BackboneSpec, *, widths: Sequence[int], activation: str, dropout: float
    ) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(spec.n_members, 1, spec.d_in))
        self.layers = nn.ModuleList(
            ScaledDense(spec, d_in, d_out) for d_in, d_out in pairwise([spec.d_in, *widths])
        )
        self.activations = nn.ModuleList(
            ParametricActivation(spec.n_members, width, activation) for width in widths
        )
        self.dropout = Dropout(spec.rng, dropout)
        self.head = ScaledDense(spec, widths[-1], spec.d_out)
        # As in RealMLP-TD-S. With a random head, the first epochs are so unstable at these learning
        # rates that early stopping may end the fit, above all with a log link.
        nn.init.zeros_(self.head.weight)

    def hidden(self, x: Tensor) -> Tensor:
        x = x * self.scale
        for layer, activation in zip(self.layers, self.activations, strict=True):
            x = self.dropout(activation(layer(x)))
        return x[:, :, None]

    def keys(self, x: Tensor) -> Tensor:
        return self.layers[0](x * self.scale)
