"""The tabular ResNet of Gorishniy et al."""

from torch import Tensor, nn

from sktabembed._nn.backbone import Frame, PackedBackbone
from sktabembed._nn.layers import BatchNorm, Dropout


class PackedResNet(PackedBackbone):
    def __init__(
        self,
        frame: Frame,
        *,
        n_blocks: int,
        d_block: int,
        d_hidden: int,
        dropout: float,
        residual_dropout: float,
    ) -> None:
        super().__init__()
        self.first = frame.dense(frame.d_in, d_block)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                BatchNorm(frame.n_members, d_block),
                frame.dense(d_block, d_hidden),
                nn.ReLU(),
                Dropout(frame.rng, dropout),
                frame.dense(d_hidden, d_block),
                Dropout(frame.rng, residual_dropout),
            )
            for _ in range(n_blocks)
        )
        self.norm = BatchNorm(frame.n_members, d_block)
        self.head = frame.dense(d_block, frame.d_out)

    def hidden(self, x: Tensor) -> Tensor:
        x = self.first(x)
        for block in self.blocks:
            x = x + block(x)
        normalised: Tensor = self.norm(x)
        return normalised.relu()[:, :, None]
