"""One call of ``partial_fit``. It leaves the estimator as it is."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from sktabembed._columns.encoder import TableEncoder
from sktabembed._columns.targets import ValueCoding
from sktabembed._estimators import recipe
from sktabembed._estimators.data import Data, check_target_names, with_some_weight
from sktabembed._estimators.fitting import Fit, chosen
from sktabembed._estimators.preparation import prepare
from sktabembed._model.devices import explain_memory_errors
from sktabembed._model.model import Model
from sktabembed._nn.weights import load_weights, weights_of
from sktabembed._storage.state import network_parameters
from sktabembed._training.batches import Rows, Shuffled
from sktabembed._training.schedule import SETTLED_STEPS
from sktabembed._training.splits import Split
from sktabembed._training.trainer import Trainer
from sktabembed._warnings import warn


class PartialFit(Fit):
    def advance(self, data: Data) -> dict[str, Any]:
        """Return the fitted attributes after one more pass over ``data``."""
        estimator = self.estimator
        for name, unused in (("n_neighbors", 0), ("checkpoint_dir", None)):
            if getattr(estimator, name):
                raise ValueError(f"{name} serves only fit. For partial_fit, set it to {unused}.")
        data = with_some_weight(estimator._weigh(data))
        usable = np.flatnonzero(data.weights)
        state = dict(getattr(estimator, "_progress", {}))
        unit = state.get("weight_unit", data.weight_unit * data.weights[usable].mean())
        history = list(getattr(estimator, "history_", []))
        # Otherwise every call would draw the same order and the same dropout.
        rng = np.random.default_rng([self.seed, len(history)])
        self.seed = int(rng.integers(2**31))
        settings = replace(
            self._settings((1, 1)),
            n_epochs=1,
            max_epochs=1,
            schedule="constant" if estimator.schedule == "constant" else "endless",
            deadline=None,
        )
        with torch.inference_mode(False), torch.enable_grad(), explain_memory_errors():
            model = self._continued() if history else self._started(data, usable)
            check_target_names(data.target_names, model.target_names)
            target = model.coding.encode(data.y[usable])
            if state.get("bend") is None:
                state["bend"] = self.objective.bend(target)
            rows = Rows(
                model.encoder.transform(data.table.take(usable)),
                target,
                data.weights[usable] * (data.weight_unit / unit),
                self.device,
            )
            batch_size = chosen(estimator.batch_size, recipe.auto_batch_size(len(usable)))
            members = [np.arange(len(usable)) for _ in range(model.network.n_members)]
            trainer = Trainer(
                model.network,
                Shuffled(rows, members, batch_size, rng),
                None,
                self.objective.row_loss(state["bend"], self.device),
                settings,
            )
            if "weights" in state:
                trainer.resume_descent(state)
            elif history:  # After fit, the peak rate would undo much of what was learnt.
                trainer.start_at_step(SETTLED_STEPS)
            outcome = trainer.run()
        history.append(outcome.history[0] | {"epoch": len(history) + 1})
        outcome = replace(outcome, history=history, kept_epochs=[len(history)] * len(members))
        model.network = outcome.network
        progress = trainer.descent_state() | {"weight_unit": float(unit), "bend": state["bend"]}
        return self._attributes(model, outcome, settings, batch_size) | {"_progress": progress}

    def _started(self, data: Data, usable: np.ndarray) -> Model:
        estimator = self.estimator
        n_members = chosen(estimator.n_members, self.architecture.habits.n_members)
        splits = [Split(usable, usable[:0])] * n_members
        # A level's target statistics would give the target away when its rows come round again.
        prepared = prepare(estimator, data, splits, self.split_rng, blind=True)
        coding = prepared.coding
        if isinstance(coding, ValueCoding) and not coding.scale.all():
            raise ValueError(
                "The first call of partial_fit fixes the scale of y, and y is constant here. "
                "Start with a larger chunk, drawn at random from all the rows."
            )
        _warn_of_lost_columns(prepared.encoder)
        network, equal = self._network(prepared), np.full(n_members, 1 / n_members)
        return Model(
            prepared.encoder,
            coding,
            self.architecture,
            network,
            equal,
            target_names=data.target_names,
        )

    def _continued(self) -> Model:
        old = self.estimator._fitted
        self._check_unchanged(old)
        self.architecture = copy.copy(old.architecture)
        network = self.architecture.build(old.encoder, old.coding.n_outputs, self.seed).float()
        load_weights(network, weights_of(old.network))
        network.autocasts = self.precision == "bfloat16"
        return replace(old, network=network.to(self.device), neighbors=None)

    def _check_unchanged(self, old: Model) -> None:
        before, now = (network_parameters(a) for a in (old.architecture, self.architecture))
        changed = [name for name, value in now.items() if before.get(name) != value]
        if chosen(self.estimator.n_members, old.network.n_members) != old.network.n_members:
            changed.append("n_members")
        if isinstance(old.coding, ValueCoding) and not self._suits(old.coding):
            changed.append("loss")
        if changed:
            raise ValueError(
                f"partial_fit goes on with the fitted network, and {changed[0]} has been changed "
                "since. Change it back, or start afresh with fit or sklearn.base.clone."
            )

    def _suits(self, coding: ValueCoding) -> bool:
        """Whether the loss can go on with targets that are coded in this way."""
        objective = self.objective
        same_outputs = (objective.link, objective.n_quantiles) == (coding.link, coding.n_quantiles)
        return same_outputs and (objective.is_robust or not coding.squeezed)


def _warn_of_lost_columns(encoder: TableEncoder) -> None:
    if ignored := [column.name for column in encoder.columns if column.role == "ignored"]:
        warn(
            f"The first call of partial_fit fixes the columns, and {ignored} will be ignored, as "
            "constant or as identifiers. If that is wrong, start with a larger chunk, drawn at "
            "random from all the rows."
        )
    if encoder.statistics:
        warn(
            f"partial_fit tells apart only the frequent levels of {list(encoder.statistics)}. To "
            "keep every level of the first chunk, use category_encoding='lookup'."
        )
