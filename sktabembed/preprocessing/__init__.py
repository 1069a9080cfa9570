"""Transformers for numerical columns. The estimators use them, and they also stand alone."""

from sktabembed._public import publish
from sktabembed.preprocessing._bins import PiecewiseLinearEncoder
from sktabembed.preprocessing._groups import SpearmanKMeans
from sktabembed.preprocessing._scaler import FeatureScaler

__all__ = ["FeatureScaler", "PiecewiseLinearEncoder", "SpearmanKMeans"]

publish(globals())
