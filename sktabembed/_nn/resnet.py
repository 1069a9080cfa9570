"""The tabular ResNet of Gorishniy et al."""

from torch import Tensor, nn

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.layers import BatchNorm, Dropout


class PackedResNet(PackedBackbone):
    def __init__(
        self,
        spec: BackboneSpec,
        *,
        n_blocks: int,
        d_block: int,
        d_hidden: int,
        dropout: float,
        residual_dropout: float,
    ) -> None:
        super().__init__()
        self.first = spec.dense(spec.d_in, d_block)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                BatchNorm(spec.n_members, d_block),
                spec.dense(d_block, d_hidden),
                nn.ReLU(),
                Dropout(spec.rng, dropout),
                spec.dense(d_hidden, d_block),
                Dropout(spec.rng, residual_dropout),
            )
            for _ in range(n_blocks)
        )
        self.norm = BatchNorm(spec.n_members, d_block)
        self.head = spec.dense(d_block, spec.d_out)

    def hidden(self, x: Tensor) -> Tensor:
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        return self.norm(x).relu()[:, :, None]
