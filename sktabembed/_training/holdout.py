"""Measure each member on the rows that it holds out."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sktabembed._columns.targets import Coding
from sktabembed._model.model import rows_at_once
from sktabembed._nn.links import apply_link, pool_heads
from sktabembed._nn.network import Network
from sktabembed._training.batches import Rows
from sktabembed._training.losses import RowLoss
from sktabembed._training.scoring import apply_scorer

TEMPERATURES = 1.2 ** np.arange(16)
FLOAT32_MAX = torch.finfo(torch.float32).max


@dataclass(frozen=True)
class Scoring:
    """A user's scorer, and what it is to see for every encoded row."""

    scorer: Any
    y: np.ndarray
    weights: np.ndarray | None


@dataclass(frozen=True)
class Verdict:
    """How each member does on its holdout, at the temperature that suits them all best."""

    row_losses: np.ndarray
    shares: np.ndarray
    """Each row's share of its member's loss; like ``row_losses``, of shape ``(m, n)``."""
    temperature: float
    scores: np.ndarray | None

    @property
    def losses(self) -> np.ndarray:
        return (self.row_losses * self.shares).sum(1)

    def standard_errors(self, values: np.ndarray) -> np.ndarray:
        """Return those of the weighted means of ``values``, one a member."""
        deviations = values - (values * self.shares).sum(1, keepdims=True)
        return np.sqrt(((self.shares * deviations) ** 2).sum(1))


class Holdout:
    def __init__(
        self,
        rows: Rows,
        members: list[np.ndarray],
        coding: Coding,
        row_loss: RowLoss,
        scoring: Scoring | None,
        calibrate: bool,
    ) -> None:
        self.rows, self.members, self.coding = rows, members, coding
        self.row_loss, self.scoring = row_loss, scoring
        self.temperatures = TEMPERATURES if calibrate else TEMPERATURES[:1]
        # Shorter holdouts are padded with repeats, which get no weight.
        longest = max(map(len, members))
        self.index = torch.from_numpy(np.stack([np.resize(own, longest) for own in members]))
        self.index = self.index.to(rows.home)
        self.target, weights = rows.labels(self.index)
        real = np.arange(longest) < np.array([[len(own)] for own in members])
        weights = weights * torch.from_numpy(real).to(weights.device)
        self.shares = weights / weights.sum(1, keepdim=True)

    @property
    def is_shared(self) -> bool:
        return all(np.array_equal(own, self.members[0]) for own in self.members)

    @torch.no_grad()
    def outputs(self, network: Network) -> Tensor:
        """Return shape ``(m, n, 1, d_out)``."""
        network.eval()
        pieces = self.index.split(rows_at_once(network.device), dim=1)
        outputs = torch.cat([network(self.rows.take(index).inputs) for index in pieces], dim=1)
        return pool_heads(outputs, self.coding.link, self.coding.n_quantiles)

    def judge(self, network: Network, *, scored: bool = True) -> Verdict:
        outputs = self.outputs(network)
        rows = torch.stack([self._row_losses(outputs / t) for t in self.temperatures])
        # One temperature for all: a small holdout with no mistakes in it would ask for none.
        best = int((rows * self.shares).sum((1, 2)).argmin())
        row_losses = rows[best].nan_to_num(nan=FLOAT32_MAX)
        temperature, scores = float(self.temperatures[best]), None
        if scored and self.scoring is not None:
            scores = self._scores(self.scoring, outputs / temperature)
        shares = self.shares.cpu().numpy()
        return Verdict(row_losses.cpu().double().numpy(), shares, temperature, scores)

    def losses(self, outputs: Tensor) -> Tensor:
        return (self._row_losses(outputs) * self.shares).sum(1)

    def _row_losses(self, outputs: Tensor) -> Tensor:
        return self.row_loss(outputs, self.target[:, :, None])[..., 0]

    def _scores(self, scoring: Scoring, outputs: Tensor) -> np.ndarray:
        """A member whose rows cannot be scored, as by AUC if they are of one class, gets NaN."""
        scores, failure = np.full(len(self.members), np.nan), None
        for member, own in enumerate(self.members):
            logits = outputs[member, : len(own), 0]
            linked = apply_link(logits, self.coding.link, self.coding.n_quantiles)
            predictions = self.coding.decode(linked.cpu().numpy())
            weights = None if scoring.weights is None else scoring.weights[own]
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    scores[member] = apply_scorer(
                        scoring.scorer, self.coding, predictions, scoring.y[own], weights
                    )
            except (ValueError, AttributeError) as error:
                failure = error
        if failure is not None and np.isnan(scores).all() and outputs.isfinite().all():
            raise ValueError(
                f"scoring={scoring.scorer!r} cannot score the held-out rows ({failure}). Choose a "
                "scorer for this kind of target, or a cv whose holdouts have every class."
            ) from failure
        return scores
