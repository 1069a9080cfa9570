"""scikit-learn estimators that embed each numerical feature before a neural network reads it."""

from sktabembed._estimators.ensemble import TabEmbedEnsembleClassifier, TabEmbedEnsembleRegressor
from sktabembed._estimators.frame_encoder import FrameEncoder
from sktabembed._estimators.general import TabEmbedClassifier, TabEmbedRegressor
from sktabembed._estimators.loading import load
from sktabembed._estimators.presets import (
    TanhEmbedFTTransformerClassifier,
    TanhEmbedFTTransformerRegressor,
    TanhEmbedMLPClassifier,
    TanhEmbedMLPRegressor,
    TanhEmbedResNetClassifier,
    TanhEmbedResNetRegressor,
    TanhEmbedTabMClassifier,
    TanhEmbedTabMRegressor,
)
from sktabembed._public import hide_dataclasses, publish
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

publish(globals())
hide_dataclasses(globals()[name] for name in __all__ if name != "load")
