"""Keep each member's best epoch, and stop when no more is to be gained."""

import copy
import math
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktabembed._nn.members import member_state
from sktabembed._nn.network import NetworkGroup
from sktabembed._targets.transforms import ClassTransform
from sktabembed._training.holdout import Forward, Holdout, HoldoutResult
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

    def state(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name.endswith("_")}

    def compare(self, result: HoldoutResult, epoch: int) -> np.ndarray:
        """Note the epoch's ``result``, and return which members should keep this epoch."""
        improved = result.losses < self.best_losses_
        self.best_losses_ = np.fmin(self.best_losses_, result.losses)
        best_rows = np.where(improved[:, None], result.row_losses, self.best_row_losses_)
        self.best_row_losses_, rises = best_rows, result.row_losses - best_rows
        deviations = rises - (rises * result.shares).sum(1, keepdims=True)
        allowed = TOLERANCE * np.sqrt(((result.shares * deviations) ** 2).sum(1))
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


class HalfChoice(EpochChoice):
    """Keeps the outputs of the epoch that one half of each member's holdout chooses.

    For the other half, they are not biased by that choice.
    """

    def __init__(self, holdout: Holdout, exact: bool, half: int) -> None:
        super().__init__(len(holdout.members), holdout, exact)
        self.outputs_: np.ndarray | None = None
        self.half = half

    @cached_property
    def chooses(self) -> np.ndarray:
        """A mask of this half's rows in each member's holdout. A group stays in one half."""
        assert self.holdout is not None
        index = self.holdout.index.cpu().numpy()
        groups = index if self.holdout.groups is None else self.holdout.groups[index]
        return np.stack([np.unique(row, return_inverse=True)[1] % 2 == self.half for row in groups])

    def update(self, result: HoldoutResult, outputs: np.ndarray, epoch: int) -> None:
        shares = result.shares * self.chooses
        shares /= shares.sum(1, keepdims=True).clip(min=1e-30)
        keep = self.compare(replace(result, shares=shares, scores=None), epoch)
        earlier = outputs if self.outputs_ is None else self.outputs_
        self.outputs_ = np.where(keep[:, None, None, None], outputs, earlier)


class KeepBest(EpochChoice):
    """Copies into ``kept`` the members of ``network`` that ``EpochChoice`` would keep.

    Without a holdout, the last epoch is kept.
    """

    def __init__(
        self, network: NetworkGroup, holdout: Holdout | None, settings: TrainSettings
    ) -> None:
        m, exact = network.n_members, settings.keeps_best_epoch
        super().__init__(m, holdout, exact)
        self.kept, self.kept_epochs_ = copy.deepcopy(network), np.zeros(m, dtype=int)
        self.tensors = [
            (member_state(*kept), member_state(*live))
            for kept, live in zip(self.kept.members, network.members, strict=True)
        ]
        self.halves = [HalfChoice(holdout, exact, half) for half in (0, 1)] if holdout else []

    @property
    def cross_fitted(self) -> Tensor | None:
        """Each member's outputs for its holdout, from epochs that other rows chose."""
        if not self.halves or self.halves[0].outputs_ is None:
            return None
        first, second = (torch.tensor(half.outputs_) for half in self.halves)
        is_first = torch.from_numpy(self.halves[0].chooses)[..., None, None]
        return torch.where(is_first, second, first).to(self.kept.device)

    def update(self, forward: Forward, epoch: int) -> dict[str, float]:
        """Validate after an epoch, and return the members' mean loss and score for the history."""
        keep, means = np.ones(len(self.tensors), dtype=bool), {}
        if self.holdout is not None:
            outputs = self.holdout.outputs(forward)
            separate = outputs.float().cpu().numpy()
            if not self.exact and self.holdout.scoring is None:
                outputs = self.holdout.toward_fold_means(outputs)
            result = self.holdout.evaluate(outputs)
            means["valid_loss"] = float(result.losses.mean())
            if result.scores is not None:
                scored = result.scores[~np.isnan(result.scores)]
                means["valid_score"] = float(scored.mean()) if scored.size else math.nan
            keep = self.compare(result, epoch) | (self.kept_epochs_ == 0)
            for half in self.halves:
                half.update(result, separate, epoch)
        self.kept_epochs_[keep] = epoch
        for member in np.flatnonzero(keep):
            kept, current = self.tensors[member]
            torch._foreach_copy_(kept, current)
        return means

    def has_stalled(self, epoch: int, patience: int | str | None) -> bool:
        if isinstance(patience, str):
            return bool(np.mean(epoch > 1.5 * self.good_epochs_ + AUTO_WAIT) >= AUTO_SHARE)
        return patience is not None and epoch - self.improved_epochs_.max() >= patience
