from collections.abc import Sequence
from dataclasses import dataclass

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.layers import ACTIVATIONS
from sktabembed._nn.mlp import PackedMLP
from sktabembed._parameters import as_list, check_choice, check_flag, check_number
from sktabembed.backbones._base import Backbone, BackboneDefaults, check_widths


@dataclass(kw_only=True, eq=False, repr=False)
class MLP(Backbone):
    """A multilayer perceptron on the flattened embeddings.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(128, 128, 64)
    activation : {"silu", "relu", "tanh"}, default="silu"
    dropout : float or "auto", default="auto"
        ``"auto"`` gives the members different rates, from 0.02 to 0.25; the first has 0.1.
    input_scale : bool, default=True
        Learn a factor for each input, which lets the network mute a feature quickly. In ``fit``,
        the factors start higher for the features that a few trees find useful.
    sparse_first_layer : bool, default=True
        Let each first-layer unit see a random subset of the numbers' embeddings, from one or two
        to all. The skip and the categories reach every unit.
    """

    hidden_layer_sizes: Sequence[int] = (128, 128, 64)
    activation: str = "silu"
    dropout: float | str = "auto"
    input_scale: bool = True
    sparse_first_layer: bool = True

    _defaults = BackboneDefaults(
        learning_rate=1e-2,
        weight_decay=0.2,
        max_epochs=50,
        detail_factor=1.75,
        can_be_monotone=True,
    )

    def _check(self) -> None:
        check_widths(self.hidden_layer_sizes)
        check_choice("activation", self.activation, ACTIVATIONS)
        check_number("dropout", self.dropout, below=1, also=["auto"])
        check_flag("input_scale", self.input_scale)
        check_flag("sparse_first_layer", self.sparse_first_layer)

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        return PackedMLP(
            spec,
            widths=as_list(self.hidden_layer_sizes),
            activation=self.activation,
            dropout=list(spec.dropouts) if isinstance(self.dropout, str) else self.dropout,
            input_scale=self.input_scale,
            sparse=self.sparse_first_layer,
        )
