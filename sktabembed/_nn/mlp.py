from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import torch
from torch import Tensor, nn

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.layers import ACTIVATIONS, Dense, Dropout

# In a sparse first layer, the least connected neurons read this many features on average.
FEWEST_FEATURES = 1.5


class PackedMLP(PackedBackbone):
    """``Dropout(activation(Linear(x)))`` for each width, then a linear head."""

    def __init__(
        self,
        spec: BackboneSpec,
        *,
        widths: Sequence[int],
        activation: str,
        dropout: float | list[float],
        input_scale: bool,
        sparse: bool,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.input_scale = (
            nn.Parameter(torch.ones(spec.n_members, spec.d_in, 1)) if input_scale else None
        )
        self.layers = nn.ModuleList(spec.dense(a, b) for a, b in pairwise([spec.d_in, *widths]))
        self.dropout = Dropout(spec.rng, dropout)
        self.head = spec.dense(widths[-1], spec.d_out)
        self.sparse = sparse and spec.n_embedded > 0
        self._links: Tensor | None = None
        if self.sparse:
            _thin_out(self._first_weight.data, spec)
        self.scaled_weight: Tensor | None
        self.register_buffer("scaled_weight", None, persistent=False)

    @property
    def _first_weight(self) -> Tensor:
        return self.get_parameter("layers.0.weight")

    def hidden(self, x: Tensor) -> Tensor:
        return self.after_first(self.keys(x)).unsqueeze(2)

    def after_first(self, x: Tensor) -> Tensor:
        """Return the last hidden layer ``(m, n, width)``, from the first before its activation."""
        _, *layers = self.layers
        activation = ACTIVATIONS[self.activation]
        for layer in layers:
            x = layer(self.dropout(activation(x)))
        return self.dropout(activation(x))

    def freeze(self) -> None:
        """Precompute what depends only on the parameters, once they are final."""
        for layer in [*self.layers[1:], self.head]:
            cast(Dense, layer).freeze()
        if self.input_scale is not None:
            self.scaled_weight = (self._first_weight * self.input_scale).detach()

    def input_weight(self) -> Tensor:
        """Return the first layer's weight, with the input scale applied."""
        scaled: Tensor | None = getattr(self, "scaled_weight", None)  # Old pickles lack it.
        if scaled is not None and not self.training:
            return scaled
        gain: Tensor | None = self.input_scale
        if self.sparse and self.training:
            # A removed connection is a zero weight with no gradient, so no mask is stored.
            if self._links is None:
                self._links = (self._first_weight != 0).to(self._first_weight.dtype)
            gain = self._links if gain is None else gain * self._links
        return self._first_weight if gain is None else self._first_weight * gain

    def keys(self, x: Tensor) -> Tensor:
        # Use the first layer: neighbours in deeper layers would only repeat the prediction.
        return self.layers[0](x, self.input_weight())


def _thin_out(weight: Tensor, spec: BackboneSpec) -> None:
    """Disconnect each neuron from random features. Some neurons lose few, and some nearly all."""
    owners = spec.input_features[: spec.n_embedded]
    n_members, n_features, n_units = spec.n_members, max(owners) + 1, weight.shape[2]
    rates = (FEWEST_FEATURES / n_features) ** torch.rand(n_members, 1, n_units, generator=spec.rng)
    linked = torch.rand(n_members, n_features, n_units, generator=spec.rng) < rates
    weight[:, : len(owners)] *= linked[:, owners]
