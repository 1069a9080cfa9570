"""The tanh embedding in front of each backbone, with flat parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

from sktabembed._estimators.base import EmbeddingEstimator
from sktabembed._estimators.classifier import Classifier
from sktabembed._estimators.public import public_estimator
from sktabembed._estimators.regressor import Regressor
from sktabembed._fitting.config import FitConfig
from sktabembed._model.architecture import Architecture
from sktabembed._parameters import is_sequence
from sktabembed.backbones import MLP, FTTransformer, ResNet, TabM
from sktabembed.embeddings import TanhEmbedding


def _is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


@dataclass(kw_only=True, eq=False, repr=False)
class Preset(EmbeddingEstimator):
    """The presets' base class. Its fields mirror those of the embedding and the backbone."""

    derived_features: Sequence[str] | str | None = "auto"
    d_embedding: int | str = TanhEmbedding.d_embedding
    layers: str = TanhEmbedding.layers
    outer_activation: str = TanhEmbedding.outer_activation
    n_thresholds: int | str = TanhEmbedding.n_thresholds
    n_periodic: int | str = TanhEmbedding.n_periodic
    init: str = TanhEmbedding.init
    slope: float | Sequence[float] | str = TanhEmbedding.slope
    n_knots: int | str | None = TanhEmbedding.n_knots
    skip: bool = TanhEmbedding.skip
    sharing: Any = TanhEmbedding.sharing
    n_groups: float = TanhEmbedding.n_groups
    learning_rate_factor: float = TanhEmbedding.learning_rate_factor

    _descriptions: ClassVar[tuple[type, type]]
    _mixed: ClassVar[tuple[str, ...]] = ()
    """The parameters that may be ``"auto"`` here, though not in the descriptions."""

    def _architecture(self) -> Architecture:
        skipped = {name for name in self._mixed if _is_auto(getattr(self, name))}
        embedding, backbone = (
            kind(**{f.name: getattr(self, f.name) for f in fields(kind) if f.name not in skipped})
            for kind in self._descriptions
        )
        return Architecture(embedding, backbone, self.category_encoding)


@dataclass(kw_only=True, eq=False, repr=False)
class MLPPreset(Preset):
    hidden_layer_sizes: Sequence[int] | str = "auto"
    activation: str = "auto"
    dropout: float | str = MLP.dropout
    input_scale: bool = MLP.input_scale
    sparse_first_layer: bool | str = "auto"

    _descriptions = (TanhEmbedding, MLP)
    _mixed = ("hidden_layer_sizes", "activation", "sparse_first_layer")

    def _config(self) -> FitConfig:
        config = super()._config()
        if (self.layers, self.init, self.scaling) != ("LTLR", "grid", "quantile"):
            return config  # The recipes are made for thresholds on a grid of ranks.
        if is_sequence(self.slope):
            return config  # The members of one pack take these in turn.
        names = (name for name, value in self.get_params(deep=False).items() if _is_auto(value))
        return replace(config, automatic=frozenset(names))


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


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedMLPRegressor(Regressor, MLPPreset):
    """Regression with tanh embeddings in front of a multilayer perceptron.

    This is the one to start with: several small networks, trained side by side and averaged.

    >>> from sklearn.datasets import make_friedman1
    >>> from sktabembed import TanhEmbedMLPRegressor
    >>> X, y = make_friedman1(500, n_features=5, random_state=0)
    >>> model = TanhEmbedMLPRegressor(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.8
    True
    """


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedMLPClassifier(Classifier, MLPPreset):
    """Classification with tanh embeddings in front of a multilayer perceptron.

    This is the one to start with: several small networks, trained side by side and averaged.

    >>> from sklearn.datasets import load_iris
    >>> from sktabembed import TanhEmbedMLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TanhEmbedMLPClassifier(random_state=0).fit(X, y)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [6.7, 3.1, 5.6, 2.4]]).tolist()
    [0, 2]
    """


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedResNetRegressor(Regressor, ResNetPreset):
    """Regression with tanh embeddings in front of a ResNet.

    >>> from sklearn.datasets import make_friedman1
    >>> from sktabembed import TanhEmbedResNetRegressor
    >>> X, y = make_friedman1(500, n_features=5, random_state=0)
    >>> model = TanhEmbedResNetRegressor(max_epochs=20, random_state=0)
    >>> model = model.fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.8
    True
    """


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedResNetClassifier(Classifier, ResNetPreset):
    """Classification with tanh embeddings in front of a ResNet.

    >>> from sklearn.datasets import load_iris
    >>> from sktabembed import TanhEmbedResNetClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TanhEmbedResNetClassifier(random_state=0).fit(X, y)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [6.7, 3.1, 5.6, 2.4]]).tolist()
    [0, 2]
    """


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedFTTransformerRegressor(Regressor, FTTransformerPreset):
    """Regression with tanh embeddings in front of an FT-Transformer.

    >>> from sklearn.datasets import make_friedman1
    >>> from sktabembed import TanhEmbedFTTransformerRegressor
    >>> X, y = make_friedman1(500, n_features=5, random_state=0)
    >>> model = TanhEmbedFTTransformerRegressor(max_epochs=20, random_state=0)
    >>> model = model.fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.8
    True
    """


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedFTTransformerClassifier(Classifier, FTTransformerPreset):
    """Classification with tanh embeddings in front of an FT-Transformer.

    >>> from sklearn.datasets import load_iris
    >>> from sktabembed import TanhEmbedFTTransformerClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TanhEmbedFTTransformerClassifier(max_epochs=20, random_state=0)
    >>> model = model.fit(X, y)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [6.7, 3.1, 5.6, 2.4]]).tolist()
    [0, 2]
    """


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedTabMRegressor(Regressor, TabMPreset):
    """Regression with tanh embeddings in front of TabM.

    >>> from sklearn.datasets import make_friedman1
    >>> from sktabembed import TanhEmbedTabMRegressor
    >>> X, y = make_friedman1(500, n_features=5, random_state=0)
    >>> model = TanhEmbedTabMRegressor(max_epochs=20, random_state=0)
    >>> model = model.fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.8
    True
    """


@public_estimator
@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedTabMClassifier(Classifier, TabMPreset):
    """Classification with tanh embeddings in front of TabM.

    >>> from sklearn.datasets import load_iris
    >>> from sktabembed import TanhEmbedTabMClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TanhEmbedTabMClassifier(max_epochs=20, random_state=0)
    >>> model = model.fit(X, y)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [6.7, 3.1, 5.6, 2.4]]).tolist()
    [0, 2]
    """
