"""The multilayer perceptron."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from sktabembed._nn.backbone import Frame, PackedBackbone
from sktabembed._nn.layers import ACTIVATIONS, Dropout


class PackedMLP(PackedBackbone):
    """``Dropout(activation(Linear(x)))`` for each width, then a linear head."""

    def __init__(
        self,
        frame: Frame,
        *,
        widths: Sequence[int],
        activation: str,
        dropout: float,
        input_scale: bool,
    ) -> None:
        super().__init__()
        self.activation = activation
        self.input_scale = (
            nn.Parameter(torch.ones(frame.n_members, frame.d_in, 1)) if input_scale else None
        )
        self.layers = nn.ModuleList(frame.dense(a, b) for a, b in pairwise([frame.d_in, *widths]))
        self.dropout = Dropout(frame.rng, dropout)
        self.head = frame.dense(widths[-1], frame.d_out)

    def hidden(self, x: Tensor) -> Tensor:
        gain: Tensor | None = self.input_scale
        for layer in self.layers:
            x = self.dropout(ACTIVATIONS[self.activation](layer(x, gain)))
            gain = None
        return x[:, :, None]

    def keys(self, x: Tensor) -> Tensor:
        # Deeper layers keep little but the prediction, so their neighbours would only repeat it.
        keys: Tensor = self.layers[0](x, self.input_scale)
        return keys
