"""One packed network as the kernel sees it: flat arrays, with a row for each member."""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from sktabembed._nn.mlp import PackedMLP
from sktabembed._nn.network import Network
from sktabembed._training.compiled import layout
from sktabembed._training.step import BETA_1, OptimizerSettings


class FlatPack:
    """It shares its arrays with the parameters of ``network`` and of its moving average."""

    def __init__(
        self,
        network: Network,
        averaged: Network,
        settings: OptimizerSettings,
        max_rows: int,
        seed: int,
    ) -> None:
        m, self.network = network.n_members, network
        self.values = layout.flatten(network)
        self.averages = self.values if averaged is network else layout.flatten(averaged)
        self.moments = layout.zeros(m, 2, self.values.shape[1])
        self.fields = layout.describe(network)
        # Dropout masks are windows on this, as in ``_nn.layers.Dropout``.
        size = 2 * max_rows * self.fields["widths"][1:-1].sum() + 4096
        self.noise = np.random.default_rng(seed).integers(2**16, size=size, dtype=np.uint16)
        self.fields |= {"factors": _factors(network, settings), "noise": self.noise}
        self.fields |= {"beta_1": BETA_1, "beta_2": settings.beta_2}
        self.jobs = np.zeros(m, layout.JOB)
        """What every call for a member has in common."""
        arrays = {"parameters": self.values, "averages": self.averages}
        arrays |= {"means": self.moments[:, 0], "squares": self.moments[:, 1]}
        layout.fill(self.jobs, self.fields, arrays)
        self.jobs["dropout"] = np.resize(cast(PackedMLP, network.backbone).dropout.rate, m)
        self.jobs["n_tanh"] = self.jobs["n_units"] - getattr(network.embedding, "n_periodic", 0)

    def adam_states(self, n_steps: int) -> list[dict[str, Tensor]]:
        """Return views of each parameter's state, in the form that torch's AdamW has."""
        means, squares = (layout.views_of(self.moments[:, i], self.network) for i in (0, 1))
        count = torch.tensor(n_steps, dtype=torch.float32, device="cpu")
        pairs = zip(means, squares, strict=True)
        return [{"step": count.clone(), "exp_avg": a, "exp_avg_sq": b} for a, b in pairs]


def _factors(network: Network, settings: OptimizerSettings) -> np.ndarray:
    """Return each parameter's factor on the learning rate, and its weight decay."""
    factors = {
        parameter: (group["factor"], settings.weight_decay * group["decays"])
        for group in network.parameter_groups(settings.embedding_rate)
        for parameter in group["params"]
    }
    return np.array([factors[parameter] for parameter in network.parameters()], dtype=np.float32)
