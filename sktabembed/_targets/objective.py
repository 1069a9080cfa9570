"""The loss that a fit minimises, and what it asks of the target and the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sktabembed._parameters import as_list, check_number, refuse


@dataclass(frozen=True)
class Objective:
    """A checked ``loss`` parameter."""

    loss: Any
    quantiles: Sequence[float] = ()

    @classmethod
    def for_regression(cls, loss: Any, quantile: Any) -> "Objective":
        _check_loss(loss, ["squared_error", "absolute_error", "huber", "poisson", "quantile"])
        if loss != "quantile":
            if quantile is not None:
                raise ValueError(f"quantile={quantile!r} needs loss='quantile'; got {loss!r}.")
            return cls(loss)
        levels = as_list(quantile) or [quantile]
        for level in levels:
            check_number("With loss='quantile', quantile", level, positive=True, below=1)
        if levels != sorted(set(levels)):
            refuse("quantile", quantile, "in increasing order")
        return cls(loss, [float(level) for level in levels])

    @classmethod
    def for_classification(cls, loss: Any) -> "Objective":
        _check_loss(loss, ["log_loss"])
        return cls(loss)

    @property
    def link(self) -> str:
        if len(self.quantiles) > 1:
            return "sorted"
        return "log" if self.loss == "poisson" else "identity"

    @property
    def n_quantiles(self) -> int:
        return max(1, len(self.quantiles))

    @property
    def is_robust(self) -> bool:
        return self.loss in ("absolute_error", "huber", "quantile")

    def huber_delta(self, target: np.ndarray) -> np.ndarray | None:
        """Return where Huber's loss turns linear, for these coded training targets."""
        if self.loss != "huber":
            return None
        # Outliers inflate the standard deviation, so it is the median deviation.
        deviation = np.median(np.abs(target - np.median(target, axis=0)), axis=0)
        return np.where(deviation > 0, deviation, 1)


def _check_loss(loss: Any, names: list[str]) -> None:
    if not callable(loss) and not (isinstance(loss, str) and loss in names):
        refuse("loss", loss, "a callable", names)
