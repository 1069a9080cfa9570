"""Prediction with a fitted model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce

import numpy as np
import torch
from torch import Tensor

from sktabembed._columns.table import Table
from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._model.architecture import Architecture
from sktabembed._model.devices import explain_memory_errors
from sktabembed._model.modes import default_modes
from sktabembed._model.neighbors import Neighbors
from sktabembed._nn.inputs import Batch
from sktabembed._nn.links import apply_link
from sktabembed._nn.network import Network
from sktabembed._targets.transforms import TargetTransform

TABLE_ROWS = 65_536
# Rows are padded to a multiple of this. Kernels treat a remainder apart, and round it differently,
# which would let a row's prediction depend on its position, and on whether it comes alone.
ROW_MULTIPLE = 16


def rows_at_once(device: torch.device) -> int:
    """How many rows to run without gradients: on a CPU, few enough to stay in its cache."""
    return 512 if device.type == "cpu" else 4096


@dataclass
class Model:
    encoder: TableEncoder
    target_transform: TargetTransform
    architecture: Architecture
    network: Network
    member_weights: np.ndarray
    temperature: float = 1.0
    """What the logits, or the standardised predictions, are divided by."""
    neighbors: Neighbors | None = None
    target_names: list[str] = field(default_factory=list)
    """Of several targets, if they had names."""
    n_fitted_rows: int | None = None
    """How many rows ``fit`` trained on. Format 1 did not store it."""

    def predict(self, table: Table) -> np.ndarray:
        """Return values in the target's units, or probabilities."""
        return np.concatenate(list(self.predict_in_batches(table)))

    def predict_in_batches(self, table: Table) -> Iterator[np.ndarray]:
        """Yield what ``predict`` returns, a few rows at a time."""
        return map(self.target_transform.decode, self._batches(self.pooled, table))

    def pooled(self, batch: Batch) -> Tensor:
        """Average the members' and heads' predictions."""
        inputs, backbone = self.network.inputs(batch), self.network.backbone
        outputs = backbone.head(backbone.hidden(inputs)) / self.temperature
        linked = apply_link(
            outputs, self.target_transform.link, self.target_transform.n_quantiles
        ).mean(2)
        shares = linked * linked.new_tensor(self.member_weights.tolist()).view(-1, 1, 1)
        # One by one, since the order in which sum() adds depends on the number of rows.
        mean = reduce(torch.add, shares.unbind())
        if self.neighbors is None:
            return mean
        return mean.lerp(
            self.neighbors.predict(self.network, inputs, mean.shape[1]), self.neighbors.weight
        )

    def represent(self, batch: Batch, representation: str) -> Tensor:
        """Return the members' inputs, less the derived ones, or their last hidden layers."""
        x = self.network.inputs(batch)
        if representation == "hidden":
            x = self.network.backbone.hidden(x).mean(2)
        elif self._own_inputs is not None:
            x = x[:, :, self._own_inputs]
        return x.transpose(0, 1).flatten(1)

    @cached_property
    def _own_inputs(self) -> list[int] | None:
        """The tokens or flat inputs that are not derived, unless that is all or they are mixed."""
        is_derived = self.encoder.is_derived
        if not is_derived.any() or self.network.inputs.mixer is not None:
            return None
        input_features = self.architecture.input_features(self.encoder)
        return [i for i, feature in enumerate(input_features) if not is_derived[feature]]

    def width(self, representation: str) -> int:
        row = self.encoder.blank(1)
        return next(self.run(lambda batch: self.represent(batch, representation), row)).shape[1]

    def map(self, function: Callable[[Batch], Tensor], table: Table) -> np.ndarray:
        """Apply ``function`` to the table in bounded pieces."""
        return np.concatenate(list(self._batches(function, table)))

    def _batches(self, function: Callable[[Batch], Tensor], table: Table) -> Iterator[np.ndarray]:
        for start in range(0, len(table), TABLE_ROWS):
            rows = table.take(slice(start, start + TABLE_ROWS))
            yield from self.run(function, self.encoder.transform(rows))

    def run(self, function: Callable[[Batch], Tensor], encoded: Encoded) -> Iterator[np.ndarray]:
        device, n_rows = self.network.device, len(encoded.codes)
        size = rows_at_once(device)
        for start in range(0, n_rows, size):
            count = min(size, n_rows - start)
            padded = -(-count // ROW_MULTIPLE) * ROW_MULTIPLE
            rows = start + np.arange(padded) % count
            with torch.no_grad(), default_modes(), explain_memory_errors():
                parts = (torch.from_numpy(part[rows]).to(device) for part in encoded)
                batch = Batch.for_all(self.network.n_members, parts)
                result = function(batch)[:count].cpu().numpy()
            yield result
