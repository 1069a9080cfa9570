"""Packed forms of the usual layers."""

import math
import random
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from sktabembed._nn.convolution import as_filters, convolve, is_worth_convolving

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "silu": F.silu,
    "tanh": torch.tanh,
}
IN_PLACE: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "silu": partial(F.silu, inplace=True),
    "tanh": torch.tanh_,
}
MOMENTUM = 0.1


def uniform(rng: Generator, bound: float | Tensor, *shape: int) -> nn.Parameter:
    """Draw a parameter from U(-bound, bound)."""
    return nn.Parameter((2 * torch.rand(shape, generator=rng) - 1) * bound)


def draw_seed(rng: Generator) -> int:
    return int(torch.randint(2**31, (), generator=rng, device="cpu"))


class Dense(nn.Module):
    """A linear layer for each member, from ``(n_members, *, d_in)`` to ``(n_members, *, d_out)``.

    It starts as ``torch.nn.Linear`` does.
    """

    decayed = ("weight",)
    _filters: Tensor | None = None

    def __init__(self, rng: Generator, n_members: int, d_in: int, d_out: int) -> None:
        super().__init__()
        self.weight = uniform(rng, d_in**-0.5, n_members, d_in, d_out)
        self.bias = uniform(rng, d_in**-0.5, n_members, 1, d_out)

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        """Apply the layer, with ``weight`` in place of its own if that is given."""
        if self._filters is not None and is_worth_convolving(x):
            return convolve(x, self._filters, self.bias)
        weight = self.weight if weight is None else weight
        if x.ndim == 3:
            return torch.baddbmm(self.bias, x, weight)
        return torch.baddbmm(self.bias, x.flatten(1, -2), weight).unflatten(1, x.shape[1:-1])

    def freeze(self) -> None:
        """Prepare for long inputs ``(m, n, d_in)``, once the layer's own weight is final."""
        self._filters = as_filters(self.weight)


class Dropout(nn.Module):
    """Dropout that slices each mask, at a random offset, from one long precomputed mask.

    On a CPU, drawing a fresh mask would cost more than the layer that it follows. A list of rates
    has one for each member, which is the first axis of the input.
    """

    def __init__(self, rng: Generator, rate: float | list[float]) -> None:
        super().__init__()
        self.rate = rate
        self._offsets = random.Random(draw_seed(rng))
        self._mask = torch.empty(0)
        self.member_rates: Tensor
        self.register_buffer("member_rates", torch.tensor(rate).view(-1, 1), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        rates = self.rate if isinstance(self.rate, list) else [self.rate]
        if x.is_cuda and len(rates) == 1:
            return F.dropout(x, rates[0])
        size, mask = x.numel() // len(rates), self._mask
        if x.is_cuda:
            kept = torch.rand(len(rates), size, device=x.device) >= self.member_rates
            return x * (kept / (1 - self.member_rates)).to(x.dtype).view(x.shape)
        is_short = mask.ndim == 1 or mask.shape[1] < size + size // 2
        if is_short or (mask.device, mask.dtype) != (x.device, x.dtype):
            rng = Generator().manual_seed(self._offsets.getrandbits(31))
            thresholds = torch.tensor(rates).view(-1, 1)
            kept = torch.rand(len(rates), 2 * size + 4096, generator=rng) >= thresholds
            mask = self._mask = (kept / (1 - thresholds)).to(x)
        start = self._offsets.randrange(mask.shape[1] - size)
        return x * mask[:, start : start + size].view(x.shape)


class LayerNorm(nn.Module):
    def __init__(self, n_members: int, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(n_members, width))
        self.shift = nn.Parameter(torch.zeros(n_members, width))

    def forward(self, x: Tensor) -> Tensor:
        if len(x) == 1:  # One fused kernel.
            return F.layer_norm(x, x.shape[-1:], self.gain[0], self.shift[0])
        shape = (len(x), *[1] * (x.ndim - 2), -1)
        return F.layer_norm(x, x.shape[-1:]) * self.gain.view(shape) + self.shift.view(shape)


class BatchNorm(nn.Module):
    """Batch normalisation of ``(n_members, n_rows, width)``, each member on its own rows."""

    mean: Tensor
    variance: Tensor

    def __init__(self, n_members: int, width: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(n_members, width))
        self.shift = nn.Parameter(torch.zeros(n_members, width))
        self.n_batches = 0
        self.register_buffer("mean", torch.zeros(n_members, width))
        self.register_buffer("variance", torch.ones(n_members, width))

    def forward(self, x: Tensor) -> Tensor:
        n_members, n_rows, width = x.shape
        side_by_side = x.transpose(0, 1).reshape(-1, n_members * width)
        tensors = (self.mean, self.variance, self.gain, self.shift)
        mean, variance, gain, shift = (tensor.view(-1) for tensor in tensors)
        # A single row has no variance, so it is normalised as at prediction.
        training = self.training and n_rows > 1
        if training:
            self.n_batches += 1
        # The first batches replace the starting statistics, or a short fit would keep them.
        momentum = max(MOMENTUM, 1 / max(self.n_batches, 1))
        normalised = F.batch_norm(side_by_side, mean, variance, gain, shift, training, momentum)
        return normalised.view(-1, n_members, width).transpose(0, 1)


def count_trained(module: nn.Module) -> int:
    """Count the parameters, excluding those that only pad a table."""
    padding = sum(getattr(part, "n_padding", 0) for part in module.modules())
    return sum(math.prod(parameter.shape) for parameter in module.parameters()) - padding
