"""The loss that a fit minimises, and what it asks of the target and the outputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from sktabembed._parameters import as_list, check_choice, check_number, refuse

TWEEDIE_POWER = 1.5
VALUE_LOSSES = ["squared_error", "absolute_error", "huber", "quantile"]
COUNT_LOSSES = ["poisson", "gamma", "tweedie"]


@dataclass(frozen=True)
class Objective:
    loss: Any
    quantiles: Sequence[float] = ()
    power: float = 0
    """Under a log link, the variance grows as this power of the mean. It is 0 for other links."""
    in_target_units: bool = False
    """Whether a callable loss is handed the target's own units."""

    @classmethod
    def for_regression(
        cls,
        loss: Any,
        quantile: Any,
        tweedie_power: Any = TWEEDIE_POWER,
        loss_units: Any = "standardized",
    ) -> "Objective":
        _check_loss(loss, VALUE_LOSSES + COUNT_LOSSES)
        check_choice("loss_units", loss_units, ("standardized", "target"))
        if not isinstance(tweedie_power, Real) or not 1 < float(tweedie_power) < 2:
            rule = "above 1 and below 2, which are loss='poisson' and loss='gamma'"
            refuse("tweedie_power", tweedie_power, rule)
        if tweedie_power != TWEEDIE_POWER and loss != "tweedie":
            raise ValueError(f"tweedie_power={tweedie_power} needs loss='tweedie'; got {loss!r}.")
        if loss != "quantile":
            if quantile is not None:
                raise ValueError(f"quantile={quantile!r} needs loss='quantile'; got {loss!r}.")
            if callable(loss):
                return cls(loss, in_target_units=loss_units == "target")
            powers = {"poisson": 1.0, "gamma": 2.0, "tweedie": float(tweedie_power)}
            return cls(loss, power=powers.get(loss, 0))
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
        return "log" if self.power else "identity"

    @property
    def n_quantiles(self) -> int:
        return max(1, len(self.quantiles))

    @property
    def is_robust(self) -> bool:
        return self.loss in ("absolute_error", "huber", "quantile")

    def huber_delta(self, target: np.ndarray) -> np.ndarray | None:
        """Return the error at which Huber's loss turns linear, given the coded targets."""
        if self.loss != "huber":
            return None
        # Use the median absolute deviation, since outliers inflate the standard deviation.
        deviation = np.median(np.abs(target - np.median(target, axis=0)), axis=0)
        return np.where(deviation > 0, deviation, 1)


def _check_loss(loss: Any, names: list[str]) -> None:
    if not callable(loss) and not (isinstance(loss, str) and loss in names):
        refuse("loss", loss, "a callable", names)
