"""Embeddings of numerical features, to pass as an estimator's ``embedding``.

They are descriptions: they hold parameters only, and ``build`` returns the torch module. Any object
whose ``build(info)`` returns a module from ``(n, k)`` to ``(n, k, d)`` serves as well.
"""

from sktabembed._public import publish
from sktabembed.embeddings._base import EmbeddingInfo
from sktabembed.embeddings._bins import PiecewiseLinearEmbedding, TokenEmbedding
from sktabembed.embeddings._dense import DenseEmbedding
from sktabembed.embeddings._linear import LinearEmbedding
from sktabembed.embeddings._periodic import PeriodicEmbedding
from sktabembed.embeddings._tanh import TanhEmbedding

__all__ = [
    "DenseEmbedding",
    "EmbeddingInfo",
    "LinearEmbedding",
    "PeriodicEmbedding",
    "PiecewiseLinearEmbedding",
    "TanhEmbedding",
    "TokenEmbedding",
]

_BY_NAME: dict[str, type] = {
    "tanh": TanhEmbedding,
    "linear": LinearEmbedding,
    "ple": PiecewiseLinearEmbedding,
    "periodic": PeriodicEmbedding,
    "token": TokenEmbedding,
    "dense": DenseEmbedding,
}

publish(globals())
