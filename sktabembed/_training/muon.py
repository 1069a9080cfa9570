"""Muon: momentum whose singular values are all brought near 1, for the hidden layers' weights.

It is ``torch.optim.Muon`` with ``adjust_lr_fn="match_rms_adamw"``, so AdamW's learning rate and
weight decay serve. Unlike that, it takes a matrix for each member, and float32.
"""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from sktabembed._nn.layers import Dense
from sktabembed._nn.network import Network

MOMENTUM = 0.95
# The root mean square of an update, which is about that of AdamW's.
UPDATE_RMS = 0.2
# Each Newton-Schulz iteration takes a singular value s to a * s + b * s**3 + c * s**5.
COEFFICIENTS, N_ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# Less momentum than this becomes zero, before it decays into slow denormal numbers.
MIN_MOMENTUM = 1e-15


@dataclass(frozen=True)
class Muon:
    """The update of one weight, of shape ``(m, d_in, d_out)``, or of some of its members."""

    is_sparse: bool
    """Whether a weight of zero is a missing link, which must stay zero."""
    dtype: torch.dtype
    """The precision of the matrix products."""

    @torch.no_grad()
    def update(
        self, weight: Tensor, gradient: Tensor, momentum: Tensor, rate: float | Tensor, decay: float
    ) -> None:
        """Change ``weight`` and ``momentum`` in place. ``gradient`` is overwritten."""
        torch.hardshrink(momentum.lerp_(gradient, 1 - MOMENTUM), MIN_MOMENTUM, out=momentum)
        nesterov = gradient.lerp_(momentum, MOMENTUM)
        direction = gradient.copy_(orthogonalise(nesterov.to(self.dtype)))
        if self.is_sparse:
            direction.mul_(weight != 0)
        scale = UPDATE_RMS * max(weight.shape[1:]) ** 0.5
        weight.sub_(direction.add_(weight, alpha=decay / scale).mul_(rate * scale))


def muon_weights(network: Network) -> dict[Tensor, Muon]:
    """Return the weights that Muon trains, each with its update. AdamW trains all the others."""
    if network.optimizer != "muon":
        return {}
    backbone, dtype = network.backbone, torch.bfloat16 if network.autocasts else torch.float32
    layers = [a for a in backbone.modules() if type(a) is Dense and a is not backbone.head]
    is_sparse = getattr(backbone, "sparse", False)
    return {layer.weight: Muon(is_sparse and not i, dtype) for i, layer in enumerate(layers)}


def orthogonalise(matrices: Tensor) -> Tensor:
    """Keep each matrix's singular vectors, and bring its singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:  # The Gram matrix of the shorter side is smaller.
        return orthogonalise(matrices.mT).mT
    x = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    a, b, c = COEFFICIENTS
    if x.dtype != torch.float32 or x.shape[2] < 2 * x.shape[1]:
        for _ in range(N_ITERATIONS):
            gram = x @ x.mT
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
        return x
    # For a long matrix it is cheaper to multiply the iterations' square factors together first.
    # bfloat16 is too coarse for that.
    gram, factors = x @ x.mT, list[Tensor]()
    for i in range(N_ITERATIONS):
        gram = factors[-1] @ gram @ factors[-1] if i else gram
        factors.append(torch.baddbmm(gram, gram, gram, beta=b, alpha=c))
        factors[-1].diagonal(dim1=1, dim2=2).add_(a)
    return reduce(torch.bmm, reversed(factors)) @ x
