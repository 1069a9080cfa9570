"""scikit-learn's histogram boosting and extra trees, on the encoded rows of each fold."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from threadpoolctl import threadpool_limits

from sktabembed._clock import now
from sktabembed._data.splits import Split
from sktabembed._features.steps import MIN_STORED_ROWS
from sktabembed._fitting.context import FitContext, Fitted
from sktabembed._fitting.forests import (
    Nodes,
    averaged_nodes,
    boosted_nodes,
    fit_extra_trees,
    join_trees,
    level_values,
)
from sktabembed._fitting.rows import Prepared
from sktabembed._fitting.scores import row_losses, truth_by_output
from sktabembed._model.trees import Forest, Trees, tree_inputs

# The most outputs for which trees are used, since their cost grows with each output.
MAX_OUTPUTS = 30
# The number of rounds is chosen on the first folds, which together hold out about this many rows.
CHOOSING_ROWS = 4000
FIRST_ROUNDS, GROWTH, UNCHECKED_ROUNDS = 12, 1.6, 100
# Boosting goes on while its latest batch of rounds has cut the loss by this share.
MIN_GAIN = 0.003
# The smallest leaf limit of a boosted tree. The limit grows with the square root of the rows.
MIN_LEAVES = 10
# The fewest values for which threads pay off.
MIN_THREADED_VALUES = 500_000
# The trees in one batch of extra trees, and the most rows and values that a batch reads.
BATCH_TREES, MAX_BATCH_ROWS, MAX_BATCH_VALUES = 8, 40_000, 2_000_000
# The approximate limits on an extra tree's leaves, and on the values in all its leaves.
MAX_LEAVES, MAX_VALUES = 8000, 32_000
# The fewest rows in its leaves. A leaf of one would store that row's target.
MIN_LEAF = 2
# More batches gain little, so they get only this share of the time that a candidate may take.
BATCHES_SHARE = 0.25
# The rows of a timed trial batch, used to estimate how many rows there is time for.
PROBE_ROWS = 1000
# What boosting minimises in place of the losses that scikit-learn lacks.
NEAREST_LOSSES = {"huber": "absolute_error", "tweedie": "poisson"}


@dataclass(frozen=True)
class Boosting:
    """Histogram boosting. All folds get one number of rounds, which is chosen on the first few."""

    name: str
    max_leaves: int = 63
    learning_rate: float = 0.1
    max_rounds: int = 600
    features: str = "screened"

    def fit(self, rows: Prepared, context: FitContext) -> Fitted:
        folds = _folds(rows, context)
        n_choosing = 1 + np.searchsorted(
            np.cumsum([len(f.split.held) for f in folds]), CHOOSING_ROWS
        )
        boosters = [Booster(fold, self) for fold in folds]
        is_large = rows.n_trained * rows.encoded.n_features >= MIN_THREADED_VALUES
        with threadpool_limits(torch.get_num_threads() if is_large else 1, "openmp"):
            n_rounds = self._choose_rounds(context, boosters[:n_choosing], len(folds))
            for booster in boosters[n_choosing:]:
                context.require_time(0)
                booster.grow(n_rounds)
        return _fitted(rows, [booster.forest(n_rounds) for booster in boosters])

    def _choose_rounds(self, context: FitContext, choosing: list["Booster"], n_folds: int) -> int:
        rows, deadline = choosing[0].fold.rows, context.deadline
        if not rows.has_holdout:
            choosing[0].grow(UNCHECKED_ROUNDS)
            return UNCHECKED_ROUNDS
        started, grown, n_rounds = now(), 0, FIRST_ROUNDS
        if deadline.is_set:  # The pace is not known before the first batch is grown.
            n_rounds = max(2, n_rounds // rows.target_transform.n_outputs)
        while True:
            for n_done, booster in enumerate(choosing, 1):
                booster.grow(n_rounds)
                if not grown:
                    context.require_time((now() - started) * (n_folds / n_done - 1))
            losses = np.sum([booster.validation_losses(n_rounds) for booster in choosing], axis=0)
            pays = not grown or losses.min() < (1 - MIN_GAIN) * losses[:grown].min()
            # The time left has to cover these folds' further rounds, and all those of the others.
            pace = (now() - started + 1e-6) / (n_rounds * len(choosing))
            affordable = (deadline.seconds_left / pace + n_rounds * len(choosing)) / n_folds
            grown, n_rounds = n_rounds, int(min(GROWTH * n_rounds, self.max_rounds, affordable))
            if not pays or n_rounds <= grown:
                return 1 + int(losses[: max(1, n_rounds)].argmin())


@dataclass(frozen=True)
class ExtraTrees:
    """Extra trees. Regression on class indicators is equivalent to the Gini criterion."""

    name: str
    max_features: float
    n_batches: int = 5
    features: str = "screened"

    def fit(self, rows: Prepared, context: FitContext) -> Fitted:
        folds, deadline = _folds(rows, context), context.deadline
        trees: list[list[Nodes]] = [[] for _ in folds]
        reserved = (1 - BATCHES_SHARE) * deadline.seconds_left if deadline.is_set else 0
        size = min(MAX_BATCH_ROWS, MAX_BATCH_VALUES // rows.encoded.n_features)
        if deadline.is_set and rows.n_trained > PROBE_ROWS:
            started = now()
            self._batch(folds[0], PROBE_ROWS)
            affordable = (deadline.seconds_left - reserved) / len(folds) / (now() - started + 1e-6)
            size = min(size, int(PROBE_ROWS * max(1, affordable)))
        for batch in range(self.n_batches):
            started = now()
            for fold, grown in zip(folds, trees, strict=True):
                if not batch:
                    context.require_time(0)
                grown += self._batch(fold, size)
            if deadline.seconds_left - reserved < now() - started:
                break
        base = np.zeros(rows.target_transform.n_outputs)
        forests = [
            join_trees(fold.level_values, "identity", base, grown, 1 / len(grown))
            for fold, grown in zip(folds, trees, strict=True)
        ]
        return _fitted(rows, forests)

    def _batch(self, fold: "Fold", most_rows: int) -> list[Nodes]:
        rows, train = fold.rows, fold.split.train
        if rows.raw.copies is not None:  # A leaf of copies would hold one row's target.
            train = train[np.unique(rows.clusters[train], return_index=True)[1]]
        size = min(len(train), most_rows)
        index = fold.rng.choice(train, size, replace=False)
        truth = truth_by_output(rows, index)
        n_leaves = min(MAX_LEAVES, MAX_VALUES // truth.shape[1])
        trees = fit_extra_trees(
            fold.inputs(index),
            truth,
            rows.weights[index],
            BATCH_TREES,
            fold.rng,
            min_samples_leaf=max(MIN_LEAF, size // n_leaves),
            max_features=self.max_features,
            monotonic_cst=fold.signs,
        )
        return list(map(averaged_nodes, trees))


@dataclass(frozen=True)
class Fold:
    rows: Prepared
    split: Split
    level_values: list[np.ndarray]
    rng: np.random.Generator

    @property
    def signs(self) -> list[int] | None:
        """The constraint on each of the inputs, if there is any."""
        numbers, flags = self.rows.encoder.feature_signs
        return numbers + flags + [0] * len(self.level_values) if any(numbers + flags) else None

    def inputs(self, index: np.ndarray) -> np.ndarray:
        return tree_inputs(self.rows.seen_by(self.split, index), self.level_values)


class Booster:
    """The boosted trees of one fold: a model for each target or label, or one for all classes."""

    def __init__(self, fold: Fold, settings: Boosting) -> None:
        self.fold, self.link = fold, fold.rows.target_transform.link
        kind, loss = HistGradientBoostingClassifier, fold.rows.task.objective.loss
        if not fold.rows.task.has_classes:
            kind, loss = HistGradientBoostingRegressor, NEAREST_LOSSES.get(loss, loss)
        if loss == "absolute_error" and fold.signs:  # Its leaves' medians ignore constraints.
            loss = "squared_error"
        n_rows = len(fold.split.train)
        self.models = [
            kind(
                loss=loss,
                learning_rate=settings.learning_rate,
                max_leaf_nodes=min(settings.max_leaves, max(MIN_LEAVES, round(n_rows**0.5 / 5))),
                min_samples_leaf=int(np.clip(n_rows // 50, MIN_STORED_ROWS, 20)),
                l2_regularization=1.0,
                max_features=0.4,
                monotonic_cst=fold.signs,
                early_stopping=False,
                warm_start=True,
                random_state=int(fold.rng.integers(2**31)),
            )
            for _ in range(fold.rows.target.shape[1])
        ]

    def grow(self, n_rounds: int) -> None:
        rows, train = self.fold.rows, self.fold.split.train
        n_classes = rows.target_transform.n_outputs if self.link == "softmax" else 2
        for model, y in zip(self.models, rows.target[train].T, strict=True):
            # Add a zero-weight row for each class that the fold lacks, so that it has an output.
            absent = np.setdiff1d(np.arange(n_classes * rows.task.has_classes), y)
            X = self.fold.inputs(np.r_[train, train[:1].repeat(absent.size)])
            weights = np.r_[rows.weights[train], np.zeros(absent.size)]
            model.set_params(max_iter=n_rounds)
            model.fit(X, np.r_[y, absent], None if (weights == 1).all() else weights)

    def validation_losses(self, n_rounds: int) -> np.ndarray:
        """Return the total loss on a sample of the validation rows after each round."""
        rows, held, forest = self.fold.rows, self.fold.split.held, self.forest(n_rounds)
        held, totals = held[:: 1 + len(held) // (2 * CHOOSING_ROWS)], np.zeros(n_rounds)
        for index in np.array_split(held, 1 + len(held) // 128):
            staged = forest.linked(forest.terms(self.fold.inputs(index)).cumsum(1))
            truth = truth_by_output(rows, index)[:, None]
            if rows.task.has_classes:
                totals += rows.weights[index] @ row_losses(staged, truth, self.link)
            else:
                totals += rows.weights[index] @ rows.task.objective.losses(staged, truth).sum(-1)
        return totals

    def forest(self, n_rounds: int) -> Forest:
        # scikit-learn has no public API for these trees. A test compares the predictions.
        rounds = zip(*(model._predictors[:n_rounds] for model in self.models), strict=True)
        trees = [
            boosted_nodes(tree.nodes) for step in rounds for outputs in step for tree in outputs
        ]
        base = np.concatenate([model._baseline_prediction.ravel() for model in self.models])
        return join_trees(self.fold.level_values, self.link, base, trees, 1.0)


def _folds(rows: Prepared, context: FitContext) -> list[Fold]:
    rngs = np.random.default_rng(context.seeds.entropy).spawn(len(rows.splits))
    pairs = zip(rows.splits, rngs, strict=True)
    return [Fold(rows, split, level_values(rows, split.train), rng) for split, rng in pairs]


def _fitted(rows: Prepared, forests: list[Forest]) -> Fitted:
    pairs = zip(rows.splits, forests, strict=True)
    predictions = [forest.predict(rows.seen_by(split, split.held)) for split, forest in pairs]
    return Fitted(Trees(rows.encoder, forests), rows.out_of_fold(predictions), rows.splits)
