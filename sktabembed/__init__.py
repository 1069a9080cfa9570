"""scikit-learn estimators that embed each numerical feature before a neural network reads it."""

from dataclasses import dataclass

from sktabembed._compat import publish_functions as _publish_functions
from sktabembed._estimators import classifier as _classifier
from sktabembed._estimators import ensemble as _ensembles
from sktabembed._estimators import frame_encoder as _frame_encoder
from sktabembed._estimators import presets as _presets
from sktabembed._estimators import regressor as _regressor
from sktabembed._estimators.public import load
from sktabembed._estimators.public import register as _register
from sktabembed._version import __version__ as __version__

__all__ = [
    "FrameEncoder",
    "TabEmbedClassifier",
    "TabEmbedEnsembleClassifier",
    "TabEmbedEnsembleRegressor",
    "TabEmbedRegressor",
    "TanhEmbedFTTransformerClassifier",
    "TanhEmbedFTTransformerRegressor",
    "TanhEmbedMLPClassifier",
    "TanhEmbedMLPRegressor",
    "TanhEmbedResNetClassifier",
    "TanhEmbedResNetRegressor",
    "TanhEmbedTabMClassifier",
    "TanhEmbedTabMRegressor",
    "load",
]


@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedMLPRegressor(_regressor.Regressor, _presets.MLPPreset):
    """Regression with tanh embeddings in front of a multilayer perceptron.

    This is the one to start with: several small networks, trained side by side and averaged. Pass
    it a frame as it is. Most people set only ``effort``, ``random_state``, ``time_limit`` (seconds
    for the fit), ``loss`` and ``time_feature`` (the column of dates, if later rows will be
    predicted).

    >>> from sklearn.datasets import make_friedman1
    >>> from sktabembed import TanhEmbedMLPRegressor
    >>> X, y = make_friedman1(500, n_features=5, random_state=0)
    >>> model = TanhEmbedMLPRegressor(random_state=0).fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.8
    True
    """


@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedMLPClassifier(_classifier.Classifier, _presets.MLPPreset):
    """Classification with tanh embeddings in front of a multilayer perceptron.

    This is the one to start with: several small networks, trained side by side and averaged. Pass
    it a frame as it is. Most people set only ``effort``, ``random_state``, ``time_limit`` (seconds
    for the fit), ``loss`` and ``time_feature`` (the column of dates, if later rows will be
    predicted).

    >>> from sklearn.datasets import load_iris
    >>> from sktabembed import TanhEmbedMLPClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TanhEmbedMLPClassifier(random_state=0).fit(X, y)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [6.7, 3.1, 5.6, 2.4]]).tolist()
    [0, 2]
    """


@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedResNetRegressor(_regressor.Regressor, _presets.ResNetPreset):
    """Regression with tanh embeddings in front of a ResNet."""


@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedResNetClassifier(_classifier.Classifier, _presets.ResNetPreset):
    """Classification with tanh embeddings in front of a ResNet."""


@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedFTTransformerRegressor(_regressor.Regressor, _presets.FTTransformerPreset):
    """Regression with tanh embeddings in front of an FT-Transformer."""


@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedFTTransformerClassifier(_classifier.Classifier, _presets.FTTransformerPreset):
    """Classification with tanh embeddings in front of an FT-Transformer."""


@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedTabMRegressor(_regressor.Regressor, _presets.TabMPreset):
    """Regression with tanh embeddings in front of TabM."""


@dataclass(kw_only=True, eq=False, repr=False)
class TanhEmbedTabMClassifier(_classifier.Classifier, _presets.TabMPreset):
    """Classification with tanh embeddings in front of TabM."""


@dataclass(kw_only=True, eq=False, repr=False)
class TabEmbedEnsembleRegressor(_ensembles.EnsembleRegressor):
    """Regression by a blend of networks and trees: the best model that a time limit allows.

    >>> from sklearn.datasets import make_friedman1
    >>> from sktabembed import TabEmbedEnsembleRegressor
    >>> X, y = make_friedman1(300, n_features=5, random_state=0)
    >>> model = TabEmbedEnsembleRegressor(time_limit=3, random_state=0).fit(X[:200], y[:200])
    >>> model.score(X[200:], y[200:]) > 0.5
    True
    """


@dataclass(kw_only=True, eq=False, repr=False)
class TabEmbedEnsembleClassifier(_ensembles.EnsembleClassifier):
    """Classification by a blend of networks and trees: the best model that a time limit allows.

    >>> from sklearn.datasets import load_iris
    >>> from sktabembed import TabEmbedEnsembleClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TabEmbedEnsembleClassifier(time_limit=3, random_state=0).fit(X, y)
    >>> model.predict_proba(X).shape, model.oof_prediction_.shape
    ((150, 3), (150, 3))
    """


@dataclass(kw_only=True, eq=False, repr=False)
class TabEmbedRegressor(_regressor.Regressor, _presets.General):
    """Regression with any embedding in front of any backbone.

    >>> from sklearn.datasets import make_friedman1
    >>> from sktabembed import TabEmbedRegressor
    >>> X, y = make_friedman1(500, n_features=5, random_state=0)
    >>> model = TabEmbedRegressor(embedding="ple", max_epochs=20, random_state=0)
    >>> model = model.fit(X[:400], y[:400])
    >>> model.score(X[400:], y[400:]) > 0.8
    True
    """


@dataclass(kw_only=True, eq=False, repr=False)
class TabEmbedClassifier(_classifier.Classifier, _presets.General):
    """Classification with any embedding in front of any backbone.

    >>> from sklearn.datasets import load_iris
    >>> from sktabembed import TabEmbedClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = TabEmbedClassifier(embedding="ple", random_state=0)
    >>> model = model.fit(X, y)
    >>> model.predict([[5.0, 3.4, 1.5, 0.2], [6.7, 3.1, 5.6, 2.4]]).tolist()
    [0, 2]
    """


@dataclass(kw_only=True, eq=False, repr=False)
class FrameEncoder(_frame_encoder.FrameEncoding):
    """Turn a raw frame into the numbers that the ensemble's trees get.

    Numbers, dates, categories and text are read as the estimators read them. The result is float32
    and has no missing values. Each level of a category gets one number: its rank by its effect on
    the target where the rows clearly show that, and otherwise its place in the alphabet.

    Some features use the target, so ``fit_transform`` gives each row those that other rows made,
    as scikit-learn's ``TargetEncoder`` does. It differs from ``fit(X, y).transform(X)``.

    >>> import pandas as pd
    >>> from sktabembed import FrameEncoder
    >>> X = pd.DataFrame({"city": ["Oslo", "Lyon"] * 3, "kilos": [1, 2, None, 4, 5, 6]})
    >>> FrameEncoder().fit(X, [1.5, 7, 2, 8, 1, 9]).get_feature_names_out().tolist()
    ['kilos', 'kilos_missing', 'city']
    """


_register({name: globals()[name] for name in __all__ if name != "load"})
_publish_functions(globals())
