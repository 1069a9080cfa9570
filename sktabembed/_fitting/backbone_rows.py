"""Give a new backbone the training rows: RealMLP initialises from them, and TabR stores them."""

import numpy as np
import torch

from sktabembed._fitting.prepared import Prepared
from sktabembed._model.architecture import Architecture
from sktabembed._nn.inputs import Batch
from sktabembed._nn.network import Network
from sktabembed._nn.realmlp import ScaledDense
from sktabembed._nn.tabr import Context, PackedTabR

# The most rows from which each member's dense layers are initialised.
MAX_STARTING_ROWS = 1024


def show_rows(architecture: Architecture, network: Network, rows: Prepared, seed: int) -> None:
    """Pass the training rows to a RealMLP or a TabR. Other backbones need none."""
    rng = np.random.default_rng([seed, 1])
    if isinstance(network.backbone, PackedTabR):
        limit = architecture.backbone._row_limit(rows.encoded.n_features)
        network.backbone.context = _context(rows, limit, rng)
    # Search all the modules, since a user's subclass may have wrapped these layers.
    if layers := [part for part in network.modules() if isinstance(part, ScaledDense)]:
        _start_layers(network, layers, rows, rng)


def row_identities(rows: Prepared) -> np.ndarray:
    """Return an identity for each row or group. Rows that share one never retrieve each other."""
    identities = np.arange(len(rows.target))
    if rows.given.clusters is not None:
        own = rows.given.clusters[rows.origins[: rows.n_trained]]
        groups = np.unique(own, return_inverse=True)[1]
        # A member that trains on a single group would have no neighbours to learn from.
        if all(np.ptp(groups[split.train]) for split in rows.splits):
            identities[: rows.n_trained] = groups
    return identities


def _context(rows: Prepared, limit: int, rng: np.random.Generator) -> Context:
    # Shuffle even if all rows are kept, since the order breaks ties between equal rows.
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
    """Run the network once, initialising each layer from its input just before it is applied."""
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
