"""Keep each member's best epoch, and stop when no more is to be gained."""

import copy
import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from skorch.callbacks import Callback
from torch import Tensor

from sktabembed._nn.group import NetworkGroup
from sktabembed._nn.members import member_state
from sktabembed._targets.transforms import ClassTransform
from sktabembed._training.holdout import Forward, Holdout, HoldoutResult
from sktabembed._training.schedule import Schedule
from sktabembed._training.settings import TrainSettings

# An epoch is as good as the best if its loss is higher by no more than this many standard errors
# of the difference. Holdouts are small, and an average gains from longer training than a member.
TOLERANCE = 0.75
# A classifier's tolerance is also capped at this share of the best loss, since confident mistakes
# raise the standard error as fast as the loss.
MAX_CLASS_TOLERANCE = 0.03
# patience="auto" stops when AUTO_SHARE of the members have had no epoch as good as their best for a
# third of the run plus AUTO_WAIT epochs.
AUTO_SHARE = 0.75
AUTO_WAIT = 4
# A loss that never comes below this multiple of the untrained network's has diverged.
BLOW_UP = 100


class EpochChoice:
    """Decides, after each epoch, which members are within noise of their best validation loss.

    With ``exact``, or with a scorer, a member must strictly improve.
    """

    def __init__(self, n_members: int, holdout: Holdout | None, exact: bool) -> None:
        self.holdout, self.exact = holdout, exact
        self.best_losses_ = np.full(n_members, np.inf)
        self.best_scores_ = np.full(n_members, -np.inf)
        self.best_row_losses_ = np.zeros((n_members, 1))
        self.improved_epochs_, self.good_epochs_ = np.zeros((2, n_members), dtype=int)

    def compare(self, result: HoldoutResult, epoch: int) -> np.ndarray:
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


class CrossChoice:
    """Keeps validation outputs that are not biased by the choice of epoch.

    Each half of a member's holdout gets its outputs from the epoch that the other half chooses.
    """

    def __init__(self, holdout: Holdout, exact: bool) -> None:
        self.choices = [EpochChoice(len(holdout.members), holdout, exact) for _ in range(2)]
        self.outputs: Tensor | None = None
        index = holdout.index.cpu().numpy()
        units = index if holdout.units is None else holdout.units[index]
        self.halves = np.stack([np.unique(own, return_inverse=True)[1] % 2 for own in units])

    def update(self, result: HoldoutResult, epoch: int) -> None:
        assert result.outputs is not None
        if self.outputs is None:
            self.outputs = result.outputs.clone()
        for half, choice in enumerate(self.choices):
            chooses = self.halves == half
            shares = result.shares * chooses
            shares /= shares.sum(1, keepdims=True).clip(min=1e-30)
            keep = choice.compare(replace(result, shares=shares, scores=None), epoch)
            renewed = torch.from_numpy(keep[:, None] & ~chooses).to(self.outputs.device)
            self.outputs[renewed] = result.outputs[renewed]


class KeepBest(EpochChoice, Callback):
    """After each epoch, copy into ``self.kept`` the members that ``EpochChoice`` would keep.

    Without a holdout, the last epoch is kept. ``forward`` gives the network's outputs.
    """

    def __init__(
        self,
        network: NetworkGroup,
        forward: Forward,
        holdout: Holdout | None,
        settings: TrainSettings,
    ) -> None:
        m, exact = network.n_members, settings.keeps_best_epoch
        super().__init__(m, holdout, exact)
        self.forward, self.kept = forward, copy.deepcopy(network)
        self.kept_epochs_ = np.zeros(m, dtype=int)
        self.views_ = [
            (member_state(*kept), member_state(*live))
            for kept, live in zip(self.kept.members, network.members, strict=True)
        ]
        self.crossed = (
            CrossChoice(holdout, exact) if holdout and settings.cross_fits_epochs else None
        )

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        epoch = len(net.history)
        keep = np.ones(len(self.views_), dtype=bool)
        if self.holdout is not None:
            outputs = self.holdout.outputs(self.forward)
            if not self.exact and self.holdout.scoring is None:
                outputs = self.holdout.with_teams(outputs)
            result = self.holdout.evaluate(outputs)
            _record(net.history, "valid_loss", float(result.losses.mean()), sign=1)
            if result.scores is not None:
                scored = result.scores[~np.isnan(result.scores)]
                score = float(scored.mean()) if scored.size else math.nan
                _record(net.history, "valid_score", score, sign=-1)
            keep = self.compare(result, epoch) | (self.kept_epochs_ == 0)
            if self.crossed is not None:
                self.crossed.update(result, epoch)
        self.kept_epochs_[keep] = epoch
        for member in np.flatnonzero(keep):
            kept, current = self.views_[member]
            torch._foreach_copy_(kept, current)


class LaterLoss(Callback):
    def __init__(self, later: Holdout, forward: Forward) -> None:
        self.later, self.forward = later, forward

    def on_epoch_end(self, net: Any, **kwargs: Any) -> None:
        result = self.later.evaluate(self.later.outputs(self.forward))
        net.history.record("later_loss", float(result.losses.mean()))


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
