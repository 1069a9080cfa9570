"""The dense controls of the tanh paper."""

from dataclasses import dataclass

import torch
from sklearn.base import BaseEstimator
from torch import nn

from sktabembed._nn.inputs import Mixer
from sktabembed._nn.layers import Dense, draw_seed
from sktabembed._nn.rebuilt import Rebuilt
from sktabembed._parameters import MAX_WIDTH, check_choice, check_size
from sktabembed.embeddings._base import EmbeddingInfo, choose_width


@dataclass(kw_only=True, eq=False, repr=False)
class DenseEmbedding(BaseEstimator):
    """One dense layer over all the columns, as wide as a per-feature embedding would be.

    It is a control: it separates the gain of embedding each feature from that of a wider input.
    It makes no tokens, so the FT-Transformer and the meta-feature embeddings cannot follow it.

    Parameters
    ----------
    d_embedding : int or "auto", default="auto"
        Outputs for each numerical feature; every other input adds one. ``"auto"`` is as in
        :class:`TanhEmbedding`.
    activation : {"relu", "tanh"}, default="relu"
        The tanh paper's FR, or its FT.
    """

    d_embedding: int | str = "auto"
    activation: str = "relu"

    def build(self, info: EmbeddingInfo) -> nn.Module:
        """Return a module from ``(n, k)`` to ``(n, k, d)``, drawn from torch's global seed."""
        self._check()
        k, d = info.n_features, choose_width(self.d_embedding, info.n_features)
        module = self._rebuild(k, d, draw_seed(torch.default_generator))
        return nn.Sequential(module, nn.Unflatten(1, (k, d)))

    def _rebuild(self, k: int, d: int, seed: int) -> nn.Module:
        mixer = Mixer(Dense(torch.Generator().manual_seed(seed), 1, k, k * d), self.activation)
        return Rebuilt(mixer, self, k, d, seed)

    def _check(self) -> None:
        check_size("d_embedding", self.d_embedding, MAX_WIDTH, also=["auto"])
        check_choice("activation", self.activation, ("relu", "tanh"))
