from dataclasses import dataclass

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.resnet import PackedResNet
from sktabembed._parameters import MAX_BLOCKS, check_integer, check_number, check_size
from sktabembed.backbones._base import Backbone, BackboneDefaults


@dataclass(kw_only=True, eq=False, repr=False)
class ResNet(Backbone):
    """Residual blocks with batch normalisation, on the flattened embeddings.

    Parameters
    ----------
    n_blocks : int, default=2
    d_block : int, default=96
        Width between the blocks.
    hidden_factor : float, default=2.0
        Width inside a block, as a multiple of ``d_block``.
    dropout : float, default=0.25
        Dropout inside a block.
    residual_dropout : float, default=0.1
        Dropout on what a block adds.
    """

    n_blocks: int = 2
    d_block: int = 96
    hidden_factor: float = 2.0
    dropout: float = 0.25
    residual_dropout: float = 0.1

    _defaults = BackboneDefaults(
        n_members=3, learning_rate=5e-3, weight_decay=0.1, can_be_monotone=True
    )

    def _check(self) -> None:
        check_size("n_blocks", self.n_blocks, MAX_BLOCKS)
        check_integer("d_block", self.d_block)
        check_number("hidden_factor", self.hidden_factor, positive=True)
        check_number("dropout", self.dropout, below=1)
        check_number("residual_dropout", self.residual_dropout, below=1)

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        return PackedResNet(
            spec,
            n_blocks=self.n_blocks,
            d_block=self.d_block,
            d_hidden=max(1, int(self.hidden_factor * self.d_block)),
            dropout=self.dropout,
            residual_dropout=self.residual_dropout,
        )
