"""The tanh embedding of Liu, Elkan and Hirani."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sktabembed._nn.featurewise import EmbeddingSpec, Featurewise
from sktabembed._nn.layers import ACTIVATIONS, interpolate


class TanhSteps(Featurewise):
    """``tanh(weight * x + bias)``, and with ``mixed`` then ``outer(steps @ mix + mix_bias)``.

    Parameters
    ----------
    n_units : int
        Tanh and periodic units for each feature. It must equal ``spec.d`` unless ``mixed``.
    mixed : bool
        Whether there is a second layer.
    outer : str
        Its activation.
    init : {"grid", "principled", "standard", "uniform"}
    slopes : sequence of float
        Starting slopes of ``"grid"`` and ``"principled"``, assigned to the members in turn.
    n_knots : int or None
        If set, the formula is evaluated at this many points of [-1, 1] and interpolated.
        Its cost then does not grow with the batch.
    waves : sequence of (int, float)
        For each member in turn, how many of its last units are ``sin(weight * x + bias)`` instead,
        and the standard deviation of their starting frequencies. It needs ``mixed`` and a grid.
    """

    # Defaults for old pickles that lack these attributes.
    n_periodic: Sequence[int] = ()
    outer = "relu"

    def __init__(
        self,
        spec: EmbeddingSpec,
        *,
        n_units: int,
        mixed: bool,
        init: str,
        slopes: Sequence[float],
        n_knots: int | None,
        waves: Sequence[Sequence[float]] = ((0, 0.0),),
        outer: str = "relu",
    ) -> None:
        super().__init__(spec)
        self.mixed, self.n_knots, self.outer = mixed, n_knots, outer
        self.weight, self.bias = _first_layer(spec, n_units, init, slopes)
        if mixed:
            as_in_paper = init in ("principled", "standard")
            bound = math.sqrt(6 / (n_units * spec.d)) if as_in_paper else n_units**-0.5
            if as_in_paper and outer in ("tanh", "identity"):  # Xavier's rule, not Kaiming's.
                bound = 5 / 3 * math.sqrt(6 / ((n_units + len(spec.groups)) * spec.d))
            self.mix = spec.uniform(bound, n_units, spec.d)
            self.mix_bias = spec.uniform(1.0 if as_in_paper else bound, 1, spec.d)
        assigned = [waves[member % len(waves)] for member in range(spec.n_members)]
        self.n_periodic = [int(count) for count, _ in assigned]
        is_periodic = torch.arange(n_units).flip(0) < torch.tensor(self.n_periodic)[:, None]
        self.is_periodic: Tensor
        self.register_buffer("is_periodic", is_periodic[:, None, None], persistent=False)
        if any(self.n_periodic):
            self._start_waves(spec, [sigma for _, sigma in assigned])
        self.table: Tensor | None
        self.register_buffer("table", None, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.n_knots is None:
            parameters = map(self.by_feature, self._tensors())
            return self._evaluate(x.mT[..., None], *parameters).transpose(1, 2)
        position = (x.clamp(-1, 1) + 1) * ((self.n_knots - 1) / 2)
        lower_knot = position.floor().clamp(max=self.n_knots - 2)
        table = self._tabulate(self.n_knots) if self.table is None else self.table
        rows = lower_knot.long() + self.first_rows(table)
        return interpolate(table.flatten(0, 2), rows, position - lower_knot)

    def freeze(self) -> None:
        """Precompute the interpolation table, once the parameters are final."""
        if self.n_knots is not None:
            self.table = self._tabulate(self.n_knots).detach()

    def _tensors(self) -> list[Tensor]:
        return [self.weight, self.bias, *([self.mix, self.mix_bias] if self.mixed else [])]

    def _tabulate(self, n_knots: int) -> Tensor:
        knots = torch.linspace(-1, 1, n_knots, device=self.bias.device, dtype=self.bias.dtype)
        return self._evaluate(knots[:, None], *self._tensors())

    def _evaluate(self, x: Tensor, weight: Tensor, bias: Tensor, *second: Tensor) -> Tensor:
        z = torch.addcmul(bias, weight, x)
        x = torch.where(self.is_periodic, z.sin(), z.tanh()) if any(self.n_periodic) else z.tanh()
        return ACTIVATIONS[self.outer](x @ second[0] + second[1]) if second else x

    @torch.no_grad()
    def _start_waves(self, spec: EmbeddingSpec, sigmas: list[float]) -> None:
        """Initialise the periodic units, and spread the remaining thresholds over [-1, 1]."""
        shape, n_units = self.weight.shape, self.weight.shape[3]
        stretch = torch.tensor([n_units / max(n_units - n, 1) for n in self.n_periodic])
        thresholds = (1 - self.bias / self.weight) * stretch.view(-1, 1, 1, 1) - 1
        cycles = torch.tensor(sigmas).view(-1, 1, 1, 1) * torch.randn(shape, generator=spec.rng)
        phases = spec.uniform(math.pi, *shape[2:])
        self.bias.copy_(torch.where(self.is_periodic, phases, -self.weight * thresholds))
        self.weight.copy_(torch.where(self.is_periodic, 2 * math.pi * cycles, self.weight))


def _first_layer(
    spec: EmbeddingSpec, n_units: int, init: str, slopes: Sequence[float]
) -> tuple[nn.Parameter, nn.Parameter]:
    if init == "uniform":
        return spec.uniform(n_units**-0.5, 1, n_units), spec.uniform(n_units**-0.5, 1, n_units)
    if init == "standard":
        xavier = 5 / 3 * math.sqrt(6 / (len(spec.groups) + n_units))
        return spec.uniform(xavier, 1, n_units), spec.uniform(1.0, 1, n_units)
    thresholds = spec.uniform(1.0, 1, n_units).detach()
    if init == "grid":  # One random threshold in each of n_units equal bins.
        thresholds = (2 * torch.arange(n_units) + 1 + thresholds) / n_units - 1
    assigned = [float(slopes[member % len(slopes)]) for member in range(spec.n_members)]
    weight = torch.tensor(assigned).view(-1, 1, 1, 1).expand_as(thresholds)
    return nn.Parameter(weight.clone()), nn.Parameter(-weight * thresholds)
