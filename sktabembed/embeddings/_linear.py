from dataclasses import dataclass

from torch import nn

from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.linear import LinearLines
from sktabembed._parameters import check_choice, check_number
from sktabembed.embeddings._base import LAYERS, Embedding, Plan


@dataclass(kw_only=True, eq=False, repr=False)
class LinearEmbedding(Embedding):
    """Embed a value as ``w * x + b``, followed by the trailing layers.

    Parameters
    ----------
    d_embedding : int or "auto", default="auto"
        Outputs for each feature. ``"auto"`` is as in :class:`TanhEmbedding`.
    layers : {"L0", "L", "L0R", "LR", "LRLR"}, default="LR"
        ``L`` is a linear layer, ``L0`` one without a bias, and ``R`` a ReLU.
    init : {"uniform", "standard", "principled"}, default="uniform"
        ``U(±1/sqrt(d))`` (the tanh paper's ``-r``), Kaiming's rule (``-s``), or a constant
        ``slope`` with the bends spread over the range (``-a``).
    slope : float or "auto", default="auto"
        Starting ``w`` for ``"principled"``. ``"auto"`` is ``d_embedding``.
    skip, sharing, n_groups, learning_rate_factor
        As in :class:`TanhEmbedding`, but ``skip`` is off by default.
    """

    layers: str = "LR"
    init: str = "uniform"
    slope: float | str = "auto"

    def _check(self) -> None:
        super()._check()
        check_choice("layers", self.layers, LAYERS)
        check_choice("init", self.init, ("uniform", "standard", "principled"))
        check_number("slope", self.slope, positive=True, also=["auto"])

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        slope = spec.d if isinstance(self.slope, str) else self.slope
        return LinearLines(spec, layers=self.layers, init=self.init, slope=slope)
