"""The kinds of tanh MLP that the default model and the ensemble are mixed from."""

import copy
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from typing import Any

from sktabembed._members import MemberSettings
from sktabembed._model.architecture import Architecture


@dataclass(frozen=True)
class Recipe:
    """What one pack makes of the parameters that the user has left at ``"auto"``."""

    name: str
    members: Sequence[MemberSettings]
    """They are taken in turn."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """Those of ``TanhEmbedding`` and ``MLP``."""
    n_components: int = 0
    takes_logarithm: bool = False
    rate_factor: float = 1.0
    decay_factor: float = 1.0
    """Factors on the MLP's usual learning rate and weight decay."""

    def pack(self, base: Architecture, automatic: Collection[str], n_members: int) -> Architecture:
        """Return the ``base`` with this recipe's values for the ``automatic`` parameters."""
        parts = {"embedding": copy.copy(base.embedding), "backbone": copy.copy(base.backbone)}
        for part in parts.values():
            names = self.parameters.keys() & automatic & vars(part).keys()
            vars(part).update({name: self.parameters[name] for name in names})
        return replace(
            base,
            **parts,
            members=list(islice(cycle(self.members), n_members)),
            n_components=self.n_components,
            takes_logarithm=self.takes_logarithm,
            rate_factor=self.rate_factor if "learning_rate" in automatic else 1.0,
            decay_factor=self.decay_factor if "weight_decay" in automatic else 1.0,
        )


def _recipe(
    name: str,
    widths: list[int],
    sizes: tuple[int, int, int],
    slopes: tuple[float, float],
    **others: Any,
) -> Recipe:
    members = [
        MemberSettings(
            slopes[i], 0.25, (0.5, 2)[i], (0.05, 0.15)[i], (0.5, 0.75)[i], (3, 1)[i], (2, 1)[i]
        )
        for i in range(2)
    ]
    parameters = dict(zip(("n_thresholds", "n_knots", "d_embedding"), sizes, strict=True))
    return Recipe(name, members, {"hidden_layer_sizes": widths} | parameters, **others)


RECENT = _recipe("recent", [64, 64], (16, 32, 4), (0.5, 2))


def mix_for(n_rows: int, n_columns: int) -> tuple[int, list[Recipe]]:
    """Return the number of members in each pack, and the packs' recipes."""
    return 4 if n_rows < 5000 else 2, [
        _recipe("medium", [64, 64], (32, 96, 8), (0.75, 4)),
        _recipe("narrow", [32], (16, 32, 4), (0.25, 1), decay_factor=3),
        _recipe("components", [128, 64], (16, 32, 4), (0.5, 2), n_components=16),
    ]
