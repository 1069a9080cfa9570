"""One fit, from checked data to a model. It leaves the estimator as it is."""

from __future__ import annotations

import time
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from sktabembed._estimators import recipe
from sktabembed._estimators.data import Data
from sktabembed._estimators.preparation import Prepared, prepare, trained_rows
from sktabembed._model.devices import choose_device, choose_precision, explain_memory_errors
from sktabembed._model.model import Model
from sktabembed._nn.layers import count_trained
from sktabembed._nn.network import Network
from sktabembed._storage.state import model_from_state, model_to_state
from sktabembed._training.batches import Rows, Shuffled
from sktabembed._training.blending import MEAN_LOSSES, fit_neighbors
from sktabembed._training.holdout import Holdout
from sktabembed._training.losses import RowLoss
from sktabembed._training.observers import check_callbacks
from sktabembed._training.scoring import Scoring, find_scorer
from sktabembed._training.splits import Population, split_members
from sktabembed._training.trainer import Outcome, Settings, train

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
        # A stream for each purpose, so that a change of network leaves splits and batches alone.
        self.split_rng, self.batch_rng, seeds = _generator(estimator.random_state).spawn(3)
        self.seed = int(seeds.integers(2**31))

    def run(self, data: Data, holdout: Data | None, groups: np.ndarray | None) -> dict[str, Any]:
        """Return the fitted attributes."""
        estimator = self.estimator
        prepared = self._prepare(data, holdout, groups)
        batch_size = _chosen(estimator.batch_size, recipe.auto_batch_size(prepared.n_trained))
        with torch.inference_mode(False), torch.enable_grad(), explain_memory_errors():
            network = self._network(prepared)
            rows = Rows(prepared.encoded, prepared.target, prepared.weights, self.device)
            batches = Shuffled(rows, [s.train for s in prepared.splits], batch_size, self.batch_rng)
            row_loss = self.objective.row_loss(prepared.target[: prepared.n_trained], self.device)
            judge = self._judge(prepared, rows, row_loss, holdout or data)
            settings = self._settings(prepared, len(batches), holdout, groups)
            outcome = train(network, batches, judge, row_loss, settings)
            model = Model(
                prepared.encoder,
                prepared.coding,
                self.architecture,
                outcome.network.freeze(),
                outcome.member_weights,
                outcome.temperature,
            )
            if estimator.n_neighbors and judge is not None:
                count = int(estimator.n_neighbors)
                model.neighbors = fit_neighbors(
                    model, judge, batches.members, count, self.batch_rng
                )
        return self._attributes(model, outcome, settings) | {"batch_size_": batch_size}

    def _attributes(self, model: Model, outcome: Outcome, settings: Settings) -> dict[str, Any]:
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

    def _prepare(self, data: Data, holdout: Data | None, groups: np.ndarray | None) -> Prepared:
        estimator = self.estimator
        if estimator.n_neighbors and estimator.cv is None and holdout is None:
            raise ValueError(
                "n_neighbors chooses its weight on held-out rows, and cv=None leaves none. Pass "
                "X_val and y_val, or use cv='auto' or n_neighbors=0."
            )
        data, holdout = estimator._weigh(data, holdout)
        stratify = is_classifier(estimator) and data.y.ndim == 1
        splits = split_members(
            estimator.cv if holdout is None else None,
            Population(data.X, data.y, data.weights, groups, stratify),
            _chosen(estimator.n_members, None),
            self.architecture.habits.n_members,
            self.split_rng,
        )
        coding = estimator._coding(data, trained_rows(splits), self.objective)
        return prepare(
            data,
            holdout,
            splits,
            coding,
            groups=groups,
            categorical_features=estimator.categorical_features,
            scaling=estimator.scaling,
            summarise_levels=estimator.category_encoding == "auto",
            rng=self.split_rng,
        )

    def _judge(
        self, prepared: Prepared, rows: Rows, row_loss: RowLoss, source: Data
    ) -> Holdout | None:
        if not prepared.has_holdout:
            return None
        held, scoring = [split.held for split in prepared.splits], None
        if self.scorer is not None:
            weights = source.given_weights if source.is_weighted else None
            origins = [prepared.origins[own] for own in held]
            scoring = Scoring(self.scorer, source.X, source.y, weights, origins)
        return Holdout(rows, held, prepared.coding, row_loss, scoring, self.estimator._calibrates)

    def _settings(
        self, prepared: Prepared, n_batches: int, holdout: Data | None, groups: np.ndarray | None
    ) -> Settings:
        estimator, habits = self.estimator, self.architecture.habits
        can_grow = prepared.has_holdout and estimator.schedule == "trapezoid"
        planned, longest = recipe.auto_epochs(habits, prepared.n_trained, n_batches, can_grow)
        # Only then are the members' holdouts alike enough for their losses to be compared.
        dealt = isinstance(estimator.cv, str | Integral) and holdout is None and groups is None
        limit = estimator.time_limit
        return Settings(
            n_epochs=_chosen(estimator.max_epochs, planned),
            max_epochs=_chosen(estimator.max_epochs, longest),
            learning_rate=_chosen(estimator.learning_rate, habits.learning_rate),
            embedding_rate=getattr(self.architecture.embedding, "learning_rate_factor", 1.0),
            weight_decay=_chosen(estimator.weight_decay, habits.weight_decay),
            beta_2=float(estimator.beta_2),
            max_gradient_norm=habits.max_gradient_norm,
            schedule=estimator.schedule,
            ema_decay=estimator.ema_decay,
            patience=estimator.patience,
            exact=holdout is not None,
            weigh_members=dealt,
            deadline=None if limit is None else self.started + limit,
            verbose=bool(estimator.verbose),
            callbacks=self.callbacks,
            runs_users_code=bool(
                self.callbacks or self.architecture.custom or callable(self.objective.loss)
            ),
            seed=self.seed,
        )


def _chosen(value: Any, automatic: Any) -> Any:
    if isinstance(value, str):
        return automatic
    return value.item() if isinstance(value, np.generic) else value


def _generator(random_state: Any) -> np.random.Generator:
    if random_state is None:  # Fresh entropy: NumPy's global generator is not ours to advance.
        return np.random.default_rng()
    if isinstance(random_state, np.random.Generator):
        return np.random.default_rng(random_state.integers(2**31))
    try:
        return np.random.default_rng(check_random_state(random_state).randint(2**31))
    except ValueError as error:
        raise ValueError(f"random_state={random_state!r} is not a seed: {error}") from error
