"""What training hands to the finishing stage."""

from dataclasses import dataclass

import numpy as np

from sktabembed._data.splits import Split
from sktabembed._model.model import Predictor


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    out_of_fold: np.ndarray
    """A coded prediction for each prepared row, or NaN if no split holds the row out."""
    splits: list[Split]
    """Those of its members or folds."""
