"""Make a pack for later rows: it sees recent rows more often, and no derived features."""

import numpy as np

from sktabembed._fitting.prepared import Prepared
from sktabembed._model.architecture import Architecture
from sktabembed._nn.mlp import PackedMLP
from sktabembed._nn.network import Network

# The oldest row is drawn this many times less often than the latest.
RECENCY = 12.0


def recent_rows(rows: Prepared, train: np.ndarray) -> np.ndarray:
    """Return as many rows as ``train`` has, with recent ones repeated and old ones thinned out."""
    assert rows.given.timeline is not None
    ranks = rows.given.timeline.ranks[rows.origins[train]]
    order = ranks.argsort(kind="stable")
    totals = np.cumsum(RECENCY ** ranks[order])
    places = (np.arange(len(train)) + 0.5) / len(train) * totals[-1]
    return np.asarray(train[order[totals.searchsorted(places)]])


def cut_derived_links(architecture: Architecture, network: Network, rows: Prepared) -> None:
    """Derived features are screened on shuffled rows, and may help only within the period."""
    if isinstance(backbone := network.backbone, PackedMLP) and backbone.sparse:
        is_derived = np.r_[rows.encoder.is_derived, [False] * architecture.n_components]
        inputs = np.flatnonzero(is_derived[architecture.input_features(rows.encoder)])
        backbone.get_parameter("layers.0.weight").data[:, inputs] = 0
