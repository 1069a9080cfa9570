"""TabM and TabM-mini, of Gorishniy, Kotelnikov and Babenko: ``k`` MLPs that share their weights."""

import torch
from torch import Tensor, nn

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.layers import Dropout, uniform


class EnsembleDense(nn.Module):
    """``((x * before) @ weight) * after + bias``, where only ``weight`` is common to the heads."""

    decayed = ("weight",)

    def __init__(self, spec: BackboneSpec, k: int, d_in: int, d_out: int, *, scaled: bool) -> None:
        super().__init__()
        m = spec.n_members
        self.weight = uniform(spec.rng, d_in**-0.5, m, d_in, d_out)
        bias = uniform(spec.rng, d_in**-0.5, m, 1, 1, d_out)
        self.bias = nn.Parameter(bias.detach().repeat(1, 1, k, 1))
        self.before = nn.Parameter(torch.ones(m, 1, k, d_in)) if scaled else None
        self.after = nn.Parameter(torch.ones(m, 1, k, d_out))

    def forward(self, x: Tensor) -> Tensor:
        if self.before is not None:
            x = x * self.before
        mixed = (x.flatten(1, 2) @ self.weight).unflatten(1, x.shape[1:3])
        return torch.addcmul(self.bias, mixed, self.after)


class Heads(nn.Module):
    """An independent linear layer for each of the ``k`` heads."""

    decayed = ("weight",)

    def __init__(self, spec: BackboneSpec, k: int, d_in: int) -> None:
        super().__init__()
        self.weight = uniform(spec.rng, d_in**-0.5, spec.n_members, k, d_in, spec.d_out)
        self.bias = uniform(spec.rng, d_in**-0.5, spec.n_members, 1, k, spec.d_out)

    def forward(self, x: Tensor) -> Tensor:
        return (x.transpose(1, 2) @ self.weight).transpose(1, 2) + self.bias


class PackedTabM(PackedBackbone):
    def __init__(
        self, spec: BackboneSpec, *, k: int, n_blocks: int, d_block: int, dropout: float, mini: bool
    ) -> None:
        super().__init__()
        # One draw for each head and feature, repeated over that feature's inputs.
        draws = torch.randn(spec.n_members, 1, k, max(spec.input_features) + 1, generator=spec.rng)
        self.adapter = nn.Parameter(
            (draws if spec.n_embedded else draws.sign())[..., spec.input_features]
        )
        self.layers = nn.ModuleList(
            spec.dense(d_in, d_block)
            if mini
            else EnsembleDense(spec, k, d_in, d_block, scaled=index > 0)
            for index, d_in in enumerate([spec.d_in] + [d_block] * (n_blocks - 1))
        )
        self.dropout = Dropout(spec.rng, dropout)
        self.head = Heads(spec, k, d_block)

    def hidden(self, x: Tensor) -> Tensor:
        x = x[:, :, None] * self.adapter
        for layer in self.layers:
            x = self.dropout(layer(x).relu())
        return x
