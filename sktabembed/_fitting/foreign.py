"""A user's own estimator as a candidate of an ensemble."""

import time
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone

from sktabembed._fitting.folds import Fitted, Job, out_of_fold
from sktabembed._model.foreign import ForeignModels, fit_keyword, pooled_output


@dataclass(frozen=True)
class ForeignEstimator:
    """It reads the user's own columns. A fold that has begun cannot be cut short."""

    name: str
    estimator: Any

    uses_derived = True  # So that no rows are prepared for it.

    def fit(self, job: Job) -> Fitted:
        rows, data, started = job.rows, job.rows.given.data, time.time()
        member, held, parts = ForeignModels.for_table(data.table), rows.given.holdout or data, []
        for n_done, split in enumerate(rows.splits):
            job.give_up_without((time.time() - started) * (len(rows.splits) / (n_done or 1) - 1))
            own = rows.origins[split.train]
            with config_context(enable_metadata_routing=False):
                estimator = clone(self.estimator)
                X = member.inputs(data.table.take(own))
                estimator.fit(X, data.y[own], **self._keywords(job, own))
            member.estimators.append(estimator)
            if split.held.size:
                X = member.inputs(held.table.take(rows.origins[split.held]))
                parts.append((split, pooled_output(estimator, X, rows.target_transform)))
        return Fitted(member, out_of_fold(rows, parts))

    def _keywords(self, job: Job, own: np.ndarray) -> dict[str, np.ndarray]:
        given, keywords = job.rows.given, {}
        if given.groups is not None and (keyword := fit_keyword(self.estimator, "groups")):
            keywords[keyword] = given.groups[own]
        if given.data.is_weighted:
            if not (keyword := fit_keyword(self.estimator, "sample_weight")):
                raise TypeError("its fit takes no sample_weight")
            keywords[keyword] = given.data.given_weights[own] * given.data.weight_unit
        return keywords
