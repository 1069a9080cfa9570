"""Decide, from the validation rows, how the predictions of a pack's members are put together."""

import itertools

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from sktabembed._fitting.rows import Prepared
from sktabembed._fitting.scores import mean_weights, truth_of
from sktabembed._model.pack import PIECE, Index, Neighbors, Pack, find_keys
from sktabembed._nn.network import apply_link, average_heads, invert_link
from sktabembed._training.holdout import TEMPERATURES, Holdout

# Averaging very many members softens their probabilities about as much as this temperature does.
AVERAGING_EFFECT = 1.4
# The fewest validation rows on which members are weighted. With fewer, the weights stay equal.
MIN_COMPARED_ROWS = 200
# The standard errors needed for a significant gain over the mean, and for a rank correlation.
CLEAR_GAIN, CLEAR_ORDER = 2.0, 3.0
# A gain of this share of the mean's loss needs no test.
LARGE_GAIN = 0.3
MAX_STORED = 30_000
# The neighbours' bandwidths to try, as multiples of the typical spread of their squared distances.
BANDWIDTHS = (0.03, 0.1, 0.3, 1.0)
WEIGHTS = np.arange(0, 0.85, 0.05)


def calibrate(
    pack: Pack,
    rows: Prepared,
    loss: object,
    n_neighbors: int,
    holdout: Holdout | None,
    cross_fitted: Tensor | None,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Set the pack's temperature, weights and neighbours, and return its out-of-fold predictions.

    The first come from the kept epochs, and the second from the ``cross_fitted`` outputs.
    """
    transform = rows.target_transform
    if holdout is None:
        return [np.full((len(rows.target), transform.n_outputs), np.nan)] * 2
    outputs, votes = holdout.outputs(pack.network), None
    shrinks = rows.has_random_holdouts and loss == "squared_error"
    pack.temperature = _temperature(holdout, outputs, shrinks)
    linked = apply_link(outputs / pack.temperature, transform.link, transform.n_quantiles)
    if rows.has_random_holdouts and loss in ("squared_error", "log_loss"):
        pack.member_weights = _member_weights(rows, holdout, linked[:, :, 0].cpu().numpy())
    if n_neighbors:
        members = [split.train for split in rows.splits]
        pack.neighbors, votes = _fit_neighbors(pack, holdout, linked, members, n_neighbors, rng)
    found = []
    for one in (outputs, outputs if cross_fitted is None else cross_fitted):
        linked = apply_link(one / pack.temperature, transform.link, transform.n_quantiles)
        if pack.neighbors is not None and votes is not None:
            linked = linked.lerp(votes, pack.neighbors.weight)
        pairs = zip(linked[:, :, 0].cpu().numpy(), holdout.members, strict=True)
        found.append(rows.out_of_fold([p[: len(held)] for p, held in pairs], pack.member_weights))
    return found


def _member_weights(rows: Prepared, holdout: Holdout, predicted: np.ndarray) -> np.ndarray:
    """Weigh the members that share a holdout against each other. The others count equally."""
    weights = np.full(len(predicted), 1 / len(predicted))
    for peers in holdout.members_by_fold if predicted.shape[1] >= MIN_COMPARED_ROWS else ():
        held = holdout.members[peers[0]]
        errors = predicted[peers, : len(held)] - truth_of(rows.target_transform, rows.target[held])
        shares = holdout.shares[peers[0], : len(held)].cpu().numpy()
        weights[peers] *= len(peers) * mean_weights(errors, shares)
    return weights


def _temperature(holdout: Holdout, outputs: Tensor, shrinks: bool) -> float:
    """Return the temperature that divides the outputs. ``shrinks`` gives a regressor one too."""
    m, link = len(outputs), holdout.target_transform.link
    if len(holdout.members_by_fold) == 1 and len(holdout.temperatures) > 1:
        means = (average_heads(outputs.transpose(0, 2) / t, link) for t in holdout.temperatures)
        losses = [holdout.losses(one.expand(m, -1, -1, -1))[0].item() for one in means]
        return float(holdout.temperatures[np.argmin(losses)])
    # No row is held out by all, so the average cannot be measured, only its members.
    single = _shrinkage(holdout, outputs) if shrinks else holdout.evaluate(outputs).temperatures[0]
    return max(1.0, float(single / AVERAGING_EFFECT ** (1 - 1 / m)))


def _shrinkage(holdout: Holdout, outputs: Tensor) -> float:
    """Return the temperature that minimises the squared error of a regressor's single members."""
    if _ranks_agree(outputs[:, :, 0].cpu().numpy(), holdout):
        return 1.0  # Ignore the squared error here, since one outlier can dominate it.
    rows = np.stack([holdout.row_losses(outputs / t).cpu().numpy() for t in TEMPERATURES])
    shares = holdout.shares.cpu().numpy()
    best = int((rows * shares).sum((1, 2)).argmin())
    # If the gain over predicting the mean is not significant, shrink as far as possible.
    gains = (rows[-1] - rows[best]) * shares
    is_clear = gains.sum() > CLEAR_GAIN * np.sqrt(gains.size) * gains.std()
    # A target that is nearly always the same has its whole gain in a few rows.
    is_clear |= gains.sum() > LARGE_GAIN * (rows[-1] * shares).sum()
    return float(TEMPERATURES[best if is_clear else -1])


def _ranks_agree(outputs: np.ndarray, holdout: Holdout) -> bool:
    """Whether, for some target, the order of the predictions is clearly better than chance."""
    pair = outputs, holdout.target.cpu().numpy()
    a, b = (rankdata(values, axis=1) - (values.shape[1] + 1) / 2 for values in pair)
    correlations = (a * b).sum((0, 1)) / np.sqrt((a**2).sum((0, 1)) * (b**2).sum((0, 1)) + 1)
    n_rows = sum(len(holdout.members[peers[0]]) for peers in holdout.members_by_fold)
    return bool(correlations.max() * np.sqrt(n_rows) > CLEAR_ORDER)


@torch.no_grad()
def _fit_neighbors(
    pack: Pack,
    holdout: Holdout,
    predicted: Tensor,
    members: list[np.ndarray],
    count: int,
    rng: np.random.Generator,
) -> tuple[Neighbors | None, Tensor]:
    """Return the neighbours, and their votes for the validation rows.

    Neighbours that do not improve on what the members ``predicted`` for those rows are
    returned as ``None``, so that no rows are stored in vain.
    """
    network, transform = pack.network, pack.target_transform
    link, d_out = transform.link, transform.n_outputs
    stored = np.sort(rng.permutation(np.unique(np.concatenate(members)))[:MAX_STORED])
    rows = holdout.rows.take(torch.from_numpy(stored).to(holdout.rows.stored_on))
    # While choosing, a member may consult only the rows that it was trained on.
    allowed = torch.from_numpy(np.stack([np.isin(stored, train) for train in members]))
    count = min(count, int(allowed.sum(1).min()))
    arrays = [tensor.cpu().numpy() for tensor in (*rows.inputs, rows.target, rows.weights)]
    neighbors = Neighbors(arrays[:4], arrays[4], arrays[5], count, np.empty(0), 0.0)
    known = Index(neighbors.keys(network), allowed.to(network.device))
    pieces = [
        known.nearest(find_keys(network, holdout.rows.take(index).inputs), count)
        for index in holdout.index.split(PIECE, dim=1)
    ]
    distances, index = (torch.cat(parts, dim=1) for parts in zip(*pieces, strict=True))
    spreads = distances[..., -1].median(dim=1).values.clamp(min=1e-6).cpu().numpy()
    votes = {
        b: neighbors.vote(distances, index, b * spreads, d_out)[:, :, None] for b in BANDWIDTHS
    }

    def loss(choice: tuple[float, float]) -> float:
        blend = predicted.lerp(votes[choice[1]], float(choice[0]))
        return holdout.losses(invert_link(blend, link)).mean().item()

    weight, bandwidth = min(itertools.product(WEIGHTS, BANDWIDTHS), key=loss)
    neighbors.weight, neighbors.bandwidths = float(weight), bandwidth * spreads
    return neighbors if weight else None, votes[bandwidth]
