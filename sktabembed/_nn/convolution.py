"""A packed linear layer as a convolution with one group for each member.

torch gives matrix products to MKL, which leaves AVX-512 unused on AMD's processors. Convolutions go
to oneDNN, which is twice as quick there, but takes longer to start.
"""

import torch
from torch import Tensor

from sktabembed._nn.lookup import is_exporting

IS_QUICK = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
MIN_ROWS = 128


def as_filters(weight: Tensor) -> Tensor | None:
    """Rearrange a weight ``(m, d_in, d_out)`` for ``convolve``, if that can be of use."""
    if not (IS_QUICK and weight.is_cpu and weight.dtype == torch.float32):
        return None
    return weight.detach().mT.flatten(0, 1).contiguous()[..., None, None]


def is_worth_convolving(x: Tensor) -> bool:
    if is_exporting() or x.ndim != 3 or x.shape[1] < MIN_ROWS:
        return False
    return x.is_cpu and not x.requires_grad and bool(torch.backends.mkldnn.enabled)


def convolve(x: Tensor, filters: Tensor, bias: Tensor) -> Tensor:
    """Return ``x @ weight + bias``. Its memory is ordered by row, which spares the next a copy."""
    m, n, _ = x.shape
    image = x.transpose(0, 1).reshape(1, n, 1, -1).permute(0, 3, 1, 2)
    result = torch.mkldnn_convolution(image, filters, bias.view(-1), (0, 0), (1, 1), (1, 1), m)
    return result.permute(0, 2, 3, 1).reshape(n, m, -1).transpose(0, 1)
