"""A pack of networks as a candidate of an ensemble."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sktabembed._fitting.folds import Fitted, Job, out_of_fold
from sktabembed._fitting.pack import fit_pack
from sktabembed._fitting.seeds import Seeds
from sktabembed._model.architecture import Architecture


@dataclass(frozen=True)
class Networks:
    name: str
    embedding: Any
    backbone: Any
    n_members: int = 8
    """About so many, since each fold gets the same number."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Fields of the ``FitConfig`` that differ from the default network's."""
    uses_derived: bool = True

    def fit(self, job: Job) -> Fitted:
        folds = job.rows.splits * max(1, round(self.n_members / len(job.rows.splits)))
        # Copies, since training reorders them.
        splits = [replace(split, train=split.train.copy()) for split in folds]
        seconds = None if job.deadline is None else max(job.seconds_left, 1e-3)
        config = replace(
            job.config,
            architecture=Architecture(self.embedding, self.backbone),
            time_limit=seconds,
            deadline=None if seconds is None else time.perf_counter() + seconds,
            predicts_held=True,
            **self.settings,
        )
        result = fit_pack(config, replace(job.rows, splits=splits), Seeds(job.seed))
        held = () if result.held_out is None else zip(splits, result.held_out, strict=True)
        return Fitted(result.model, out_of_fold(job.rows, held))
