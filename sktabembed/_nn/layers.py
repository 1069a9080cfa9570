"""The usual layers and table lookups, with separate weights for each member."""

import random
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "silu": F.silu,
    "tanh": torch.tanh,
    "selu": F.selu,
    "mish": F.mish,
    "identity": torch.positive,
}
MOMENTUM = 0.1
# torch gives matrix products to MKL, which leaves AVX-512 unused on AMD's processors. Convolutions
# go to oneDNN, which is twice as quick there, but is slower to start and so needs enough rows.
HAS_QUICK_CONVOLUTIONS = torch.backends.cpu.get_cpu_capability() == "AVX512"
MIN_CONVOLVED_ROWS = 128

# torch 2.2, the last for Intel Macs, lacks the function, and cannot export a model either.
is_exporting = getattr(torch.compiler, "is_compiling", lambda: False)


def uniform(rng: Generator, bound: float | Tensor, *shape: int) -> nn.Parameter:
    """Draw a parameter from U(-bound, bound)."""
    return nn.Parameter((2 * torch.rand(shape, generator=rng) - 1) * bound)


def draw_seed(rng: Generator) -> int:
    return int(torch.randint(2**31, (), generator=rng, device="cpu"))


def take_rows(table: Tensor, index: Tensor) -> Tensor:
    """Return ``table[index]``, by the operation whose gradient is quick on the device."""
    if table.is_cpu and not is_exporting():
        return table.index_select(0, index.reshape(-1)).view(*index.shape, table.shape[1])
    return F.embedding(index, table)


def interpolate(table: Tensor, index: Tensor, fraction: Tensor) -> Tensor:
    """Return ``(1 - fraction) * table[index] + fraction * table[index + 1]``."""
    if table.requires_grad:  # One lookup in a wider table, since each lookup's gradient is slow.
        lower, rise = take_rows(torch.cat([table[:-1], table.diff(dim=0)], 1), index).chunk(2, -1)
        return torch.addcmul(lower, fraction[..., None], rise)
    return take_rows(table, index).lerp(take_rows(table, index + 1), fraction[..., None])


class Dense(nn.Module):
    """A linear layer for each member, from ``(n_members, *, d_in)`` to ``(n_members, *, d_out)``.

    It is initialised like ``torch.nn.Linear``.
    """

    decayed = ("weight",)
    _filters: Tensor | None = None

    def __init__(self, rng: Generator, n_members: int, d_in: int, d_out: int) -> None:
        super().__init__()
        self.weight = uniform(rng, d_in**-0.5, n_members, d_in, d_out)
        self.bias = uniform(rng, d_in**-0.5, n_members, 1, d_out)

    def forward(self, x: Tensor, weight: Tensor | None = None) -> Tensor:
        """Apply the layer. If ``weight`` is passed, it is used in place of the layer's."""
        is_long = not is_exporting() and x.ndim == 3 and x.shape[1] >= MIN_CONVOLVED_ROWS
        if self._filters is not None and is_long and x.is_cpu and not x.requires_grad:
            return self._convolve(x, self._filters)
        weight = self.weight if weight is None else weight
        return torch.baddbmm(self.bias, x.flatten(1, -2), weight).unflatten(1, x.shape[1:-1])

    def freeze(self) -> None:
        """Store the final weight as the filters of a convolution, where that is quicker."""
        if HAS_QUICK_CONVOLUTIONS and self.weight.is_cpu:
            self._filters = self.weight.detach().mT.flatten(0, 1).contiguous()[..., None, None]

    def _convolve(self, x: Tensor, filters: Tensor) -> Tensor:
        """Apply the layer as a 1 x 1 convolution, with a group of channels for each member."""
        m, n, _ = x.shape
        image = x.transpose(0, 1).reshape(1, n, 1, -1).permute(0, 3, 1, 2)
        # The dilation changes no value, but without it torch avoids oneDNN on a single thread.
        result = F.conv2d(image, filters, self.bias.view(-1), dilation=2, groups=m)
        # The memory stays ordered by row, which spares the next layer a copy.
        return result.permute(0, 2, 3, 1).reshape(n, m, -1).transpose(0, 1)


class Dropout(nn.Module):
    """Dropout that slices each mask, at a random offset, from one long precomputed mask.

    On a CPU, drawing a fresh mask would cost more than the layer that it follows. ``rate`` may be a
    list with one rate for each member.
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
    """Batch normalisation of ``(n_members, n_rows, width)``, separately for each member."""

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
    return sum(parameter.numel() for parameter in module.parameters()) - padding
