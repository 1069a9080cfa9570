"""One-hot inputs for some levels only, beside a lookup table for all of them."""

from collections.abc import Iterable

import torch
from numpy import ndarray
from torch import Tensor

from sktabembed._nn.categories import OneHot


class FirstLevels(OneHot):
    """One-hot inputs for the first ``count`` levels of each category. Later ones are unknown."""

    def __init__(self, frequencies: Iterable[ndarray], count: int) -> None:
        super().__init__([shares[:count].tolist() for shares in frequencies])
        self.count = count

    def forward(self, codes: Tensor) -> Tensor:
        return super().forward(torch.where(codes < self.count, codes, -1))
