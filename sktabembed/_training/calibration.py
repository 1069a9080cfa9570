"""Decide, from the held-out rows, how the members' predictions are put together."""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls
from scipy.stats import rankdata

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
# The ridge of a blend, as a multiple of its members' disagreement, is RIDGE + RIDGE_ROWS / rows.
RIDGE, RIDGE_ROWS = 0.03, 150
MIN_DISAGREEMENT = 1e-9
# In standard errors.
CLEAR_GAIN, CLEAR_ORDER = 1.0, 3.0


def calibrate(
    network: Network, holdout: Holdout | None, settings: TrainSettings
) -> tuple[float, np.ndarray]:
    """Return the temperature and the members' weights."""
    equal = np.full(network.n_members, 1 / network.n_members)
    if holdout is None:
        return 1.0, equal
    result = holdout.evaluate(network.eval(), scored=False)
    if settings.shrinks_predictions:
        result = replace(result, temperature=shrinkage(network, holdout))
    temperature, teams = ensemble_temperature(network, holdout, result), holdout.teams
    if not settings.weigh_members or result.shares.shape[1] < MIN_COMPARED_ROWS:
        return temperature, equal
    if settings.predicts_means and min(map(len, teams)) > 1:
        residuals, weights = holdout.residuals(network, temperature), equal.copy()
        for team in teams:
            weights[team] *= len(team) * blend_weights(residuals[team])
        return temperature, weights
    return temperature, member_weights(result)


def shrinkage(network: Network, holdout: Holdout) -> float:
    """Return the divisor that suits single members; ``ensemble_temperature`` then lowers it."""
    outputs = holdout.outputs(network)
    if ranks_agree(outputs[:, :, 0].cpu().numpy(), holdout):
        return 1.0  # Whatever the squared error says, since one outlier can decide that.
    rows = np.stack([holdout.row_losses(outputs / t).cpu().numpy() for t in TEMPERATURES])
    shares = holdout.shares.cpu().numpy()
    best = int((rows * shares).sum((1, 2)).argmin())
    # What cannot be told from predicting the mean is taken for chance.
    gains = (rows[-1] - rows[best]) * shares
    is_clear = gains.sum() > CLEAR_GAIN * np.sqrt(gains.size) * gains.std()
    return float(TEMPERATURES[best if is_clear else -1])


def ranks_agree(outputs: np.ndarray, holdout: Holdout) -> bool:
    """Whether, for some target, the order of the predictions is clearly better than chance."""
    pair = outputs, holdout.target.cpu().numpy()
    a, b = (rankdata(values, axis=1) - (values.shape[1] + 1) / 2 for values in pair)
    correlations = (a * b).sum((0, 1)) / np.sqrt((a**2).sum((0, 1)) * (b**2).sum((0, 1)) + 1)
    n_rows = sum(len(holdout.members[team[0]]) for team in holdout.teams)
    return bool(correlations.max() * np.sqrt(n_rows) > CLEAR_ORDER)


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


def blend_weights(residuals: np.ndarray) -> np.ndarray:
    """Return the weights, with a sum of 1, that give the mean of some members the least error.

    ``residuals`` are of shape ``(n_members, n_rows, n_outputs)``, on the same rows. A ridge pulls
    the weights together, the more so the fewer rows there are.
    """
    m, n_rows, _ = residuals.shape
    flat = residuals.reshape(m, -1).astype(np.float64)
    products = flat @ flat.T
    disagreement = np.diag(products).mean() - products.mean()
    if not MIN_DISAGREEMENT * products.mean() < disagreement < np.inf:
        return np.full(m, 1 / m)
    return ridge_weights(products, (RIDGE + RIDGE_ROWS / n_rows) * m * disagreement)


def ridge_weights(products: np.ndarray, ridge: float) -> np.ndarray:
    """Return the ``w >= 0`` with a sum of 1 that minimise ``w @ products @ w + ridge * w @ w``."""
    m = len(products)
    products = products + ridge * np.eye(m)
    # Up to a factor, least squares with a last equation for the sum gives the constrained optimum.
    system = np.vstack([np.linalg.cholesky(products / products.max()).T, np.ones(m)])
    weights = nnls(system, np.r_[np.zeros(m), 1])[0]
    return np.asarray(weights / weights.sum())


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
