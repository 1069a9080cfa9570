"""A pack of networks as a candidate of an ensemble."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sktabembed._ensemble.candidates import Job
from sktabembed._fitting.fitted import Fitted
from sktabembed._fitting.pack import fit_packs
from sktabembed._fitting.recipes import Recipe
from sktabembed._fitting.seeds import Seeds
from sktabembed._members import first_members
from sktabembed._model.architecture import Architecture


@dataclass(frozen=True)
class Networks:
    name: str
    embedding: Any
    backbone: Any
    n_members: int = 8
    """The number of members, rounded so that each fold gets the same number."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the ``FitConfig`` that differ from the default network's."""
    features: str = "screened"
    recipe: Recipe | None = None
    """If set, it decides the parameters that it has, and how the members differ."""
    is_recent: bool = False

    def fit(self, job: Job) -> Fitted:
        folds = job.rows.splits * max(1, round(self.n_members / len(job.rows.splits)))
        # Copies, since training reorders them.
        splits = [replace(split, train=split.train.copy()) for split in folds]
        architecture = Architecture(self.embedding, self.backbone, is_recent=self.is_recent)
        architecture.members = first_members(len(splits))
        if self.recipe is not None:
            automatic = [*self.recipe.parameters, "learning_rate", "weight_decay"]
            architecture = self.recipe.pack(architecture, automatic, len(splits))
        config = replace(
            job.config,
            architecture=architecture,
            packs=[architecture],
            time_limit=max(job.seconds_left, 1e-3) if job.has_deadline else None,
            cross_fits_epochs=True,
            **self.settings,
        )
        (fitted,), _ = fit_packs(config, replace(job.rows, splits=splits), Seeds(job.seed))
        return fitted
