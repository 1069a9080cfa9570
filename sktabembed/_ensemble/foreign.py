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
        rows, data = job.rows, job.rows.given.data
        columns, source = OriginalColumns.of(data.table, data.weights), rows.given.holdout or data
        transform, estimators, rng = rows.target_transform, [], np.random.default_rng(job.seed)
        predictions = [np.empty((0, transform.n_outputs))] * len(rows.splits)
        started = now()
        for n_done, split in enumerate(rows.splits):
            job.require_time((now() - started) * (len(rows.splits) / (n_done or 1) - 1))
            own = rows.origins[split.train]
            with config_context(enable_metadata_routing=False):
                estimator = _seeded(self.estimator, rng)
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
            keywords[keyword] = given.data.sample_weights[own] * given.data.weight_scale
        return keywords


def _seeded(estimator: Any, rng: np.random.Generator) -> Any:
    """Return a clone with a seed for each ``random_state`` that is ``None``, at any depth."""
    twin, seeds = clone(estimator), {}
    for name, value in sorted(twin.get_params().items()):
        if name.rpartition("__")[2] == "random_state" and value is None:
            seeds[name] = int(rng.integers(2**31))
        elif hasattr(value, "get_n_splits") and getattr(value, "random_state", 0) is None:
            value.random_state = int(rng.integers(2**31))  # A splitter, which clone has copied.
    if seeds:
        twin.set_params(**seeds)
    return twin
