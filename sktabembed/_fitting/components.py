"""Start a network's components from the principal components of the numbers."""

import numpy as np
import torch
from sklearn.utils.extmath import randomized_svd

from sktabembed._fitting.prepared import Prepared
from sktabembed._nn.layers import Dense
from sktabembed._nn.network import Network
from sktabembed._pools import one_blas_thread

MAX_SAMPLED_ROWS = 5000
# A component with this standard deviation is spread about evenly over [-1, 1] by tanh.
SPREAD = 0.8
# A direction with less than this share of the first one's spread is not magnified further.
MIN_SPREAD = 0.03


@one_blas_thread()
def start_components(network: Network, rows: Prepared, seed: int) -> None:
    if not isinstance(projection := network.inputs.projection, Dense):
        return
    chosen = np.random.default_rng(seed).permutation(rows.n_trained)[:MAX_SAMPLED_ROWS]
    X = rows.encoded.skip[chosen].astype(np.float64)
    center, scale = X.mean(axis=0), X.std(axis=0).clip(min=1e-6)
    _, spreads, directions = randomized_svd(
        (X - center) / scale, projection.weight.shape[2], random_state=0
    )
    spreads = spreads.clip(min=MIN_SPREAD * spreads[0] + 1e-6) / np.sqrt(len(X))
    weight = SPREAD * directions.T / spreads / scale[:, None]
    # With fewer rows than components, the others keep their random start.
    projection.weight.data[:, :, : len(spreads)] = torch.from_numpy(weight)
    projection.bias.data[:, :, : len(spreads)] = torch.from_numpy(-center @ weight)
