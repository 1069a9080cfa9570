"""Prediction with a pack: networks of one shape, which are run side by side and averaged."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import count

import numpy as np
import torch
from torch import Tensor

from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._model.architecture import Architecture
from sktabembed._model.devices import explain_memory_errors
from sktabembed._model.folded import FoldedMLP, fold
from sktabembed._model.neighbors import Neighbors
from sktabembed._nn.inputs import Batch
from sktabembed._nn.links import apply_link
from sktabembed._nn.monotone import D_EMBEDDING, WIDTHS
from sktabembed._nn.network import Network
from sktabembed._runtime import default_modes
from sktabembed._targets.transforms import TargetTransform

# Batches are padded to a multiple of this many rows. Kernels round leftover rows differently, which
# would let a row's prediction depend on its position and on the batch size.
ROW_MULTIPLE = 16


def rows_at_once(device: torch.device) -> int:
    """How many rows to run without gradients: on a CPU, few enough to stay in its cache."""
    return 512 if device.type == "cpu" else 4096


def even_batches(n_rows: int, most: int) -> tuple[list[slice], int]:
    """Return batches, and one length to pad them to, so that one kernel computes all the rows."""
    count = max(1, -(-n_rows // most))
    batches = [slice(i * n_rows // count, (i + 1) * n_rows // count) for i in range(count)]
    return batches, -(-n_rows // (count * ROW_MULTIPLE)) * ROW_MULTIPLE


@dataclass
class Pack:
    encoder: TableEncoder
    target_transform: TargetTransform
    architecture: Architecture
    network: Network
    member_weights: np.ndarray = field(default_factory=lambda: np.empty(0))
    """The members' weights in the mean, equal by default."""
    temperature: float = 1.0
    """What the logits, or the standardised predictions, are divided by."""
    neighbors: Neighbors | None = None

    def __post_init__(self) -> None:
        if not self.member_weights.size:
            self.member_weights = np.full(self.network.n_members, 1 / self.network.n_members)

    def predict(self, encoded: Encoded) -> np.ndarray:
        if (folded := self._folded) is None:
            return self.run(self.average, encoded)
        shares, results = self.member_weights.astype(np.float32)[:, None, None], []
        batches, length = even_batches(len(encoded.codes), folded.batch_size)
        with torch.inference_mode(), default_modes(), explain_memory_errors():
            for rows in batches:
                batch = Encoded._make([part[rows, None] for part in encoded])
                mean = (shares * self._predict_folded(folded, batch, length)).sum(0)
                results.append(mean[: rows.stop - rows.start])
        return np.concatenate(results)

    def average(self, batch: Batch) -> Tensor:
        """Return the weighted mean of the members' coded predictions."""
        predictions, votes = self._predictions_and_votes(batch)
        shares = predictions * predictions.new_tensor(self.member_weights[:, None, None].tolist())
        # One by one, since the order in which sum() adds depends on the number of rows.
        mean = reduce(torch.add, shares.unbind())
        return mean if self.neighbors is None else mean.lerp(votes.mean(0), self.neighbors.weight)

    def predict_by_member(self, encoded: Encoded) -> np.ndarray:
        """Split the rows evenly among the members, and return ``(m, n, d_out)``."""
        m, device, results = self.network.n_members, self.network.device, []
        parts = [part.reshape(m, len(part) // m, part.shape[1]) for part in encoded]
        with torch.no_grad(), default_modes(), explain_memory_errors():
            for rows in even_batches(len(encoded.codes) // m, rows_at_once(device))[0]:
                if (folded := self._folded) is not None:
                    piece = Encoded._make(part[:, rows].swapaxes(0, 1) for part in parts)
                    results.append(self._predict_folded(folded, piece, rows.stop - rows.start))
                    continue
                batch = Batch._make(torch.from_numpy(part[:, rows]).to(device) for part in parts)
                own, votes = self._predictions_and_votes(batch)
                own = own.lerp(votes, self.neighbors.weight) if self.neighbors else own
                results.append(own.cpu().numpy())
        return np.concatenate(results, axis=1)

    def predict_from(self, batch: Batch, inputs: Tensor) -> Tensor:
        """Return the members' own predictions, given their backbone's ``inputs`` for the batch."""
        linked = self._linked(self.network.outputs(batch, self.network.backbone.hidden(inputs)))
        return linked.squeeze(2) if linked.shape[2] == 1 else linked.mean(2)

    @cached_property
    def _folded(self) -> FoldedMLP | None:
        """Made at the first prediction. Two threads may both make it, to the same result."""
        with default_modes():
            return fold(self.network) if self.neighbors is None else None

    def _predict_folded(self, folded: FoldedMLP, batch: Encoded, length: int) -> np.ndarray:
        outputs = self.network.unconstrained_outputs(folded.hidden(batch, length))
        return self._linked(outputs).numpy()

    def _linked(self, outputs: Tensor) -> Tensor:
        outputs = outputs if self.temperature == 1 else outputs / self.temperature
        return apply_link(outputs, self.target_transform.link, self.target_transform.n_quantiles)

    def _predictions_and_votes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the members' predictions, and the votes of any neighbours."""
        inputs = self.network.inputs(batch)
        own = self.predict_from(batch, inputs)
        if self.neighbors is None:
            return own, own
        return own, self.neighbors.predict(self.network, inputs, own.shape[2])

    def represent(self, batch: Batch, representation: str) -> Tensor:
        """Return the members' last hidden layers, or their inputs without the derived features.

        With monotone constraints, the layer or inputs of the constrained features are appended.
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

    @property
    def _is_derived(self) -> np.ndarray:
        return np.append(
            self.encoder.is_derived, np.ones(self.architecture.n_components, dtype=bool)
        )

    @cached_property
    def _own_inputs(self) -> list[int] | None:
        """The positions of the inputs that are not derived, or ``None`` to keep all of them."""
        is_derived = self._is_derived
        if not is_derived.any() or self.network.inputs.mixer is not None:
            return None
        input_features = self.architecture.input_features(self.encoder)
        return [i for i, feature in enumerate(input_features) if not is_derived[feature]]

    def output_names(self, representation: str) -> list[str]:
        """Name one member's part of what ``represent`` returns, without running the network."""
        network, encoder = self.network, self.encoder
        numbers, _, flags, categories = encoder.described
        names = [feature.name for feature in numbers + flags + categories] or ["constant"]
        signs = np.concatenate(encoder.feature_signs)
        branch = [names[i] for i in np.flatnonzero(signs) for _ in range(D_EMBEDDING)]
        if representation == "hidden":
            head = getattr(network.backbone.head, "weight", None)
            width = self.target_transform.n_outputs if head is None else head.shape[-2]
            stems = ["hidden"] * (width + len(branch) + WIDTHS[-1] * bool(branch))
        elif network.inputs.mixer is not None:
            stems = ["embedding"] * (len(self.architecture.input_features(encoder)) + len(branch))
        else:
            is_derived, d = self._is_derived, self.architecture.d_input
            features = self.architecture.input_features(encoder)
            own = [names[i] for i in features if not is_derived[i] for _ in range(d)]
            stems = [f"{name}_embedding" for name in own + branch]
        counters: dict[str, Iterator[int]] = defaultdict(count)
        return [f"{stem}{next(counters[stem])}" for stem in stems]

    def run(self, function: Callable[[Batch], Tensor], encoded: Encoded) -> np.ndarray:
        """Apply ``function`` to the rows, a batch at a time."""
        device, results = self.network.device, []
        batches, length = even_batches(len(encoded.codes), rows_at_once(device))
        with torch.inference_mode(), default_modes(), explain_memory_errors():
            for rows in batches:
                padded = np.arange(rows.start, rows.start + length)
                parts = [torch.from_numpy(part.take(padded, 0, mode="clip")) for part in encoded]
                parts = parts if device.type == "cpu" else [part.to(device) for part in parts]
                batch = Batch.for_all(self.network.n_members, parts)
                results.append(function(batch).cpu().numpy()[: rows.stop - rows.start])
        return np.concatenate(results)
