"""The loss that a fit minimises, and how an offset enters it.

An offset is a known part of each row's prediction, such as the logarithm of a policy's years. No
network sees it. Under a log link, the deviance of ``y`` with an offset ``o`` is that of the rate
``y / exp(o)`` with the weight ``exp((2 - power) * o)``. The other losses depend on ``y - o`` alone.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, get_args

import numpy as np
from scipy.special import boxcox

from sktabembed._parameters import as_list, check_choice, check_number, refuse
from sktabembed._targets.reading import check_complete, read_row_numbers

TWEEDIE_POWER = 1.5
# The regression losses that need no further parameter.
PlainLoss = Literal[
    "squared_error", "squared_log_error", "absolute_error", "huber", "poisson", "gamma", "tweedie"
]
# The largest offset under a log link. A larger one means that the user forgot the logarithm.
MAX_LOG_OFFSET = 50
# A deviance takes a smaller mean as this share of the mean target, since trees can predict 0.
MIN_MEAN = 1e-6


@dataclass(frozen=True)
class Objective:
    loss: Any
    quantiles: Sequence[float] = ()
    power: float = 0
    """Under a log link, the variance grows as this power of the mean. It is 0 for other links."""
    in_target_units: bool = False
    """Whether a callable loss gets the target in its original units."""
    log1p: bool = False
    """Whether the loss is that of ``log(1 + y)``."""

    @classmethod
    def for_regression(
        cls,
        loss: Any,
        quantile: Any,
        tweedie_power: Any = TWEEDIE_POWER,
        loss_units: Any = "standardized",
    ) -> "Objective":
        check_loss(loss, [*get_args(PlainLoss), "quantile"])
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
            if loss == "squared_log_error":
                return cls("squared_error", log1p=True)
            powers = {"poisson": 1.0, "gamma": 2.0, "tweedie": float(tweedie_power)}
            return cls(loss, power=powers.get(loss, 0))
        levels = as_list(quantile) or [quantile]
        for level in levels:
            check_number("With loss='quantile', quantile", level, positive=True, below=1)
        if levels != sorted(set(levels)):
            refuse("quantile", quantile, "in increasing order")
        return cls(loss, [float(level) for level in levels])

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
        """Return the error at which Huber's loss turns linear, from the standardised targets."""
        if self.loss != "huber":
            return None
        # Use the median absolute deviation, since outliers inflate the standard deviation.
        deviation = np.median(np.abs(target - np.median(target, axis=0)), axis=0)
        return np.where(deviation > 0, deviation, 1)

    def losses(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return each deviance, pinball loss, absolute error (for Huber too) or squared error."""
        if self.power:
            mean, y = predicted.clip(min=MIN_MEAN * y.mean() + 1e-30), y.clip(min=1e-30)
            a, b = (boxcox(y, k - self.power) - boxcox(mean, k - self.power) for k in (1, 2))
            return np.asarray(2 * (y * a - b))
        errors = predicted - y
        return self._slopes(errors) * np.abs(errors) if self.is_robust else errors**2

    def error_weights(self, predicted: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the weights that give squared errors this loss's slope, at ``predicted``."""
        if self.power:  # The floors keep a few rows from taking all the weight.
            return np.asarray(predicted.clip(min=0.01) ** -self.power)
        errors, floor = predicted - y, self.huber_delta(y)
        floor = 0.1 * np.median(np.abs(errors), axis=0) + 1e-9 if floor is None else floor
        return np.asarray(self._slopes(errors) / np.maximum(np.abs(errors), floor))

    def _slopes(self, errors: np.ndarray) -> np.ndarray | float:
        levels = np.resize(self.quantiles, errors.shape[-1])
        return np.abs(levels - (errors > 0)) if self.quantiles else 1.0


def check_loss(loss: Any, names: list[str]) -> None:
    if not callable(loss):
        check_choice("loss", loss, names, "a callable")


def read_offset(offset: Any, n_rows: int, loss: Any, argument: str = "offset") -> np.ndarray:
    """Check an offset for an objective or transform. Under a log link, ``-inf`` is no exposure."""
    if loss.log1p:
        raise ValueError("loss='squared_log_error' takes no offset. Make it a column of X instead.")
    values, link = read_row_numbers(offset, n_rows, argument), loss.link
    is_empty = np.isneginf(values) & (link == "log")
    check_complete(~(np.isfinite(values) | is_empty), argument, "missing or infinite")
    if link == "log" and (far := values[~is_empty & (np.abs(values) > MAX_LOG_OFFSET)]).size:
        raise ValueError(
            f"{argument} has the value {far[0]:g}, and under this loss it is a logarithm. Pass "
            "np.log(exposure)."
        )
    return values


def add_offset(values: np.ndarray, offset: np.ndarray | None, link: str) -> np.ndarray:
    """Turn predictions for an offset of 0 into those for ``offset``."""
    if offset is None:
        return values
    return np.asarray(values.T * np.exp(offset) if link == "log" else values.T + offset).T
