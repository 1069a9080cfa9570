"""Widen the scale of a target that has moved too far for a network's outputs to follow."""

from dataclasses import replace
from typing import Any

import numpy as np

from sktabembed._columns.profiles import MIN_ROWS
from sktabembed._model.pack import Pack
from sktabembed._nn.members import load_weights, weights_of
from sktabembed._targets.transforms import TargetTransform, ValueTransform
from sktabembed._warnings import warn

# A target has moved if this share of a chunk is this many standard deviations from its centre.
FAR_SHARE, FAR_TARGET = 0.2, 20


def wider_scale(transform: TargetTransform, y: np.ndarray) -> np.ndarray | None:
    """Return each target's scale for the chunk ``y``, or ``None`` if all can stay."""
    if not isinstance(transform, ValueTransform) or len(y) < MIN_ROWS:
        return None
    reach = np.quantile(np.abs(y.reshape(len(y), -1) - transform.center), 1 - FAR_SHARE, axis=0)
    is_far = reach > FAR_TARGET * transform.scale
    if is_far.any():
        warn(
            "Much of y lies far from the values that the model started with. It is learnt as it "
            "is, so if its unit has changed, convert it back and start afresh."
        )
    # Behind a logarithm or an asinh, a far target is still within reach.
    is_far &= transform.link != "log"
    is_far[transform.asinh_targets] = False
    return np.where(is_far, reach, transform.scale) if is_far.any() else None


def rescale_target(pack: Pack, state: dict[str, Any], scale: np.ndarray) -> dict[str, Any]:
    """Give ``pack`` this target scale and shrink its head to match. Return the new ``state``."""
    transform = pack.target_transform
    assert isinstance(transform, ValueTransform)
    factors = np.divide(transform.scale, scale, out=np.ones_like(scale), where=scale > 0)
    by_output = factors.repeat(transform.n_quantiles).astype(np.float32)

    def shrunk(weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        head = (name for name in weights if name.startswith("backbone.head."))
        return weights | {name: weights[name] * by_output for name in head}

    pack.target_transform = replace(transform, scale=scale)
    load_weights(pack.network, shrunk(weights_of(pack.network)))
    if "weights" in state:
        state = state | {"weights": shrunk(state["weights"])}
    if state.get("huber_delta") is not None:
        state = state | {"huber_delta": state["huber_delta"] * factors.astype(np.float32)}
    return state
