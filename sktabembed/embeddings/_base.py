"""The base class of the built-in embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from sklearn.base import BaseEstimator
from torch import nn

from sktabembed._members import MEMBERS, MemberSettings
from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.layers import draw_seed
from sktabembed._nn.rebuilt import Rebuilt
from sktabembed._parameters import MAX_WIDTH, check_flag, check_number, check_size
from sktabembed.embeddings._sharing import check_sharing, find_groups

LAYERS = ("L0", "L", "L0R", "LR", "LRLR")


class EmbeddingSizes(NamedTuple):
    d_embedding: int
    n_thresholds: int
    n_knots: int


def auto_sizes(n_features: int) -> EmbeddingSizes:
    """Return the default sizes, which shrink as the features grow in number, to bound the cost."""
    if n_features <= 12:
        return EmbeddingSizes(16, 64, 160)
    if n_features <= 24:
        return EmbeddingSizes(12, 48, 96)
    return EmbeddingSizes(8, 48, 64) if n_features <= 200 else EmbeddingSizes(4, 24, 32)


def choose_width(d_embedding: int | str, n_features: int) -> int:
    return auto_sizes(n_features).d_embedding if isinstance(d_embedding, str) else int(d_embedding)


@dataclass(frozen=True, kw_only=True, eq=False)
class EmbeddingInfo:
    """The information passed to an embedding's ``build``.

    Attributes
    ----------
    n_features : int
        The number ``k`` of features to embed.
    X : ndarray of shape (n_rows, n_features) or None
        Scaled training rows, with missing values imputed; a sample of them if there are very many.
    y : ndarray of shape (n_rows, n_targets) or None
        Their standardised targets, or their class indices.
    is_classification : bool
    """

    n_features: int
    X: np.ndarray | None = field(default=None, repr=False)
    y: np.ndarray | None = field(default=None, repr=False)
    is_classification: bool = False


@dataclass(frozen=True)
class Sample:
    """The rows that an embedding may look at before training."""

    info: EmbeddingInfo
    member_rows: list[np.ndarray | slice]
    """Which of them each member trains on."""
    seed: int
    bounded: bool = False
    """Whether all values, those at prediction too, lie in [-1, 1]."""
    columns: tuple[np.ndarray, int] | None = None
    """The position of each feature's column (derived ones have none), and the number of columns."""
    members: Sequence[MemberSettings] = MEMBERS[:1]


Plan = dict[str, Any]


@dataclass(kw_only=True, eq=False, repr=False)
class Embedding(BaseEstimator):
    """Describes an embedding. Building it takes two steps, so that a stored model needs no rows.

    ``_plan`` reduces what depends on the data to plain values, and ``_pack`` builds from those.
    """

    d_embedding: int | str = "auto"
    skip: bool = False
    sharing: Any = "private"
    n_groups: float = 0.5
    learning_rate_factor: float = 3.0

    @property
    def _has_target_bins(self) -> bool:
        return False

    def build(self, info: EmbeddingInfo) -> nn.Module:
        """Return a module from ``(n, k)`` to ``(n, k, d)``, drawn from torch's global seed."""
        self._check()
        seed = draw_seed(torch.default_generator)
        plan = self._plan(Sample(info, [slice(None)], seed))
        return self._rebuild(plan, choose_width(self.d_embedding, info.n_features), seed)

    def _rebuild(self, plan: Plan, d: int, seed: int) -> nn.Module:
        spec = EmbeddingSpec(torch.Generator().manual_seed(seed), 1, plan["groups"], d)
        return Rebuilt(self._pack(spec, plan), self, plan, d, seed)

    def _check(self) -> None:
        check_size("d_embedding", self.d_embedding, MAX_WIDTH, also=["auto"])
        check_flag("skip", self.skip)
        check_number("learning_rate_factor", self.learning_rate_factor)
        check_sharing(self.sharing, self.n_groups, binned=self._has_target_bins)

    def _plan(self, sample: Sample) -> Plan:
        return {"groups": self._groups(sample)}

    def _pack(self, spec: EmbeddingSpec, plan: Plan) -> nn.Module:
        raise NotImplementedError

    def _groups(self, sample: Sample, bin_counts: np.ndarray | None = None) -> list[int]:
        info = sample.info
        return find_groups(
            self.sharing,
            self.n_groups,
            info.n_features,
            X=info.X,
            columns=sample.columns,
            bin_counts=bin_counts,
            seed=sample.seed,
        )
