from dataclasses import dataclass

from torch import nn

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.tabr import PackedTabR
from sktabembed._parameters import MAX_BLOCKS, check_integer, check_number, check_size
from sktabembed.backbones._base import Backbone, BackboneDefaults, BackboneInfo

# max_stored_rows="auto" stores STORED_CELLS cells, within these bounds on the number of rows.
STORED_CELLS, MIN_STORED_ROWS, MAX_STORED_ROWS = 1_000_000, 500, 10_000


@dataclass(kw_only=True, eq=False, repr=False)
class TabR(Backbone):
    """A network that looks up the most similar training rows, and reads their targets.

    **The model, its pickle, its saved file and its ONNX graph hold training rows and their
    targets.** Each member consults only the rows that it trains on. In training a row retrieves
    neither itself nor, if ``fit`` has ``groups``, its group. ``partial_fit`` is refused.

    Parameters
    ----------
    d_block : int, default=64
        Width of the keys, and between the blocks.
    n_encoder_blocks : int, default=0
        Residual blocks before the lookup. Every stored row goes through them at every step.
    n_blocks : int, default=1
        Residual blocks after the lookup.
    context_size : int, default=32
        Rows that one row retrieves.
    dropout : float, default=0.4
    context_dropout : float, default=0.4
        The share of the retrieved rows that a training step ignores.
    max_stored_rows : int or "auto", default="auto"
        With more training rows than this, a random sample is stored, but all are trained on. A
        step's time and memory grow with it. ``"auto"`` is 10,000, and beyond 100 features a million
        cells, but at least 500 rows.
    """

    d_block: int = 64
    n_encoder_blocks: int = 0
    n_blocks: int = 1
    context_size: int = 32
    dropout: float = 0.4
    context_dropout: float = 0.4
    max_stored_rows: int | str = "auto"

    _defaults = BackboneDefaults(
        n_members=1, learning_rate=5e-3, weight_decay=0.01, min_batch_size=256
    )

    def build(self, info: BackboneInfo) -> nn.Module:
        """Raise a TypeError: without the training rows, TabR cannot be a module of its own."""
        raise TypeError(
            "TabR reads the training rows, so it cannot be built as a plain module. Pass it as an "
            "estimator's backbone, and leave its build method as it is."
        )

    def _check(self) -> None:
        for name in ("d_block", "context_size"):
            check_integer(name, getattr(self, name))
        check_integer("n_encoder_blocks", self.n_encoder_blocks, 0)
        check_size("n_encoder_blocks", self.n_encoder_blocks or 1, MAX_BLOCKS)
        check_size("n_blocks", self.n_blocks, MAX_BLOCKS)
        for name in ("dropout", "context_dropout"):
            check_number(name, getattr(self, name), below=1)
        check_integer("max_stored_rows", self.max_stored_rows, also=["auto"])

    def _row_limit(self, n_features: int) -> int:
        if not isinstance(self.max_stored_rows, str):
            return self.max_stored_rows
        return min(max(STORED_CELLS // n_features, MIN_STORED_ROWS), MAX_STORED_ROWS)

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        return PackedTabR(
            spec,
            d_block=self.d_block,
            n_encoder_blocks=self.n_encoder_blocks,
            n_blocks=self.n_blocks,
            context_size=self.context_size,
            dropout=self.dropout,
            context_dropout=self.context_dropout,
        )
