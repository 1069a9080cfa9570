"""The parameters that describe the network: flat in a preset, or as two objects."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Annotated, Any, ClassVar, Literal

import numpy as np

from sktabembed._estimators.base import EmbeddingEstimator, Self
from sktabembed._model.architecture import TABLES, Architecture, describe
from sktabembed._parameters import Auto
from sktabembed.backbones import MLP, FTTransformer, ResNet, TabM
from sktabembed.embeddings import TanhEmbedding


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


@dataclass(kw_only=True, eq=False, repr=False)
class Preset(EmbeddingEstimator):
    """A tanh embedding before a fixed backbone. Those two classes document most of the fields."""

    derived_features: Sequence[str] | Auto | None = "auto"
    """The kinds of feature to try, from ``"ratios"``, ``"differences"``, ``"products"``,
    ``"deviations"`` (a number against its level's mean), ``"counts"``, ``"crosses"`` and
    ``"codes"`` (whole numbers as levels). One is kept only if it helps on rows that did not
    choose it. ``"auto"`` tries all."""
    d_embedding: int | Auto = TanhEmbedding.d_embedding
    layers: Literal["LTLR", "LT"] = TanhEmbedding.layers
    outer_activation: Literal["relu", "silu", "tanh", "identity"] = TanhEmbedding.outer_activation
    n_thresholds: int | Auto = TanhEmbedding.n_thresholds
    n_periodic: int | Auto = TanhEmbedding.n_periodic
    init: Literal["grid", "principled", "standard", "uniform"] = TanhEmbedding.init
    slope: float | Sequence[float] | Auto = TanhEmbedding.slope
    n_knots: int | Auto | None = TanhEmbedding.n_knots
    skip: bool = TanhEmbedding.skip
    sharing: Annotated[Any, "str, sequence or grouper"] = TanhEmbedding.sharing
    n_groups: int | float = TanhEmbedding.n_groups
    learning_rate_factor: float = TanhEmbedding.learning_rate_factor

    _descriptions: ClassVar[tuple[type, type]]
    # The parameters that may be "auto" here, though not in the embedding or the backbone.
    _mixed: ClassVar[tuple[str, ...]] = ()

    def _architecture(self) -> Architecture:
        skipped = {name for name in self._mixed if _is_auto(getattr(self, name))}
        embedding, backbone = (
            kind(**{f.name: getattr(self, f.name) for f in fields(kind) if f.name not in skipped})
            for kind in self._descriptions
        )
        return Architecture(embedding, backbone, self.category_encoding)


@dataclass(kw_only=True, eq=False, repr=False)
class MLPPreset(Preset):
    hidden_layer_sizes: Sequence[int] | Auto = "auto"
    """The layers' widths. ``"auto"`` gives the members different ones, or else ``MLP``'s."""
    activation: Literal["auto", "silu", "relu", "tanh"] = "auto"
    """``"auto"`` may differ between the members, and is otherwise SiLU."""
    dropout: float | Auto = MLP.dropout
    input_scale: bool = MLP.input_scale
    sparse_first_layer: bool | Auto = "auto"

    _descriptions = (TanhEmbedding, MLP)
    _mixed = ("hidden_layer_sizes", "activation", "sparse_first_layer")

    def _automatic(self) -> frozenset[str]:
        return frozenset(name for name, v in self.get_params(deep=False).items() if _is_auto(v))


@dataclass(kw_only=True, eq=False, repr=False)
class ResNetPreset(Preset):
    n_blocks: int = ResNet.n_blocks
    d_block: int = ResNet.d_block
    hidden_factor: float = ResNet.hidden_factor
    dropout: float = ResNet.dropout
    residual_dropout: float = ResNet.residual_dropout

    _descriptions = (TanhEmbedding, ResNet)


@dataclass(kw_only=True, eq=False, repr=False)
class FTTransformerPreset(Preset):
    n_blocks: int = FTTransformer.n_blocks
    n_heads: int = FTTransformer.n_heads
    ffn_factor: float = FTTransformer.ffn_factor
    attention_dropout: float = FTTransformer.attention_dropout
    ffn_dropout: float = FTTransformer.ffn_dropout
    residual_dropout: float = FTTransformer.residual_dropout

    _descriptions = (TanhEmbedding, FTTransformer)


@dataclass(kw_only=True, eq=False, repr=False)
class TabMPreset(Preset):
    k: int = TabM.k
    n_blocks: int = TabM.n_blocks
    d_block: int = TabM.d_block
    dropout: float = TabM.dropout
    mini: bool = TabM.mini

    _descriptions = (TanhEmbedding, TabM)


@dataclass(kw_only=True, eq=False, repr=False)
class General(EmbeddingEstimator):
    """Any embedding before any backbone."""

    embedding: Annotated[Any, "str or object"] = "tanh"
    """``"tanh"``, ``"linear"``, ``"ple"``, ``"periodic"``, ``"token"``, ``"dense"`` or ``"none"``;
    an object from :mod:`sktabembed.embeddings`; or one of your own with a ``build`` method."""
    backbone: Annotated[Any, "str or object"] = "mlp"
    """``"mlp"``, ``"resnet"``, ``"ft_transformer"``, ``"tabm"``, ``"realmlp"`` or ``"tabr"``; an
    object from :mod:`sktabembed.backbones`; or one of your own with a ``build`` method."""
    type_embedding: Literal["additive", "gating", "gating_sum"] | None = None
    """Fuse each token with a vector for its feature's type: numerical, binary or categorical.
    ``"gating"`` multiplies by the gate, and ``"gating_sum"`` adds it, as the paper prints it."""
    positional_embedding: Literal["pre_add", "pre_concat", "post_add", "post_concat"] | None = None
    """Fuse each token with a vector for its column, before the backbone or after a Transformer."""
    d_pos: int | Auto = "auto"
    """The width of that vector. ``"auto"`` is the tokens' width, which ``"pre_add"`` needs."""
    derived_features: Sequence[str] | Auto | None = None
    """As in :class:`TanhEmbedMLPRegressor`, but none are tried by default."""

    def set_params(self: Self, **params: Any) -> Self:
        """Set parameters. A name such as ``"ple"`` is expanded if it gets a nested parameter."""
        for part in TABLES:
            if nested := [name for name in params if name.startswith(f"{part}__")]:
                description = describe(part, params.get(part, getattr(self, part)))
                if not hasattr(description, "set_params"):
                    raise ValueError(
                        f"{nested[0]} cannot be set, since this {part} has no parameters. In a "
                        "search, give it a grid of its own."
                    )
                params[part] = description
        return EmbeddingEstimator.set_params(self, **params)

    def _architecture(self) -> Architecture:
        # Copies, so that the fitted model is safe from a later change to the descriptions.
        return Architecture(
            copy.deepcopy(describe("embedding", self.embedding)),
            copy.deepcopy(describe("backbone", self.backbone)),
            self.category_encoding,
            self.type_embedding,
            self.positional_embedding,
            self.d_pos.item() if isinstance(self.d_pos, np.generic) else self.d_pos,
        )
