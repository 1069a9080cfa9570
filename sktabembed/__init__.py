"""scikit-learn estimators that embed each numerical feature before a neural network reads it."""

from sktabembed._estimators.general import TabEmbedClassifier, TabEmbedRegressor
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
from sktabembed._estimators.saving import load
from sktabembed._public import hide_dataclasses, publish

__version__ = "0.1.0"

__all__ = [
    "TabEmbedClassifier",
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
