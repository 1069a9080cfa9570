"""The base class of the built-in backbones."""

from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from sklearn.base import BaseEstimator
from torch import nn

from sktabembed._members import MEMBERS
from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.layers import draw_seed
from sktabembed._nn.rebuilt import Rebuilt
from sktabembed._parameters import MAX_BLOCKS, as_list, check_integer, check_size


@dataclass(frozen=True, kw_only=True)
class BackboneInfo:
    """The information passed to a backbone's ``build``.

    Attributes
    ----------
    d_in : int
        Width of the flattened input, or of one token for a backbone that reads tokens.
    d_out : int
        Number of outputs: one for each target, quantile or class, but one for two classes.
    """

    d_in: int
    d_out: int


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
    """A factor on the epochs, for a regression on a table of medium size."""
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
        raise NotImplementedError

    def _pack(self, spec: BackboneSpec) -> PackedBackbone:
        raise NotImplementedError


def check_widths(hidden_layer_sizes: Any) -> None:
    widths = as_list(hidden_layer_sizes)
    check_size("The length of hidden_layer_sizes", len(widths) or 1, MAX_BLOCKS)
    for width in widths or [hidden_layer_sizes]:
        check_integer("Each of hidden_layer_sizes", width)
