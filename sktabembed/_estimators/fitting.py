"""One fit, from a user's arguments to a model. It leaves the estimator as it is."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from sktabembed._estimators import recipe
from sktabembed._estimators.checkpoints import Checkpoint
from sktabembed._estimators.data import Data, with_some_weight
from sktabembed._estimators.holdouts import warn_of_copies
from sktabembed._estimators.preparation import Prepared, prepare, streamed_rows
from sktabembed._estimators.reading import Given
from sktabembed._model.devices import choose_device, choose_precision, explain_memory_errors
from sktabembed._model.model import Model
from sktabembed._nn.layers import count_trained
from sktabembed._nn.network import Network
from sktabembed._sources.base import named_in_errors
from sktabembed._storage.state import model_from_state, model_to_state
from sktabembed._training.batches import Rows, Shuffled
from sktabembed._training.blending import MEAN_LOSSES, fit_neighbors
from sktabembed._training.holdout import Holdout
from sktabembed._training.losses import RowLoss
from sktabembed._training.observers import check_callbacks
from sktabembed._training.scoring import Scoring, find_scorer, with_classes
from sktabembed._training.spill import Batches, Spill, Streamed
from sktabembed._training.splits import Population, split_members
from sktabembed._training.trainer import Outcome, Settings, Trainer

if TYPE_CHECKING:
    from sktabembed._estimators.base import EmbeddingEstimator


class Fit:
    """Its constructor checks the parameters, so that a bad one is refused before X is read."""

    def __init__(self, estimator: EmbeddingEstimator) -> None:
        self.started = time.perf_counter()
        self.estimator = estimator
        estimator._check_parameters()
        self.architecture = estimator._architecture()
        self.architecture.check()
        self.objective = estimator._objective()
        if estimator.n_neighbors and self.objective.loss not in MEAN_LOSSES:
            raise ValueError(
                f"n_neighbors averages targets, which suits only the losses {MEAN_LOSSES}; got "
                f"loss={self.objective.loss!r}. Use n_neighbors=0."
            )
        self.scorer = find_scorer(estimator.scoring)
        self.callbacks = check_callbacks(estimator.callbacks)
        self.device = choose_device(estimator.device)
        self.precision = choose_precision(estimator.precision, self.device)
        self.entropy, self.checkpoint = _draw_entropy(estimator.random_state), None
        if estimator.checkpoint_dir is not None:
            parameters = estimator.get_params(deep=False) | {"class": type(estimator).__name__}
            self.checkpoint = Checkpoint(estimator.checkpoint_dir, parameters)
            self.entropy = self.checkpoint.stored.get("seed", self.entropy)
        # A stream for each purpose, so that a change of network leaves splits and batches alone.
        streams = np.random.default_rng(self.entropy).spawn(4)
        self.split_rng, self.batch_rng, seeds, self.sample_rng = streams
        self.seed = int(seeds.integers(2**31))

    def run(self, given: Given) -> dict[str, Any]:
        """Return the fitted attributes."""
        estimator, prepared = self.estimator, self._prepare(given)
        if self._deals_rows(given) and prepared.has_holdout:
            warn_of_copies(given.data, prepared.encoder)
        if self.checkpoint is not None:
            self.checkpoint.claim(given.digest(prepared), self.entropy)
        n_rows = prepared.n_trained + given.n_streamed
        batch_size = chosen(estimator.batch_size, recipe.auto_batch_size(n_rows))
        with torch.inference_mode(False), torch.enable_grad(), explain_memory_errors():
            network = self._network(prepared)
            rows = Rows(prepared.encoded, prepared.target, prepared.weights, self.device)
            members = [split.train for split in prepared.splits]
            bend = self.objective.bend(prepared.target[: prepared.n_trained])
            row_loss = self.objective.row_loss(bend, self.device)
            judge = self._judge(prepared, rows, row_loss, given.holdout or given.data)
            in_memory = Shuffled(rows, members, batch_size, self.batch_rng)
            with self._with_streamed_rows(in_memory, prepared, given) as batches:
                settings = self._full_settings(given, n_rows, len(batches), judge is not None)
                trainer = Trainer(network, batches, judge, row_loss, settings)
                if self.checkpoint is not None and self.checkpoint.training:
                    trainer.resume(self.checkpoint.training)
                outcome = trainer.run()
            model = Model(
                prepared.encoder,
                prepared.coding,
                self.architecture,
                outcome.network.freeze(),
                outcome.member_weights,
                outcome.temperature,
                target_names=given.data.target_names,
            )
            if estimator.n_neighbors and judge is not None:
                count = int(estimator.n_neighbors)
                model.neighbors = fit_neighbors(model, judge, members, count, self.batch_rng)
        return self._attributes(model, outcome, settings, batch_size)

    def _attributes(
        self, model: Model, outcome: Outcome, settings: Settings, batch_size: int
    ) -> dict[str, Any]:
        return {
            # Through the stored state, so that a model predicts the same before and after pickling.
            "_model": model_from_state(model_to_state(model), self.device),
            "history_": outcome.history,
            "best_epochs_": np.array(outcome.kept_epochs),
            "n_iter_": len(outcome.history),
            "stop_reason_": outcome.stop_reason,
            "column_roles_": {column.name: column.role for column in model.encoder.columns},
            "member_weights_": model.member_weights.copy(),
            "neighbor_weight_": model.neighbors.weight if model.neighbors else 0.0,
            "n_parameters_": count_trained(model.network),
            "n_members_": model.network.n_members,
            "d_embedding_": model.architecture.d,
            "max_epochs_": outcome.n_epochs,
            "batch_size_": batch_size,
            "learning_rate_": settings.learning_rate,
            "weight_decay_": settings.weight_decay,
            "precision_": self.precision,
        }

    def _network(self, prepared: Prepared) -> Network:
        self.architecture.n_members = len(prepared.splits)
        sample = prepared.sample(self.estimator.scaling, self.seed)
        network = self.architecture.fit(prepared.encoder, prepared.coding.n_outputs, sample)
        network.autocasts = self.precision == "bfloat16"
        return network.to(self.device, torch.float32)

    def _prepare(self, given: Given) -> Prepared:
        estimator, holdout = self.estimator, given.holdout
        if estimator.n_neighbors and estimator.cv is None and holdout is None:
            raise ValueError(
                "n_neighbors chooses its weight on held-out rows, and cv=None leaves none. Pass "
                "X_val and y_val, or use cv='auto' or n_neighbors=0."
            )
        data = with_some_weight(estimator._weigh(given.data))
        holdout = holdout and with_some_weight(estimator._weigh(holdout, given.data), "y_val")
        stratify = is_classifier(estimator) and data.y.ndim == 1
        splits = split_members(
            estimator.cv if holdout is None else None,
            Population(data.X, data.y, data.weights, given.groups, stratify),
            chosen(estimator.n_members, None),
            self.architecture.habits.n_members,
            self.split_rng,
        )
        return prepare(estimator, data, splits, self.split_rng, holdout, given.groups, given.stream)

    @contextmanager
    def _with_streamed_rows(
        self, in_memory: Shuffled, prepared: Prepared, given: Given
    ) -> Iterator[Batches]:
        if given.stream is None or not given.n_streamed:
            yield in_memory
            return
        with closing(Spill(self.sample_rng)) as spill:
            for data, folds in streamed_rows(self.estimator, given.stream):
                with named_in_errors(data.origin):
                    spill.add(*prepared.encode(data, folds))
            spill.flush()
            yield Streamed(in_memory, spill)

    def _judge(
        self, prepared: Prepared, rows: Rows, row_loss: RowLoss, source: Data
    ) -> Holdout | None:
        if not prepared.has_holdout:
            return None
        held, scoring = [split.held for split in prepared.splits], None
        if self.scorer is not None:
            weights = source.given_weights if source.is_weighted else None
            origins = [prepared.origins[own] for own in held]
            X = source.table.to_pandas() if source.X is None else source.X
            scorer = with_classes(self.scorer, self.estimator.scoring, prepared.coding)
            scoring = Scoring(scorer, X, source.y, weights, origins)
        return Holdout(rows, held, prepared.coding, row_loss, scoring, self.estimator._calibrates)

    def _deals_rows(self, given: Given) -> bool:
        """Whether the holdouts are single rows, drawn at random."""
        by_us = isinstance(self.estimator.cv, str | Integral)
        return by_us and given.groups is None and given.holdout is None

    def _full_settings(self, given: Given, n_rows: int, n_batches: int, judged: bool) -> Settings:
        estimator = self.estimator
        can_grow = judged and estimator.schedule == "trapezoid"
        epochs = recipe.auto_epochs(self.architecture.habits, n_rows, n_batches, can_grow)
        return replace(
            self._settings(epochs),
            exact=given.holdout is not None,
            # Only then are the members' holdouts alike enough for their losses to be compared.
            weigh_members=self._deals_rows(given),
            write_checkpoint=None if self.checkpoint is None else self.checkpoint.write,
        )

    def _settings(self, epochs: tuple[int, int]) -> Settings:
        """``epochs`` are the automatic first length of the schedule, and its greatest."""
        estimator, habits = self.estimator, self.architecture.habits
        limit = estimator.time_limit
        return Settings(
            n_epochs=chosen(estimator.max_epochs, epochs[0]),
            max_epochs=chosen(estimator.max_epochs, epochs[1]),
            learning_rate=chosen(estimator.learning_rate, habits.learning_rate),
            embedding_rate=getattr(self.architecture.embedding, "learning_rate_factor", 1.0),
            weight_decay=chosen(estimator.weight_decay, habits.weight_decay),
            beta_2=float(estimator.beta_2),
            max_gradient_norm=habits.max_gradient_norm,
            schedule=estimator.schedule,
            ema_decay=estimator.ema_decay,
            patience=estimator.patience,
            deadline=None if limit is None else self.started + limit,
            verbose=bool(estimator.verbose),
            callbacks=self.callbacks,
            runs_users_code=bool(
                self.callbacks or self.architecture.custom or callable(self.objective.loss)
            ),
            seed=self.seed,
        )


def chosen(value: Any, automatic: Any) -> Any:
    if isinstance(value, str):
        return automatic
    return value.item() if isinstance(value, np.generic) else value


def _draw_entropy(random_state: Any) -> int:
    if random_state is None:  # Fresh entropy: NumPy's global generator is not ours to advance.
        random_state = np.random.default_rng()
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**31))
    try:
        return int(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise ValueError(f"random_state={random_state!r} is not a seed: {error}") from error
