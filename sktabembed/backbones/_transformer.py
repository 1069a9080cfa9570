from dataclasses import dataclass

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.transformer import PackedTransformer
from sktabembed._parameters import MAX_BLOCKS, check_integer, check_number, check_size
from sktabembed.backbones._base import Backbone, BackboneDefaults


@dataclass(kw_only=True, eq=False, repr=False)
class FTTransformer(Backbone):
    """A Transformer with one token for each feature. Its width is the embedding's.

    Parameters
    ----------
    n_blocks : int, default=2
    n_heads : int, default=4
        The width of the tokens must be a multiple of it.
    ffn_factor : float, default=4/3
        Width of the feed-forward part, as a multiple of the tokens'.
    attention_dropout : float, default=0.0
    ffn_dropout : float, default=0.1
    residual_dropout : float, default=0.1
    """

    n_blocks: int = 2
    n_heads: int = 4
    ffn_factor: float = 4 / 3
    attention_dropout: float = 0.0
    ffn_dropout: float = 0.1
    residual_dropout: float = 0.1

    _defaults = BackboneDefaults(
        n_members=1, learning_rate=2e-3, weight_decay=0.1, d_token=64, can_be_monotone=True
    )

    def _check(self) -> None:
        check_size("n_blocks", self.n_blocks, MAX_BLOCKS)
        check_integer("n_heads", self.n_heads)
        check_number("ffn_factor", self.ffn_factor, positive=True)
        for name in ("attention_dropout", "ffn_dropout", "residual_dropout"):
            check_number(name, getattr(self, name), below=1)

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        if spec.d_token % self.n_heads:
            raise ValueError(
                f"The FT-Transformer splits each token among n_heads={self.n_heads}, but the "
                f"tokens are {spec.d_token} wide. Make d_embedding, and any d_pos that is "
                "appended to it, a multiple of n_heads."
            )
        return PackedTransformer(
            spec,
            n_blocks=self.n_blocks,
            n_heads=self.n_heads,
            d_ffn=max(1, int(self.ffn_factor * spec.d_token)),
            attention_dropout=self.attention_dropout,
            ffn_dropout=self.ffn_dropout,
            residual_dropout=self.residual_dropout,
        )
