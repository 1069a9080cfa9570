"""The tanh embedding of Liu, Elkan and Hirani."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from sktabembed._nn.featurewise import Featurewise, Layout
from sktabembed._nn.lookup import interpolate

# Below this a sigmoid would be a denormal number, on which many processors crawl.
MIN_LOGIT = -30.0


class TanhSteps(Featurewise):
    """``tanh(weight * x + bias)``, and with ``mixed`` then ``relu(steps @ mix + mix_bias)``.

    Parameters
    ----------
    layout : Layout
    n_steps : int
        Thresholds a feature; it must equal ``layout.d`` unless ``mixed``.
    mixed : bool
        Whether there is a second layer.
    init : {"grid", "principled", "standard", "uniform"}
    slopes : sequence of float
        Starting slopes of ``"grid"`` and ``"principled"``, dealt to the members in turn.
    n_knots : int or None
        If given, the formula is evaluated at this many points of [-1, 1] and interpolated.
        Its cost then does not grow with the batch.
    """

    def __init__(
        self,
        layout: Layout,
        *,
        n_steps: int,
        mixed: bool,
        init: str,
        slopes: Sequence[float],
        n_knots: int | None,
    ) -> None:
        super().__init__(layout)
        self.mixed, self.n_knots = mixed, n_knots
        self.weight, self.bias = _first_layer(layout, n_steps, init, slopes)
        if mixed:
            papers = init in ("principled", "standard")
            bound = math.sqrt(6 / (n_steps * layout.d)) if papers else n_steps**-0.5
            self.mix = layout.uniform(bound, n_steps, layout.d)
            self.mix_bias = layout.uniform(1.0 if papers else bound, 1, layout.d)
        self.table: Tensor | None
        self.register_buffer("table", None, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        if self.n_knots is None:
            parameters = map(self.by_feature, self._tensors())
            return _formula(x.mT[..., None], *parameters).transpose(1, 2)
        table = self._tabulate(self.n_knots) if self.table is None else self.table
        position = (x.clamp(-1, 1) + 1) * ((self.n_knots - 1) / 2)
        cell = position.floor().clamp(max=self.n_knots - 2)
        rows = cell.long() + self.first_rows(table)
        return interpolate(table.flatten(0, 2), rows, position - cell)

    def freeze(self) -> None:
        """Tabulate once, now that the parameters will not change again."""
        if self.n_knots is not None:
            self.table = self._tabulate(self.n_knots).detach()

    def _tensors(self) -> list[Tensor]:
        return [self.weight, self.bias, *([self.mix, self.mix_bias] if self.mixed else [])]

    def _tabulate(self, n_knots: int) -> Tensor:
        knots = torch.linspace(-1, 1, n_knots, device=self.bias.device, dtype=self.bias.dtype)
        return _formula(knots[:, None], *self._tensors())


def _formula(x: Tensor, weight: Tensor, bias: Tensor, *second: Tensor) -> Tensor:
    # tanh(z) = 2 * sigmoid(2 * z) - 1, and torch's sigmoid is several times quicker than its tanh.
    logits = torch.addcmul(2 * bias, 2 * weight, x)
    if not torch.compiler.is_compiling():
        logits.detach().clamp_(min=MIN_LOGIT)
    steps = logits.sigmoid()
    if not second:
        return 2 * steps - 1
    mix, mix_bias = second
    return (steps @ (2 * mix) + (mix_bias - mix.sum(2, keepdim=True))).relu()


def _first_layer(
    layout: Layout, n_steps: int, init: str, slopes: Sequence[float]
) -> tuple[nn.Parameter, nn.Parameter]:
    if init == "uniform":
        return layout.uniform(n_steps**-0.5, 1, n_steps), layout.uniform(n_steps**-0.5, 1, n_steps)
    if init == "standard":
        xavier = 5 / 3 * math.sqrt(6 / (len(layout.groups) + n_steps))
        return layout.uniform(xavier, 1, n_steps), layout.uniform(1.0, 1, n_steps)
    thresholds = layout.uniform(1.0, 1, n_steps).detach()
    if init == "grid":  # One threshold somewhere in each of n_steps equal cells, so no holes.
        thresholds = (2 * torch.arange(n_steps) + 1 + thresholds) / n_steps - 1
    dealt = [float(slopes[member % len(slopes)]) for member in range(layout.n_members)]
    weight = torch.tensor(dealt).view(-1, 1, 1, 1).expand_as(thresholds)
    return nn.Parameter(weight.clone()), nn.Parameter(-weight * thresholds)
