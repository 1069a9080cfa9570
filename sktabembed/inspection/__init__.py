"""See what a fitted estimator has learnt.

The functions return numbers and need no matplotlib; each Display draws those of one of them, or
of a fitted attribute.
"""

from sktabembed._public import publish
from sktabembed.inspection._drift import DriftDisplay, drift_report
from sktabembed.inspection._embedding import EmbeddingDisplay, feature_embedding
from sktabembed.inspection._history import TrainingCurveDisplay
from sktabembed.inspection._importances import ImportanceDisplay
from sktabembed.inspection._noise import NoiseDisplay, noise_scores
from sktabembed.inspection._probes import (
    OrderingDisplay,
    ReconstructionDisplay,
    ordered_share,
    reconstruction_error,
)
from sktabembed.inspection._thresholds import ThresholdDisplay, learned_thresholds

__all__ = [
    "DriftDisplay",
    "EmbeddingDisplay",
    "ImportanceDisplay",
    "NoiseDisplay",
    "OrderingDisplay",
    "ReconstructionDisplay",
    "ThresholdDisplay",
    "TrainingCurveDisplay",
    "drift_report",
    "feature_embedding",
    "learned_thresholds",
    "noise_scores",
    "ordered_share",
    "reconstruction_error",
]

publish(globals())
