"""Choose the temperature of a classifier's averaged members."""

import numpy as np

from sktabembed._nn.links import pool_heads
from sktabembed._nn.network import Network
from sktabembed._training.holdout import Holdout

# Averaging very many members softens their probabilities about as much as this temperature does.
AVERAGING_EFFECT = 1.4


def ensemble_temperature(network: Network, holdout: Holdout, members: np.ndarray) -> float:
    """Return what to divide the logits by; ``members`` holds each member's own temperature."""
    if holdout.is_shared:
        outputs = holdout.outputs(network).transpose(0, 2)
        pooled = (pool_heads(outputs / t, holdout.coding.link) for t in holdout.temperatures)
        losses = [holdout.losses(one.expand(len(members), -1, -1, -1))[0].item() for one in pooled]
        return float(holdout.temperatures[np.argmin(losses)])
    # No row is held out by all, so the average cannot be measured, only its members.
    typical = np.exp(np.log(members).mean())
    return max(1.0, float(typical / AVERAGING_EFFECT ** (1 - 1 / len(members))))
