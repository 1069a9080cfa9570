"""A branch of a network whose outputs can only rise with some features, whatever its weights.

The backbone sees the other features alone. Its last hidden layer shifts this branch's neurons and
gates its inputs, so the constrained features interact with the free ones and with each other.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from sktabembed._nn.inputs import Batch
from sktabembed._nn.layers import Dense, uniform

N_RAMPS, D_EMBEDDING = 48, 6
WIDTHS = (48, 32)
# The learning rate of the positive weights, as a multiple of the usual rate.
RATE = 3.0


class Constraints(nn.Module):
    """Splits a batch into the free features and the constrained ones.

    Each number and flag has a sign: 1 if outputs must rise with it, -1 if they must fall, else 0.
    """

    positions: Tensor
    signs: Tensor

    def __init__(
        self, number_signs: Sequence[int], flag_signs: Sequence[int], n_categories: int
    ) -> None:
        super().__init__()
        signs = [*map(float, number_signs), *map(float, flag_signs)]
        positions = [i for i, sign in enumerate(signs) if sign]
        self.widths, self.count = (len(number_signs), len(flag_signs)), len(positions)
        self.n_free = len(signs) + n_categories - self.count
        self.register_buffer("positions", torch.tensor(positions), persistent=False)
        self.register_buffer("signs", torch.tensor(signs), persistent=False)

    def hide(self, batch: Batch) -> Batch:
        """Return the batch with its constrained features set to zero."""
        free, flags = (1 - self.signs.abs()).split(self.widths)
        return Batch(batch.numbers * free, batch.skip * free, batch.flags * flags, batch.codes)

    def pick(self, batch: Batch) -> list[Tensor]:
        """Return the constrained features times their signs, for ``numbers`` and for ``skip``."""
        joined = (torch.cat([part, batch.flags], dim=2) for part in (batch.numbers, batch.skip))
        return [(x * self.signs).index_select(2, self.positions) for x in joined]


class Rising(nn.Module):
    """A linear layer with positive weights, which start as a rough mean of the inputs."""

    rate_factors = {"weight": RATE}  # noqa: RUF012

    def __init__(self, rng: Generator, n_members: int, d_in: int, d_out: int, gain: float) -> None:
        super().__init__()
        self.scale = gain / d_in
        self.weight = uniform(rng, 3.0, n_members, d_in, d_out)

    def forward(self, x: Tensor) -> Tensor:
        return (x.flatten(1, 2) @ (self.scale * F.softplus(self.weight))).unflatten(1, x.shape[1:3])


class RisingEmbedding(nn.Module):
    """Embeds a feature as rising curves: positive sums of ramps on [-1, 1] and a line."""

    rate_factors = {"weight": RATE}  # noqa: RUF012
    starts: Tensor

    def __init__(self, rng: Generator, n_members: int, n_features: int) -> None:
        super().__init__()
        self.register_buffer("starts", torch.arange(N_RAMPS) - N_RAMPS / 2, persistent=False)
        # Each curve starts steepest in a different part of the range.
        places = torch.linspace(0, 1, N_RAMPS + 1)[:, None]
        centres = (torch.arange(D_EMBEDDING) + 0.5) / D_EMBEDDING
        start = 3 - 6 * (D_EMBEDDING / 2 * (places - centres).abs()).clamp(max=1)
        start[-1] = 0
        noise = uniform(rng, 0.5, n_members, n_features, N_RAMPS + 1, D_EMBEDDING)
        self.weight = nn.Parameter(start + noise.detach())

    def forward(self, numbers: Tensor, skip: Tensor) -> Tensor:
        ramps = (numbers.mT[..., None] * (N_RAMPS / 2) - self.starts).clamp(0, 1) - 0.5
        basis = torch.cat([ramps * (4 / N_RAMPS), skip.mT[..., None] * 0.2], dim=3)
        return (basis @ F.softplus(self.weight)).transpose(1, 2).flatten(2)


class MonotoneBranch(nn.Module):
    """Layers that are all increasing in the constrained features."""

    def __init__(
        self, rng: Generator, n_members: int, n_features: int, d_hidden: int, d_out: int
    ) -> None:
        super().__init__()
        m, d_in = n_members, n_features * D_EMBEDDING
        self.embedding = RisingEmbedding(rng, m, n_features)
        self.context = Dense(rng, m, d_hidden, d_in + sum(WIDTHS))
        self.sizes = [d_in, *WIDTHS]
        self.layers = nn.ModuleList(
            Rising(rng, m, a, b, gain=2.0) for a, b in zip(self.sizes, WIDTHS, strict=False)
        )
        self.head = Rising(rng, m, d_in + WIDTHS[-1], d_out, gain=0.5)

    def hidden(self, numbers: Tensor, skip: Tensor, free: Tensor) -> Tensor:
        """Return the hidden layer ``(m, n, n_heads, *)``. ``free`` is the backbone's."""
        gates, *shifts = self.context(free).split(self.sizes, dim=3)
        x = gated = self.embedding(numbers, skip)[:, :, None] * (2 * gates.sigmoid())
        for layer, shift in zip(self.layers, shifts, strict=True):
            # With convex neurons alone, positive weights could make only convex functions.
            convex, concave = (layer(x) + shift).chunk(2, dim=3)
            x = torch.cat([convex.relu(), concave.clamp(max=0)], dim=3)
        return torch.cat([gated, x], dim=3)

    def forward(self, numbers: Tensor, skip: Tensor, free: Tensor) -> Tensor:
        return self.head(self.hidden(numbers, skip, free))
