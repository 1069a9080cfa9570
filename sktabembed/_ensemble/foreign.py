"""A user's own estimator as a candidate of an ensemble."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone

from sktabembed._clock import now
from sktabembed._ensemble.candidates import Job
from sktabembed._fitting.fitted import Fitted
from sktabembed._model.foreign import ForeignModels, OriginalColumns, fit_keyword


@dataclass(frozen=True)
class ForeignEstimator:
    """A user's estimator, fitted on the original columns. The deadline is checked between folds."""

    name: str
    estimator: Any

    features = "screened"  # So that no rows are prepared for it.

    def fit(self, job: Job) -> Fitted:
        rows, data, started = job.rows, job.rows.given.data, now()
        columns, source = OriginalColumns.of(data.table), rows.given.holdout or data
        transform, estimators = rows.target_transform, []
        predictions = [np.empty((0, transform.n_outputs))] * len(rows.splits)
        for n_done, split in enumerate(rows.splits):
            job.require_time((now() - started) * (len(rows.splits) / (n_done or 1) - 1))
            own = rows.origins[split.train]
            with config_context(enable_metadata_routing=False):
                estimator = clone(self.estimator)
                X = columns.transform(data.table.take(own))
                estimator.fit(X, data.y[own], **self._keywords(job, own))
            estimators.append(estimator)
            if split.held.size:
                X = columns.transform(source.table.take(rows.origins[split.held]))
                predictions[n_done] = ForeignModels(columns, transform, [estimator]).predict(X)
        return Fitted(
            ForeignModels(columns, transform, estimators),
            rows.out_of_fold(predictions),
            rows.splits,
        )

    def _keywords(self, job: Job, own: np.ndarray) -> dict[str, np.ndarray]:
        given, keywords = job.rows.given, {}
        if given.groups is not None and (keyword := fit_keyword(self.estimator, "groups")):
            keywords[keyword] = given.groups[own]
        if given.data.is_weighted:
            if not (keyword := fit_keyword(self.estimator, "sample_weight")):
                raise TypeError("its fit takes no sample_weight")
            keywords[keyword] = given.data.given_weights[own] * given.data.weight_unit
        return keywords
