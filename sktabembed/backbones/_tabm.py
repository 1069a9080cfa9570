from dataclasses import dataclass

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.tabm import PackedTabM
from sktabembed._parameters import MAX_BLOCKS, check_flag, check_integer, check_number, check_size
from sktabembed.backbones._base import Backbone, BackboneDefaults


@dataclass(kw_only=True, eq=False, repr=False)
class TabM(Backbone):
    """``k`` MLPs that share their weight matrices, trained on the mean of their losses.

    Its gradient's norm is clipped at 1, as in its paper.

    Parameters
    ----------
    k : int, default=8
        Number of MLPs. A step costs about ``k`` times that of one.
    n_blocks : int, default=3
    d_block : int, default=128
    dropout : float, default=0.1
    mini : bool, default=False
        TabM-mini: the MLPs differ only in a scaling of the input and in their heads.
    """

    k: int = 8
    n_blocks: int = 3
    d_block: int = 128
    dropout: float = 0.1
    mini: bool = False

    _defaults = BackboneDefaults(
        n_members=1,
        learning_rate=5e-3,
        weight_decay=0.1,
        max_gradient_norm=1.0,
        can_be_monotone=True,
    )

    def _check(self) -> None:
        for name in ("k", "n_blocks", "d_block"):
            check_integer(name, getattr(self, name))
        check_size("n_blocks", self.n_blocks, MAX_BLOCKS)
        check_number("dropout", self.dropout, below=1)
        check_flag("mini", self.mini)

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        return PackedTabM(
            spec,
            k=self.k,
            n_blocks=self.n_blocks,
            d_block=self.d_block,
            dropout=self.dropout,
            mini=self.mini,
        )
