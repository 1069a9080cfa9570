"""Where a tanh embedding has put its thresholds."""

from typing import Any

import numpy as np
import pandas as pd

from sktabembed._nn.tanh import TanhSteps
from sktabembed._parameters import check_integer
from sktabembed._targets.transforms import ClassTransform
from sktabembed.inspection._base import Display, Embedded, as_written, fitted_networks

# For each column of learned_thresholds, the value of w * x + b, taking w as positive.
EXTENTS = {"outer_low": -1.0, "low": -0.5, "threshold": 0.0, "high": 0.5, "outer_high": 1.0}


def learned_thresholds(estimator: Any, feature: str | int, *, member: int = 0) -> pd.DataFrame:
    """Return one feature's tanh units, sorted by threshold, in the feature's own units.

    Parameters
    ----------
    estimator : estimator
        Fitted, with a tanh embedding.
    feature : str or int
        A column's name or position.
    member : int, default=0

    Returns
    -------
    DataFrame
        A row for each tanh unit with a slope. ``threshold`` is where it crosses zero; it is
        nearly linear from ``low`` to ``high``, and nearly flat beyond ``outer_low`` and
        ``outer_high``. ``slope`` is on the scaled feature. Under a scaling by ranks, positions
        stop at the ends of the training range.
    """
    embedded = Embedded(estimator, member)
    steps, position = embedded.module, embedded.position(feature)
    if not isinstance(steps, TanhSteps):
        raise ValueError("Only a tanh embedding has thresholds. For others, use feature_embedding.")
    slope, bias = (
        steps.by_feature(p)[embedded.member, position, 0].cpu().double().numpy()
        for p in (steps.weight, steps.bias)
    )
    is_tanh = np.arange(len(slope)) < len(slope) - sum(steps.n_periodic[embedded.member :][:1])
    slope, bias = slope[is_tanh & (slope != 0)], bias[is_tanh & (slope != 0)]
    units = pd.DataFrame(
        {
            name: embedded.unscale(position, -bias / slope + extent / np.abs(slope))
            for name, extent in EXTENTS.items()
        }
    )
    return units.assign(slope=slope).iloc[np.argsort(-bias / slope)].reset_index(drop=True)


class ThresholdDisplay(Display):
    """One feature's thresholds and their widths, over the binned mean of the target.

    Parameters
    ----------
    thresholds : DataFrame
        As :func:`learned_thresholds` returns it.
    target : Series
        The target's mean, indexed by the bins' median values and named for its axis.
    feature : str
    """

    def __init__(self, *, thresholds: pd.DataFrame, target: pd.Series, feature: str) -> None:
        self.thresholds, self.target, self.feature = thresholds, target, feature

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: Any,
        feature: str | int,
        *,
        member: int = 0,
        n_bins: int = 30,
        ax: Any = None,
    ) -> "ThresholdDisplay":
        """Draw the thresholds over the first target's mean, or over the share of the last class."""
        check_integer("n_bins", n_bins)
        thresholds = learned_thresholds(estimator, feature, member=member)
        embedded = Embedded(estimator, member)
        position = embedded.position(feature)
        values = pd.Series(embedded.values(X)[:, position])
        target = estimator._task().read(y, len(values), "y").reshape(len(values), -1)[:, 0]
        label, transform = "Mean target", fitted_networks(estimator).target_transform
        if isinstance(transform, ClassTransform) and not transform.multilabel:
            label, target = (
                f"Share of class {transform.classes[-1]}",
                target == transform.classes[-1],
            )
        bins = np.ceil(n_bins * values.rank(pct=True))
        means = pd.Series(target).groupby(bins).mean().set_axis(values.groupby(bins).median())
        name = embedded.names[position]
        return cls(thresholds=thresholds, target=means.rename(label), feature=name).plot(ax)

    def _draw(self, ax: Any) -> None:
        units, label = self.thresholds, as_written(self.target.name)
        ax.plot(self.target, color="C1", marker=".", label=label)
        limits = ax.get_xlim()
        # The height of a unit means nothing, so it is a share of the axes, not a target value.
        heights = (np.arange(len(units)) + 1) / (len(units) + 1)
        style = {"transform": ax.get_xaxis_transform(), "color": "C0", "zorder": 1}
        ax.hlines(heights, units["outer_low"], units["outer_high"], linewidth=0.7, **style)
        ax.hlines(heights, units["low"], units["high"], linewidth=3, label="Tanh units", **style)
        ax.scatter(units["threshold"], heights, s=4, **style)
        ax.set(xlim=limits, xlabel=as_written(self.feature), ylabel=label)
        ax.legend()
