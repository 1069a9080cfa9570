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
    schedule_factor: float | None = None
    """In a backtest of networks, the ``FitConfig.schedule_factor`` that its later rows ask for."""


@dataclass(frozen=True)
class Forecasts:
    """What the predictors of a backtest, fitted on the past alone, made of the latest rows."""

    index: np.ndarray
    """Those rows, as positions among the main fit's prepared rows."""
    predictions: dict[str, np.ndarray]
    schedule_factors: dict[str, float | None]
