"""The networks that read the embeddings, to pass as an estimator's ``backbone``.

They are descriptions: they hold parameters only, and ``build`` returns the torch module. Any object
whose ``build(info)`` returns a module from ``(n, d_in)`` to ``(n, d_out)`` serves as well.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from torch import nn

from sktabembed._compat import BaseEstimator
from sktabembed._docstrings import complete_docstrings
from sktabembed._members import MEMBERS
from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.layers import draw_seed
from sktabembed._nn.mlp import PackedMLP
from sktabembed._nn.realmlp import PackedRealMLP
from sktabembed._nn.rebuilt import Rebuilt
from sktabembed._nn.resnet import PackedResNet
from sktabembed._nn.tabm import PackedTabM
from sktabembed._nn.tabr import PackedTabR
from sktabembed._nn.transformer import PackedTransformer
from sktabembed._parameters import (
    MAX_BLOCKS,
    Auto,
    BlockCount,
    Count,
    DropoutRate,
    Positive,
    as_list,
    built_in_fields,
    check_fields,
    check_integer,
)

__all__ = ["MLP", "BackboneInfo", "FTTransformer", "RealMLP", "ResNet", "TabM", "TabR"]


@dataclass(frozen=True, kw_only=True)
class BackboneInfo:
    """The information passed to a backbone's ``build``."""

    d_in: int
    """Width of the flattened input, or of one token for a backbone that reads tokens."""
    d_out: int
    """Number of outputs: one for each target, quantile or class, but one for two classes."""


@dataclass(frozen=True)
class BackboneDefaults:
    """The values of the estimator's ``"auto"`` training parameters for this backbone."""

    n_members: int = 5
    learning_rate: float = 3e-3
    log_learning_rate: float | None = None
    """The learning rate for classification and log links, if it differs."""
    input_rate: float = 1.0
    """A factor on the learning rates of the layers before the backbone."""
    weight_decay: float = 0.01
    max_epochs: int = 40
    detail_factor: float = 1.0
    """A factor on the epochs for a regression on a medium table, where fine detail pays off."""
    min_batch_size: int = 1
    warm_up_steps: int = 0
    """Warm-up steps, if the backbone needs more than the schedule gives."""
    max_gradient_norm: float | None = None
    d_token: int | None = None
    """The default width of its tokens; ``None`` if it reads a flat input."""
    can_be_monotone: bool = False
    """Whether the backbone supports ``monotonic_cst``."""


class Backbone(BaseEstimator):
    _defaults: ClassVar[BackboneDefaults] = BackboneDefaults()

    def build(self, info: BackboneInfo) -> nn.Module:
        """Return a module from the inputs to ``(n, d_out)``, drawn from torch's global seed."""
        self._check()
        return self._rebuild(info.d_in, info.d_out, draw_seed(torch.default_generator))

    def _rebuild(self, d_in: int, d_out: int, seed: int) -> nn.Module:
        rng, dropouts = torch.Generator().manual_seed(seed), [MEMBERS[0].dropout]
        spec = BackboneSpec(rng, 1, list(range(d_in)), d_out, d_in, dropouts=dropouts)
        return Rebuilt(self._pack(spec), self, d_in, d_out, seed)

    def _check(self) -> None:
        check_fields(self)

    def _arguments(self, without: str = "") -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in built_in_fields(self) if f.name != without}

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        """Return one module that holds this backbone for each of ``spec``'s members."""
        raise NotImplementedError


def _check_widths(name: str, value: Any, also: Any) -> None:
    widths = as_list(value)
    check_integer(f"The length of {name}", len(widths), 0, limit=MAX_BLOCKS)
    for width in widths or [value]:
        check_integer(f"Each of {name}", width)


@dataclass(kw_only=True, eq=False, repr=False)
class MLP(Backbone):
    """A multilayer perceptron on the flattened embeddings."""

    hidden_layer_sizes: Annotated[Sequence[int], _check_widths] = (128, 128, 64)
    activation: Literal["relu", "silu", "tanh"] = "silu"
    dropout: DropoutRate | Auto = "auto"
    """``"auto"`` gives the members different rates, from 0.02 to 0.25; the first has 0.1."""
    input_scale: bool = True
    """Learn a factor for each input, which lets the network mute a feature quickly. In ``fit``, the
    factors start higher for the features that a few trees find useful."""
    sparse_first_layer: bool = True
    """Let each neuron of the first layer see a random subset of the numbers' embeddings, from one
    or two to all. The skip and the categories reach every neuron."""

    _defaults = BackboneDefaults(
        learning_rate=1e-2,
        weight_decay=0.2,
        max_epochs=50,
        detail_factor=1.5,
        can_be_monotone=True,
    )

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        return PackedMLP(
            spec,
            widths=as_list(self.hidden_layer_sizes),
            activation=self.activation,
            dropout=list(spec.dropouts) if isinstance(self.dropout, str) else self.dropout,
            input_scale=self.input_scale,
            sparse=self.sparse_first_layer,
        )


@dataclass(kw_only=True, eq=False, repr=False)
class ResNet(Backbone):
    """Residual blocks with batch normalisation, on the flattened embeddings."""

    n_blocks: BlockCount = 2
    d_block: Count = 96
    """Width between the blocks."""
    hidden_factor: Positive = 2.0
    """Width inside a block, as a multiple of ``d_block``."""
    dropout: DropoutRate = 0.25
    """Dropout inside a block."""
    residual_dropout: DropoutRate = 0.1
    """Dropout on what a block adds."""

    _defaults = BackboneDefaults(
        n_members=3, learning_rate=5e-3, weight_decay=0.1, can_be_monotone=True
    )

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        d_hidden = max(1, int(self.hidden_factor * self.d_block))
        return PackedResNet(spec, d_hidden=d_hidden, **self._arguments(without="hidden_factor"))


@dataclass(kw_only=True, eq=False, repr=False)
class FTTransformer(Backbone):
    """A Transformer with one token for each feature. Its width is the embedding's."""

    n_blocks: BlockCount = 2
    n_heads: Count = 4
    """The width of the tokens must be a multiple of it."""
    ffn_factor: Positive = 4 / 3
    """Width of the feed-forward part, as a multiple of the tokens'."""
    attention_dropout: DropoutRate = 0.0
    ffn_dropout: DropoutRate = 0.1
    residual_dropout: DropoutRate = 0.1

    _defaults = BackboneDefaults(
        n_members=1, learning_rate=2e-3, weight_decay=0.1, d_token=64, can_be_monotone=True
    )

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        if spec.d_token % self.n_heads:
            raise ValueError(
                f"The FT-Transformer splits each token among n_heads={self.n_heads}, but the "
                f"tokens are {spec.d_token} wide. Make d_embedding, and any d_pos that is "
                "appended to it, a multiple of n_heads."
            )
        d_ffn = max(1, int(self.ffn_factor * spec.d_token))
        return PackedTransformer(spec, d_ffn=d_ffn, **self._arguments(without="ffn_factor"))


@dataclass(kw_only=True, eq=False, repr=False)
class TabM(Backbone):
    """``k`` MLPs that share their weight matrices, trained on the mean of their losses.

    Its gradient's norm is clipped at 1, as in its paper.
    """

    k: Count = 8
    """Number of MLPs. A step costs about ``k`` times that of one."""
    n_blocks: BlockCount = 3
    d_block: Count = 128
    dropout: DropoutRate = 0.1
    mini: bool = False
    """TabM-mini: the MLPs differ only in a scaling of the input and in their heads."""

    _defaults = BackboneDefaults(
        n_members=1,
        learning_rate=5e-3,
        weight_decay=0.1,
        max_gradient_norm=1.0,
        can_be_monotone=True,
    )

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        return PackedTabM(spec, **self._arguments())


@dataclass(kw_only=True, eq=False, repr=False)
class RealMLP(Backbone):
    """The network of RealMLP-TD, on the flattened embeddings.

    It has a trained factor on each input, dense layers that divide by the root of their width and
    start from the training rows, and activations that each neuron can fade to a straight line. Its
    learning rates are therefore far higher than those of other backbones, and the embedding's is
    divided by 30. The scaling of the columns, the embedding and the schedule are the estimator's,
    not RealMLP-TD's.
    """

    hidden_layer_sizes: Annotated[Sequence[int], _check_widths] = (256, 256, 256)
    activation: Literal["auto", "selu", "mish"] = "auto"
    """``"auto"`` is SELU in a classifier, and otherwise Mish."""
    dropout: DropoutRate = 0.15

    _defaults = BackboneDefaults(
        n_members=1,
        learning_rate=0.2,
        log_learning_rate=0.04,
        input_rate=1 / 30,
        weight_decay=0.02,
        max_epochs=64,
        min_batch_size=256,
        warm_up_steps=100,
    )

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        automatic = "selu" if spec.is_classification else "mish"
        return PackedRealMLP(
            spec,
            widths=as_list(self.hidden_layer_sizes),
            activation=automatic if self.activation == "auto" else self.activation,
            dropout=self.dropout,
        )


# max_stored_rows="auto" stores STORED_VALUES values, within these bounds on the number of rows.
STORED_VALUES, MIN_STORED_ROWS, MAX_STORED_ROWS = 1_000_000, 500, 10_000


@dataclass(kw_only=True, eq=False, repr=False)
class TabR(Backbone):
    """A network that looks up the most similar training rows, and reads their targets.

    **The model, its pickle, its saved file and its ONNX graph hold training rows and their
    targets.** Each member consults only the rows that it trains on. In training a row retrieves
    neither itself nor, if ``fit`` has ``groups``, its group. ``partial_fit`` is refused.
    """

    d_block: Count = 64
    """Width of the keys, and between the blocks."""
    n_encoder_blocks: Annotated[int, partial(check_integer, limit=MAX_BLOCKS, minimum=0)] = 0
    """Residual blocks before the lookup. Every stored row goes through them at every step."""
    n_blocks: BlockCount = 1
    """Residual blocks after the lookup."""
    context_size: Count = 32
    """Rows that one row retrieves."""
    dropout: DropoutRate = 0.4
    context_dropout: DropoutRate = 0.4
    """The share of the retrieved rows that a training step ignores."""
    max_stored_rows: Count | Auto = "auto"
    """With more training rows than this, a random sample is stored, but all are trained on. A
    step's time and memory grow with it. ``"auto"`` is 10,000, and beyond 100 features a million
    values, but at least 500 rows."""

    _defaults = BackboneDefaults(
        n_members=1, learning_rate=5e-3, weight_decay=0.01, min_batch_size=256
    )

    def build(self, info: BackboneInfo) -> nn.Module:
        """Raise a TypeError: without the training rows, TabR cannot be a standalone module."""
        raise TypeError(
            "TabR reads the training rows, so it cannot be built as a plain module. Pass it as an "
            "estimator's backbone, and leave its build method as it is."
        )

    def _row_limit(self, n_features: int) -> int:
        if not isinstance(self.max_stored_rows, str):
            return self.max_stored_rows
        return min(max(STORED_VALUES // n_features, MIN_STORED_ROWS), MAX_STORED_ROWS)

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        return PackedTabR(spec, **self._arguments(without="max_stored_rows"))


_BY_NAME: dict[str, type] = {
    "mlp": MLP,
    "resnet": ResNet,
    "ft_transformer": FTTransformer,
    "tabm": TabM,
    "realmlp": RealMLP,
    "tabr": TabR,
}
complete_docstrings([BackboneInfo, *_BY_NAME.values()])
