"""Evaluate each member on its validation rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from sktabembed._model.pack import rows_at_once
from sktabembed._nn.inputs import Batch
from sktabembed._nn.network import apply_link, average_heads
from sktabembed._targets.transforms import TargetTransform
from sktabembed._training.batches import DeviceRows
from sktabembed._training.losses import RowLoss
from sktabembed._training.scoring import Scoring

# What a classifier's logits may be divided by, to soften its probabilities.
TEMPERATURES = 1.2 ** np.arange(16)
# How far `toward_fold_means` goes, and the fewest held-out rows that it needs.
FOLD_MEAN_SHARE, MIN_FOLD_ROWS = 0.5, 200
FLOAT32_MAX = torch.finfo(torch.float32).max

# A network in evaluation mode, or a faster way to its outputs.
Forward = Callable[[Batch], Tensor]


@dataclass(frozen=True)
class HoldoutResult:
    """How each member does on its holdout, at the temperature that suits them all best."""

    row_losses: np.ndarray
    shares: np.ndarray
    """Each row's share of its member's loss; like ``row_losses``, of shape ``(m, n)``."""
    temperatures: np.ndarray
    scores: np.ndarray | None

    @property
    def losses(self) -> np.ndarray:
        return (self.row_losses * self.shares).sum(1)


class Holdout:
    """``members`` has, for each member, the positions of its validation rows among ``rows``."""

    def __init__(
        self,
        rows: DeviceRows,
        members: list[np.ndarray],
        target_transform: TargetTransform,
        row_loss: RowLoss,
        scoring: Scoring | None,
        calibrate: bool,
        factors: Sequence[np.ndarray | None] = (),
        groups: np.ndarray | None = None,
        packs: Sequence[slice] = (slice(None),),
    ) -> None:
        """A member's ``factors``, if it has any, multiply the weights of its rows."""
        self.rows, self.members, self.target_transform = rows, members, target_transform
        self.row_loss, self.scoring = row_loss, scoring
        self.temperatures = TEMPERATURES if calibrate else TEMPERATURES[:1]
        # Shorter holdouts are padded with repeats, which get no weight.
        longest = max(map(len, members))
        self.index = torch.from_numpy(np.stack([np.resize(held, longest) for held in members]))
        self.index = self.index.to(rows.stored_on)
        self.packs = packs
        """The members of each pack, which share a temperature."""
        self.groups = groups
        """Each row's group, which it shares with the rows that are like it, such as its copies."""
        self.target, weights = rows.labels(self.index)
        real = np.arange(longest) < np.array([[len(held)] for held in members])
        real = real.astype(np.float32)
        for member, row_factors in enumerate(factors):
            if row_factors is not None:
                real[member, : len(row_factors)] = row_factors
        weights = weights * torch.from_numpy(real).to(weights.device)
        self.shares = weights / weights.sum(1, keepdim=True)

    @property
    def members_by_fold(self) -> list[list[int]]:
        """The members, grouped by the rows that they hold out."""
        folds: dict[bytes, list[int]] = {}
        for member, rows in enumerate(self.members):
            folds.setdefault(rows.tobytes(), []).append(member)
        return list(folds.values())

    @torch.no_grad()
    def outputs(self, forward: Forward) -> Tensor:
        """Return each member's outputs on its validation rows, of shape ``(m, n, 1, d_out)``."""
        pieces = self.index.split(rows_at_once(self.rows.device), dim=1)
        outputs = torch.cat([forward(self.rows.take(index).inputs) for index in pieces], dim=1)
        return average_heads(outputs, self.target_transform.link, self.target_transform.n_quantiles)

    def toward_fold_means(self, outputs: Tensor) -> Tensor:
        """Move each member's outputs towards the mean of those that share its holdout.

        A mean gains from longer training than its members do, and this shows it. A small holdout
        is too noisy for that.
        """
        if len(self.packs) == 1 or self.index.shape[1] < MIN_FOLD_ROWS:
            return outputs
        outputs = outputs.clone()
        for fold in self.members_by_fold:
            outputs[fold] = outputs[fold].lerp(outputs[fold].mean(0, keepdim=True), FOLD_MEAN_SHARE)
        return outputs

    def evaluate(self, outputs: Tensor) -> HoldoutResult:
        rows = torch.stack([self.row_losses(outputs / t) for t in self.temperatures])
        # One temperature for a whole pack: a small holdout with no mistakes would ask for none.
        totals, best = (rows * self.shares).sum(2).cpu().numpy(), np.zeros(len(outputs), dtype=int)
        for pack in self.packs:
            best[pack] = totals[:, pack].sum(1).argmin()
        row_losses = rows[best.tolist(), range(len(outputs))].nan_to_num(nan=FLOAT32_MAX)
        temperatures, transform, scores = self.temperatures[best], self.target_transform, None
        if self.scoring is not None:
            softened = outputs[:, :, 0] / outputs.new_tensor(temperatures).view(-1, 1, 1)
            linked = apply_link(softened, transform.link, transform.n_quantiles)
            pairs = zip(linked.cpu().numpy(), self.members, strict=True)
            scores = self.scoring.scores([transform.decode(p[: len(h)]) for p, h in pairs])
        losses, shares = row_losses.cpu().double().numpy(), self.shares.cpu().numpy()
        return HoldoutResult(losses, shares, temperatures, scores)

    def losses(self, outputs: Tensor) -> Tensor:
        return (self.row_losses(outputs) * self.shares).sum(1)

    def row_losses(self, outputs: Tensor) -> Tensor:
        return self.row_loss(outputs, self.target[:, :, None])[..., 0]
