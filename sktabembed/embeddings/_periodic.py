from dataclasses import dataclass

from torch import nn

from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.periodic import PeriodicWaves
from sktabembed._parameters import check_choice, check_integer, check_number
from sktabembed.embeddings._base import LAYERS, Embedding, Plan


@dataclass(kw_only=True, eq=False, repr=False)
class PeriodicEmbedding(Embedding):
    """Embed a value through sines and cosines of learned frequencies.

    Parameters
    ----------
    d_embedding : int or "auto", default="auto"
        Outputs for each feature. ``"auto"`` is as in :class:`TanhEmbedding`.
    n_frequencies : int, default=16
        Each gives a sine and a cosine.
    sigma : float, default=1.0
        Standard deviation of the starting frequencies, in cycles per unit of the scaled value.
        This is the setting to tune: larger values resolve finer detail, and overfit sooner.
    layers : {"L0", "L", "L0R", "LR", "LRLR"}, default="LR"
        ``L`` is a linear layer, ``L0`` one without a bias, and ``R`` a ReLU.
    skip, sharing, n_groups, learning_rate_factor
        As in :class:`TanhEmbedding`, but ``skip`` is off by default.
    """

    n_frequencies: int = 16
    sigma: float = 1.0
    layers: str = "LR"

    def _check(self) -> None:
        super()._check()
        check_integer("n_frequencies", self.n_frequencies)
        check_number("sigma", self.sigma, positive=True)
        check_choice("layers", self.layers, LAYERS)

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        return PeriodicWaves(
            spec, n_frequencies=self.n_frequencies, sigma=self.sigma, layers=self.layers
        )
