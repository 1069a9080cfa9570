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
from sktabembed._model.intervals import Intervals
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
    intervals: Intervals | None = None

    def predict(self, table: Table) -> np.ndarray:
        """Return values in the target's units, or probabilities."""
        return np.concatenate(list(self.predict_in_batches(table)))

    def predict_in_batches(self, table: Table) -> Iterator[np.ndarray]:
        """Yield what ``predict`` returns, a few rows at a time."""
        return map(self.target_transform.decode, self._batches(self.pooled, table))

    def pooled(self, batch: Batch) -> Tensor:
        """Average the members' and heads' predictions."""
        shares, votes = self._shares_and_votes(batch)
        # One by one, since the order in which sum() adds depends on the number of rows.
        mean = reduce(torch.add, shares.unbind())
        return mean if self.neighbors is None else mean.lerp(votes.mean(0), self.neighbors.weight)

    def pooled_rows(self, encoded: Encoded) -> np.ndarray:
        return np.concatenate(list(self.run(self.pooled, encoded)))

    def member_shares(self, encoded: Encoded) -> np.ndarray:
        """Give each member an equal run of the rows, and return its terms of ``pooled``."""
        m, device, results = self.network.n_members, self.network.device, []
        with torch.no_grad(), default_modes(), explain_memory_errors():
            parts = (torch.from_numpy(part).to(device).unflatten(0, (m, -1)) for part in encoded)
            for piece in zip(*(part.split(rows_at_once(device), 1) for part in parts), strict=True):
                shares, votes = self._shares_and_votes(Batch(*piece))
                results.append(
                    shares.lerp(votes / m, self.neighbors.weight) if self.neighbors else shares
                )
        return torch.cat(results, dim=1).cpu().numpy()

    def _shares_and_votes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the members' weighted predictions and any neighbours' votes."""
        network, transform = self.network, self.target_transform
        inputs = network.inputs(batch)
        outputs = network.outputs(batch, network.backbone.hidden(inputs)) / self.temperature
        linked = apply_link(outputs, transform.link, transform.n_quantiles).mean(2)
        shares = linked * linked.new_tensor(self.member_weights.tolist()).view(-1, 1, 1)
        if self.neighbors is None:
            return shares, shares[:0]
        return shares, self.neighbors.predict(network, inputs, shares.shape[2])

    def represent(self, batch: Batch, representation: str) -> Tensor:
        """Return the members' inputs, less the derived ones, or their last hidden layers.

        Those of the constrained features follow.
        """
        network, is_hidden = self.network, representation == "hidden"
        x = network.inputs(batch)
        if is_hidden:
            x = network.backbone.hidden(x)
        else:
            x = (x if self._own_inputs is None else x[:, :, self._own_inputs]).flatten(2)
        if (branch := network.monotone) is not None:
            numbers, skip = network.inputs.constraints.pick(batch)
            own = branch.hidden(numbers, skip, x) if is_hidden else branch.embedding(numbers, skip)
            x = torch.cat([x, own], dim=-1)
        return (x.mean(2) if is_hidden else x).transpose(0, 1).flatten(1)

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
