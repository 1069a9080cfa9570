"""From ``random_state`` to the random numbers of a fit."""

from typing import Any

import numpy as np
from sklearn.utils import check_random_state


class Seeds:
    """A separate generator for each purpose, so that changing the network keeps the same splits."""

    def __init__(self, entropy: int) -> None:
        self.entropy = entropy
        self.splits, self.batches, seeds, self.sample = np.random.default_rng(entropy).spawn(4)
        self.network = int(seeds.integers(2**31))
        """The seed of the starting weights and the dropout."""


def draw_entropy(random_state: Any) -> int:
    if random_state is None:  # Fresh entropy: NumPy's global generator is not ours to advance.
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise ValueError(f"random_state={random_state!r} is not a seed: {error}") from error
