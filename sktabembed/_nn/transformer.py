"""The FT-Transformer of Gorishniy et al."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.inputs import PositionFusion
from sktabembed._nn.layers import Dropout, LayerNorm, uniform


class Attention(nn.Module):
    def __init__(self, spec: BackboneSpec, n_heads: int, dropout: float) -> None:
        super().__init__()
        d = spec.d_token
        self.n_heads, self.dropout = n_heads, dropout
        self.draws_globally = dropout > 0  # torch's attention takes no generator.
        self.query, self.key, self.value = (spec.dense(d, d) for _ in range(3))
        self.output = spec.dense(d, d) if n_heads > 1 else None
        for layer in (self.query, self.key, self.value, self.output):
            if layer is not None:
                nn.init.zeros_(layer.bias)

    def forward(self, querying: Tensor, tokens: Tensor) -> Tensor:
        query, key, value = (
            x.flatten(0, 1).unflatten(2, (self.n_heads, -1)).transpose(1, 2)
            for x in (self.query(querying), self.key(tokens), self.value(tokens))
        )
        dropout = self.dropout if self.training else 0.0
        attended = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout)
        attended = attended.transpose(1, 2).reshape(querying.shape)
        return attended if self.output is None else self.output(attended)


class ReGLU(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        values, gates = x.chunk(2, dim=-1)
        return values * gates.relu()


class Block(nn.Module):
    def __init__(
        self,
        spec: BackboneSpec,
        attention: Attention,
        *,
        is_first: bool,
        d_ffn: int,
        ffn_dropout: float,
        residual_dropout: float,
    ) -> None:
        super().__init__()
        m, d = spec.n_members, spec.d_token
        self.norm = nn.Identity() if is_first else LayerNorm(m, d)
        self.attention = attention
        self.ffn = nn.Sequential(
            LayerNorm(m, d),
            spec.dense(d, 2 * d_ffn),
            ReGLU(),
            Dropout(spec.rng, ffn_dropout),
            spec.dense(d_ffn, d),
        )
        self.dropout = Dropout(spec.rng, residual_dropout)

    def forward(self, x: Tensor, wanted: slice) -> Tensor:
        """Update, and return, only the ``wanted`` tokens."""
        normalised = self.norm(x)
        x = x[:, :, wanted] + self.dropout(self.attention(normalised[:, :, wanted], normalised))
        return x + self.dropout(self.ffn(x))


class PackedTransformer(PackedBackbone):
    """Reads tokens. Its head sees [CLS] or, with ``spec.position``, the mean feature token."""

    def __init__(
        self,
        spec: BackboneSpec,
        *,
        n_blocks: int,
        n_heads: int,
        d_ffn: int,
        attention_dropout: float,
        ffn_dropout: float,
        residual_dropout: float,
    ) -> None:
        super().__init__()
        m, d = spec.n_members, spec.d_token
        self.cls = uniform(spec.rng, d**-0.5, m, 1, 1, d)
        self.blocks = nn.ModuleList(
            Block(
                spec,
                Attention(spec, n_heads, attention_dropout),
                is_first=index == 0,
                d_ffn=d_ffn,
                ffn_dropout=ffn_dropout,
                residual_dropout=residual_dropout,
            )
            for index in range(n_blocks)
        )
        self.position: nn.Module | None = None
        if spec.position is not None:
            fusion = PositionFusion(spec.rng, m, spec.d_in, spec.d_position, spec.position)
            self.position = nn.Sequential(spec.dense(d, spec.d_position), fusion)
            d = spec.d_position * (1 + fusion.appends)
        self.norm = LayerNorm(m, d)
        self.head = spec.dense(d, spec.d_out)

    def hidden(self, x: Tensor) -> Tensor:
        x = torch.cat([self.cls.expand(-1, x.shape[1], -1, -1), x], dim=2)
        read = slice(0, 1) if self.position is None else slice(1, None)
        for block in self.blocks:
            x = block(x, read if block is self.blocks[-1] else slice(None))
        if self.position is not None:
            x = self.position(x)
        # The ReLU comes before the mean, or a positional vector would be a mere constant.
        return self.norm(x).relu().mean(2, keepdim=True)
