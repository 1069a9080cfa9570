"""The networks that read the embeddings, to pass as an estimator's ``backbone``.

They are descriptions: they hold parameters only, and ``build`` returns the torch module. Any object
whose ``build(info)`` returns a module from ``(n, d_in)`` to ``(n, d_out)`` serves as well.
"""

from sktabembed._public import publish
from sktabembed.backbones._base import BackboneInfo
from sktabembed.backbones._mlp import MLP
from sktabembed.backbones._realmlp import RealMLP
from sktabembed.backbones._resnet import ResNet
from sktabembed.backbones._tabm import TabM
from sktabembed.backbones._tabr import TabR
from sktabembed.backbones._transformer import FTTransformer

__all__ = ["MLP", "BackboneInfo", "FTTransformer", "RealMLP", "ResNet", "TabM", "TabR"]

_BY_NAME: dict[str, type] = {
    "mlp": MLP,
    "resnet": ResNet,
    "ft_transformer": FTTransformer,
    "tabm": TabM,
    "realmlp": RealMLP,
    "tabr": TabR,
}

publish(globals())
