"""A user's estimator as a candidate of an ensemble."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import config_context
from sklearn.base import clone

from sktabembed._clock import now
from sktabembed._fitting.context import FitContext, Fitted
from sktabembed._fitting.rows import Prepared
from sktabembed._model.foreign import ForeignModels, OriginalColumns, fit_keyword


@dataclass(frozen=True)
class ForeignEstimator:
    """A user's estimator, fitted on the original columns. The deadline is checked between folds."""

    name: str
    estimator: Any

    features = "screened"  # So that no rows are prepared for it.

    def fit(self, rows: Prepared, context: FitContext) -> Fitted:
        data, rng = rows.raw.data, np.random.default_rng(context.seeds.entropy)
        columns, source = OriginalColumns.of(data.table, data.weights), rows.raw.holdout or data
        transform, estimators = rows.target_transform, []
        predictions = [np.empty((0, transform.n_outputs))] * len(rows.splits)
        started, y = now(), np.log1p(data.y) if rows.task.objective.log1p else data.y
        for n_done, split in enumerate(rows.splits):
            context.require_time((now() - started) * (len(rows.splits) / (n_done or 1) - 1))
            train = rows.origins[split.train]
            with config_context(enable_metadata_routing=False):
                estimator = _seeded(self.estimator, rng)
                X = columns.transform(data.table.take(train))
                estimator.fit(X, y[train], **self._keywords(rows, train))
            estimators.append(estimator)
            if split.held.size:
                X = columns.transform(source.table.take(rows.origins[split.held]))
                predictions[n_done] = ForeignModels(columns, transform, [estimator]).predict(X)
        return Fitted(
            ForeignModels(columns, transform, estimators),
            rows.out_of_fold(predictions),
            rows.splits,
        )

    def _keywords(self, rows: Prepared, train: np.ndarray) -> dict[str, np.ndarray]:
        raw, keywords = rows.raw, {}
        if raw.groups is not None and (keyword := fit_keyword(self.estimator, "groups")):
            keywords[keyword] = raw.groups[train]
        if raw.data.is_weighted or rows.task.class_weight is not None:
            if not (keyword := fit_keyword(self.estimator, "sample_weight")):
                raise TypeError("its fit takes no sample_weight")
            keywords[keyword] = raw.data.weights[train] * raw.data.weight_scale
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
