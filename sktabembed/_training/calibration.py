"""Decide, from the held-out rows, how the members' predictions are put together."""

from dataclasses import replace

import numpy as np

from sktabembed._nn.links import pool_heads
from sktabembed._nn.network import Network
from sktabembed._training.holdout import TEMPERATURES, Holdout, HoldoutResult
from sktabembed._training.settings import TrainSettings

# Averaging very many members softens their probabilities about as much as this temperature does.
AVERAGING_EFFECT = 1.4
# A member's weight falls as this power of its loss.
WEIGHT_POWER = 4
# The losses must vary this many times as much as chance explains: about 98% sure, for five members.
SIGNIFICANCE = 3
# On fewer rows a lucky holdout has a small loss and a small standard error too.
MIN_COMPARED_ROWS = 200


def calibrate(
    network: Network, holdout: Holdout | None, settings: TrainSettings
) -> tuple[float, np.ndarray]:
    """Return the temperature and the members' weights."""
    equal = np.full(network.n_members, 1 / network.n_members)
    if holdout is None:
        return 1.0, equal
    result = holdout.evaluate(network.eval(), scored=False)
    weights = member_weights(result) if settings.weigh_members else equal
    if settings.shrinks_predictions:
        result = replace(result, temperature=shrinkage(network, holdout))
    return ensemble_temperature(network, holdout, result), weights


def shrinkage(network: Network, holdout: Holdout) -> float:
    """Return the divisor that suits single members; ``ensemble_temperature`` then lowers it."""
    outputs = holdout.outputs(network)
    losses = [holdout.losses(outputs / t).sum().item() for t in TEMPERATURES]
    return float(TEMPERATURES[np.argmin(losses)])


def ensemble_temperature(network: Network, holdout: Holdout, result: HoldoutResult) -> float:
    """Return what to divide the outputs by."""
    m = network.n_members
    if holdout.is_shared and len(holdout.temperatures) > 1:
        outputs = holdout.outputs(network).transpose(0, 2)
        pooled = (
            pool_heads(outputs / t, holdout.target_transform.link) for t in holdout.temperatures
        )
        losses = [holdout.losses(one.expand(m, -1, -1, -1))[0].item() for one in pooled]
        return float(holdout.temperatures[np.argmin(losses)])
    # No row is held out by all, so the average cannot be measured, only its members.
    return max(1.0, float(result.temperature / AVERAGING_EFFECT ** (1 - 1 / m)))


def member_weights(result: HoldoutResult) -> np.ndarray:
    """Favour the better members, as far as their losses differ by more than chance.

    The holdouts must be random samples of the same rows. On most tables the weights stay equal.
    """
    losses, equal = result.losses, np.full(len(result.losses), 1 / len(result.losses))
    if result.shares.shape[1] < MIN_COMPARED_ROWS or losses.min() <= 0 or np.ptp(losses) == 0:
        return equal
    chance = np.mean(result.standard_errors(result.row_losses) ** 2)
    trust = max(0, 1 - SIGNIFICANCE * chance / losses.var(ddof=1))
    weights = (1 + trust * (losses / losses.mean() - 1)) ** -WEIGHT_POWER
    return weights / weights.sum()
