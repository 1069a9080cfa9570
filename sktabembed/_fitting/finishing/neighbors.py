"""Choose, on the validation rows, the weight of the nearest training rows' votes."""

import itertools

import numpy as np
import torch
from torch import Tensor

from sktabembed._model.neighbors import PIECE, Index, Neighbors, find_keys
from sktabembed._model.pack import Pack
from sktabembed._nn.links import invert_link
from sktabembed._training.holdout import Holdout

MAX_STORED = 30_000
# The bandwidths to try, as multiples of the typical spread of the neighbours' squared distances.
BANDWIDTHS = (0.03, 0.1, 0.3, 1.0)
WEIGHTS = np.arange(0, 0.85, 0.05)


@torch.no_grad()
def fit_neighbors(
    pack: Pack,
    holdout: Holdout,
    own: Tensor,
    members: list[np.ndarray],
    count: int,
    rng: np.random.Generator,
) -> tuple[Neighbors | None, Tensor]:
    """Return the neighbours, and their votes for the validation rows.

    ``own`` are the members' predictions for those rows. Neighbours that do not improve on them are
    returned as ``None``, so that no rows are stored in vain.
    """
    network, transform = pack.network, pack.target_transform
    link, d_out = transform.link, transform.n_outputs
    stored = np.sort(rng.permutation(np.unique(np.concatenate(members)))[:MAX_STORED])
    rows = holdout.rows.take(torch.from_numpy(stored).to(holdout.rows.stored_on))
    # While choosing, a member may consult only the rows that it was trained on.
    allowed = torch.from_numpy(np.stack([np.isin(stored, own) for own in members]))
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
        blend = own.lerp(votes[choice[1]], float(choice[0]))
        return holdout.losses(invert_link(blend, link)).mean().item()

    weight, bandwidth = min(itertools.product(WEIGHTS, BANDWIDTHS), key=loss)
    neighbors.weight, neighbors.bandwidths = float(weight), bandwidth * spreads
    return neighbors if weight else None, votes[bandwidth]
