"""Keep each member's best epoch, and stop when no more is to be gained."""

import copy
import math
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback

from sktabembed._nn.members import member_state
from sktabembed._nn.network import Network
from sktabembed._targets.transforms import ClassTransform
from sktabembed._training.holdout import Forward, Holdout, HoldoutResult
from sktabembed._training.schedule import Schedule

# An epoch is as good as the best if its loss is higher by no more than this many standard errors
# of the difference. Holdouts are small, and an average gains from longer training than a member.
TOLERANCE = 0.75
# Confident mistakes raise a classifier's standard error as fast as its loss, and would excuse
# themselves, so its tolerance is also held to this share of the best loss.
MAX_CLASS_TOLERANCE = 0.03
# With patience="auto": the share of members that must have had no such epoch for a third of the
# run, and for this many epochs besides.
AUTO_SHARE = 0.75
AUTO_WAIT = 4
# A loss that never comes below this multiple of the untrained network's has diverged.
BLOW_UP = 100


class KeepBest(Callback):
    """After each epoch, validate ``network`` and copy its good members into ``self.kept``.

    A member is kept if it is as good as at its best, as far as the holdout can tell. With
    ``exact``, or by a score, it must be better. Without a holdout, the last epoch is kept.
    ``forward`` gives the network's outputs.
    """

    def __init__(
        self, network: Network, forward: Forward, holdout: Holdout | None, exact: bool
    ) -> None:
        self.network, self.forward, self.holdout, self.exact = network, forward, holdout, exact
        self.kept = copy.deepcopy(network)

    def initialize(self) -> "KeepBest":
        m = self.network.n_members
        self.best_losses_, self.best_scores_ = np.full(m, np.inf), np.full(m, -np.inf)
        self.best_row_losses_ = np.zeros((m, 1))
        self.kept_epochs_, self.improved_epochs_, self.good_epochs_ = np.zeros((3, m), dtype=int)
        self.views_ = [[member_state(n, i) for n in (self.kept, self.network)] for i in range(m)]
        return self

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        epoch = len(net.history)
        keep = np.ones(len(self.views_), dtype=bool)
        if self.holdout is not None:
            result = self.holdout.evaluate(self.forward)
            _record(net.history, "valid_loss", float(result.losses.mean()), sign=1)
            if result.scores is not None:
                scored = result.scores[~np.isnan(result.scores)]
                score = float(scored.mean()) if scored.size else math.nan
                _record(net.history, "valid_score", score, sign=-1)
            keep = self._compare(result, epoch) | (self.kept_epochs_ == 0)
        self.kept_epochs_[keep] = epoch
        for member in np.flatnonzero(keep):
            kept, current = self.views_[member]
            torch._foreach_copy_(kept, current)

    def _compare(self, result: HoldoutResult, epoch: int) -> np.ndarray:
        improved = result.losses < self.best_losses_
        self.best_losses_ = np.fmin(self.best_losses_, result.losses)
        self.best_row_losses_ = np.where(
            improved[:, None], result.row_losses, self.best_row_losses_
        )
        noise = result.standard_errors(result.row_losses - self.best_row_losses_)
        allowed = TOLERANCE * noise
        if self.holdout is not None and isinstance(self.holdout.target_transform, ClassTransform):
            allowed = np.minimum(allowed, MAX_CLASS_TOLERANCE * np.abs(self.best_losses_))
        good = result.losses <= self.best_losses_ + allowed
        keep = improved if self.exact else good
        if result.scores is not None:
            scored = ~np.isnan(result.scores)
            # The loss breaks ties, or a score that is perfect at once would keep the first epoch.
            tied = (result.scores == self.best_scores_) & improved
            improved = np.where(scored, (result.scores > self.best_scores_) | tied, improved)
            keep = np.where(scored, improved, keep)
            self.best_scores_ = np.fmax(self.best_scores_, result.scores)
        self.improved_epochs_[improved] = epoch
        self.good_epochs_[good | improved] = epoch
        return keep


class Patience(Callback):
    def __init__(self, keeper: KeepBest, patience: int | str) -> None:
        self.keeper, self.patience = keeper, patience

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        epoch = len(net.history)
        if isinstance(self.patience, str):
            idle = epoch > 1.5 * self.keeper.good_epochs_ + AUTO_WAIT
            spent = idle.mean() >= AUTO_SHARE
        else:
            spent = epoch - self.keeper.improved_epochs_.max() >= self.patience
        if spent:
            net.stop_reason_ = net.stop_reason_ or "patience"


class DivergenceCheck(Callback):
    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        _record(net.history, "train_loss", net.history[-1, "train_loss"], sign=1)
        if not math.isfinite(net.history[-1, "train_loss"]):
            _report_divergence(net)

    def on_train_end(self, net: Any, **kwargs: Any) -> None:
        limit = BLOW_UP * max(abs(float(net.initial_loss_)), 1)
        # A later chunk of partial_fit may hold an outlier that the target's scale has not seen.
        if min(net.history[:, "train_loss"]) > limit and not self.schedule.earlier_steps:
            _report_divergence(net)


def _report_divergence(net: Any) -> None:
    raise ValueError(
        f"Training diverged: the loss was {net.history[-1, 'train_loss']:.3g} in epoch "
        f"{len(net.history)}. Lower learning_rate (now {net.lr:g}); if scaling is None, scale the "
        "columns; if loss is your own, check that it stays finite."
    )


def _record(history: Any, key: str, value: float, *, sign: int) -> None:
    """Also record ``<key>_best``, which skorch's callbacks, such as Checkpoint, watch."""
    earlier = (sign * row[key] for row in history[:-1])
    history.record(key, value)
    history.record(f"{key}_best", sign * value < min(earlier, default=math.inf))
