"""Show a new backbone the training rows: RealMLP starts from them, and TabR stores them."""

import numpy as np
import torch

from sktabembed._fitting.preparation import Prepared
from sktabembed._model.architecture import Architecture
from sktabembed._nn.inputs import Batch
from sktabembed._nn.network import Network
from sktabembed._nn.realmlp import ScaledDense
from sktabembed._nn.tabr import Context, PackedTabR

# Each member's dense layers start from this many of its rows at most.
MAX_STARTING_ROWS = 1024


def show_rows(architecture: Architecture, network: Network, rows: Prepared, seed: int) -> None:
    """Do nothing for a backbone that needs no rows."""
    rng = np.random.default_rng([seed, 1])
    if isinstance(network.backbone, PackedTabR):
        limit = architecture.backbone._row_limit(rows.encoded.n_features)
        network.backbone.context = _context(rows, limit, rng)
    # They are sought, since a user's subclass may have wrapped them.
    if layers := [part for part in network.modules() if isinstance(part, ScaledDense)]:
        _start_layers(network, layers, rows, rng)


def row_identities(rows: Prepared) -> np.ndarray:
    """Give one number to the rows that must not retrieve each other: a group, or a single row."""
    identities = np.arange(len(rows.target))
    if rows.given.groups is not None:
        own = rows.given.groups[rows.origins[: rows.n_trained]]
        groups = np.unique(own, return_inverse=True)[1]
        # A member with one group would never learn what to make of a neighbour.
        if all(np.ptp(groups[split.train]) for split in rows.splits):
            identities[: rows.n_trained] = groups
    return identities


def _context(rows: Prepared, limit: int, rng: np.random.Generator) -> Context:
    # In a random order even if all are kept, since the order decides among rows that are alike.
    stored = rng.choice(rows.n_trained, min(rows.n_trained, limit), replace=False)
    return Context(
        list(rows.encoded.take(stored)),
        rows.target[stored],
        rows.weights[stored],
        np.stack([np.isin(stored, split.train) for split in rows.splits]),
        row_identities(rows)[stored],
    )


def _start_layers(
    network: Network, layers: list[ScaledDense], rows: Prepared, rng: np.random.Generator
) -> None:
    """Run the network once, and start each layer from its input just before it is applied."""
    members = [np.sort(split.train) for split in rows.splits]
    count = min(MAX_STARTING_ROWS, *map(len, members))
    index = np.stack([rng.choice(own, count, replace=False) for own in members])
    *floats, codes = map(torch.from_numpy, rows.encoded.take(index))
    draws = torch.Generator().manual_seed(int(rng.integers(2**31)))
    hooks = [
        layer.register_forward_pre_hook(lambda own, inputs: own.start(inputs[0], draws))
        for layer in layers
    ]
    with torch.no_grad():
        network.eval()(Batch._make([*(part.float() for part in floats), codes]))
    network.train()
    for hook in hooks:
        hook.remove()
