"""What every candidate is given, and what it gives back."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from sktabembed._data.splits import Split
from sktabembed._fitting.context import FitContext
from sktabembed._fitting.rows import Prepared
from sktabembed._model.model import Predictor


@dataclass(frozen=True)
class Fitted:
    predictor: Predictor
    out_of_fold: np.ndarray
    """A standardised prediction for each prepared row, or NaN if no split holds the row out."""
    splits: list[Split]
    """Those of its members or folds."""
    schedule_factor: float | None = None
    """In a backtest of networks, the epochs that suited the later rows over those planned."""


class Candidate(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def features(self) -> str:
        """Which derived features it gets: ``"screened"``, ``"unscreened"`` or ``"plain"`` none."""

    def fit(self, rows: Prepared, context: FitContext) -> Fitted: ...
