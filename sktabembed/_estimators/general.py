"""The estimators that take any embedding and any backbone."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sktabembed._estimators.base import EmbeddingEstimator, Self
from sktabembed._estimators.classifier import Classifier
from sktabembed._estimators.public import public_estimator
from sktabembed._estimators.regressor import Regressor
from sktabembed._model.architecture import TABLES, Architecture, describe


@dataclass(kw_only=True, eq=False, repr=False)
class General(EmbeddingEstimator):
    """The network as two descriptions.

    Parameters
    ----------
    embedding : str or description, default="tanh"
        ``"tanh"``, ``"linear"``, ``"ple"``, ``"periodic"``, ``"token"``, ``"dense"`` or ``"none"``;
        an object from :mod:`sktabembed.embeddings`; or one of your own with a ``build`` method.
    backbone : str or description, default="mlp"
        ``"mlp"``, ``"resnet"``, ``"ft_transformer"``, ``"tabm"``, ``"realmlp"`` or ``"tabr"``; an
        object from :mod:`sktabembed.backbones`; or one of your own with a ``build`` method.
    type_embedding : {"additive", "gating", "gating_sum"} or None, default=None
        Fuse each token with a vector for its feature's type: numerical, binary or categorical.
        ``"gating"`` multiplies by the gate, and ``"gating_sum"`` adds it, as the paper prints it.
    positional_embedding : {"pre_add", "pre_concat", "post_add", "post_concat"} or None
        Fuse each token with a vector for its column, before the backbone or after a Transformer.
    d_pos : int or "auto", default="auto"
        The width of that vector. ``"auto"`` is the tokens' own, which ``"pre_add"`` needs.
    """

    embedding: Any = "tanh"
    backbone: Any = "mlp"
    type_embedding: str | None = None
    positional_embedding: str | None = None
    d_pos: int | str = "auto"
    derived_features: Sequence[str] | str | None = None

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


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TabEmbedRegressor(Regressor, General):
    """Regression with any embedding in front of any backbone.

    >>> from sklearn.datasets import make_friedman1
    >>> from sktabembed import TabEmbedRegressor
    >>> X, y = make_friedman1(500, n_features=5, random_state=0)
    >>> model = TabEmbedRegressor(embedding="ple", max_epochs=20, random_state=0)
    >>> model = model.fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.8
    True
    """


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TabEmbedClassifier(Classifier, General):
    """Classification with any embedding in front of any backbone.

    >>> from sklearn.datasets import load_iris
    >>> from sktabembed import TabEmbedClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TabEmbedClassifier(embedding="ple", random_state=0)
    >>> model = model.fit(X, y)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [6.7, 3.1, 5.6, 2.4]]).tolist()
    [0, 2]
    """
