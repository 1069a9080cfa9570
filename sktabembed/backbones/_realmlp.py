from collections.abc import Sequence
from dataclasses import dataclass

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.realmlp import ACTIVATIONS, PackedRealMLP
from sktabembed._parameters import as_list, check_choice, check_number
from sktabembed.backbones._base import Backbone, BackboneDefaults, check_widths


@dataclass(kw_only=True, eq=False, repr=False)
class RealMLP(Backbone):
    """The network of RealMLP-TD, on the flattened embeddings.

    It has a trained factor on each input, dense layers that divide by the root of their width and
    start from the training rows, and activations that each unit can fade to a straight line. Its
    learning rates are therefore far higher than those of other backbones, and the embedding's is
    divided by 30. The scaling of the columns, the embedding and the schedule are the estimator's,
    not RealMLP-TD's.

    Parameters
    ----------
    hidden_layer_sizes : sequence of int, default=(256, 256, 256)
    activation : {"auto", "selu", "mish"}, default="auto"
        ``"auto"`` is SELU in a classifier, and otherwise Mish.
    dropout : float, default=0.15
    """

    hidden_layer_sizes: Sequence[int] = (256, 256, 256)
    activation: str = "auto"
    dropout: float = 0.15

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

    def _check(self) -> None:
        check_widths(self.hidden_layer_sizes)
        check_choice("activation", self.activation, ("auto", *ACTIVATIONS))
        check_number("dropout", self.dropout, below=1)

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        automatic = "selu" if spec.is_classification else "mish"
        return PackedRealMLP(
            spec,
            widths=as_list(self.hidden_layer_sizes),
            activation=automatic if self.activation == "auto" else self.activation,
            dropout=self.dropout,
        )
