"""Prediction with a pack: networks of one shape, averaged, and any neighbours' votes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from itertools import count, pairwise

import numpy as np
import torch
from torch import Tensor

from sktabembed._features.encoder import Encoded, TableEncoder
from sktabembed._model.architecture import Architecture
from sktabembed._model.devices import explain_memory_errors
from sktabembed._model.folded import FoldedMLP, fold
from sktabembed._nn.inputs import Batch
from sktabembed._nn.monotone import D_EMBEDDING, WIDTHS
from sktabembed._nn.network import Network, apply_link
from sktabembed._runtime import default_modes
from sktabembed._targets.transforms import TargetTransform

# Batches are padded to a multiple of this many rows. Kernels round leftover rows differently, which
# would let a row's prediction depend on its position and on the batch size.
ROW_MULTIPLE = 16
# Neighbours' keys are computed for this many rows at a time.
PIECE = 512


class Index:
    """A search index over each member's keys. ``allowed`` is a mask of shape ``(m, n)``."""

    def __init__(self, keys: Tensor, allowed: Tensor | None = None) -> None:
        self.keys, self.norms = keys, keys.square().sum(2)
        if allowed is not None:
            self.norms.masked_fill_(~allowed, torch.inf)

    def nearest(self, queries: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """Return squared distances minus the smallest, and positions, both ``(m, n, count)``."""
        # A query's squared norm is the same for every key, so it is left out.
        found = [
            torch.addmm(norms, rows, keys.T, alpha=-2).topk(count, largest=False)
            for rows, keys, norms in zip(queries, self.keys, self.norms, strict=True)
        ]
        distances, index = (torch.stack(parts) for parts in zip(*found, strict=True))
        return distances - distances[..., :1], index


@dataclass
class Neighbors:
    """Training rows that vote on predictions. They are stored encoded, since keys are larger."""

    rows: list[np.ndarray]
    targets: np.ndarray
    row_weights: np.ndarray
    count: int
    bandwidths: np.ndarray
    """For each member, the rise in squared distance that divides a vote's weight by e."""
    weight: float

    def __post_init__(self) -> None:
        self._index: Index | None = None
        self._labels = [torch.tensor(a, device="cpu") for a in (self.targets, self.row_weights)]
        self._labels[1] = self._labels[1].log()

    def keys(self, network: Network) -> Tensor:
        parts = (torch.tensor(part, device=network.device).split(PIECE) for part in self.rows)
        batches = (Batch.for_all(network.n_members, piece) for piece in zip(*parts, strict=True))
        return torch.cat([find_keys(network, batch) for batch in batches], dim=1)

    def index(self, network: Network) -> Index:
        if self._index is None:  # Two threads may both build it, to the same result.
            self._index = Index(self.keys(network))
        return self._index

    def predict(self, network: Network, inputs: Tensor, d_out: int) -> Tensor:
        """Return the neighbours' votes ``(m, n, d_out)`` for the backbone's ``inputs``."""
        distances, index = self.index(network).nearest(network.backbone.keys(inputs), self.count)
        return self.vote(distances, index, self.bandwidths, d_out)

    def vote(self, distances: Tensor, index: Tensor, bandwidths: np.ndarray, d_out: int) -> Tensor:
        """Return each member's weighted mean of the targets at ``index``: ``(m, n, d_out)``."""
        targets, log_weights = (part.to(index.device)[index] for part in self._labels)
        widths = distances.new_tensor(bandwidths.tolist())
        shares = (log_weights - distances / widths[:, None, None]).softmax(2)
        if targets.is_floating_point():
            return (shares[..., None] * targets).sum(2)
        return shares.new_zeros(*shares.shape[:2], d_out).scatter_add(2, targets[..., 0], shares)


def find_keys(network: Network, batch: Batch) -> Tensor:
    return network.backbone.keys(network.inputs(batch))


def rows_at_once(device: torch.device) -> int:
    """How many rows to run without gradients: on a CPU, few enough to stay in its cache."""
    return 512 if device.type == "cpu" else 4096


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
        if self._folded is None:
            return self.run(self.average, encoded)
        shares = self.member_weights.astype(np.float32)[:, None, None]
        return _in_batches(
            lambda rows, length: (shares * self._predict_members(rows, length)).sum(0),
            [part[:, None] for part in encoded],
            self._folded.batch_size,
        )

    def predict_by_member(self, encoded: Encoded) -> np.ndarray:
        """Split the rows evenly among the members, and return ``(m, n, d_out)``."""
        m = self.network.n_members
        return _in_batches(
            lambda rows, length: self._predict_members(rows, length).swapaxes(0, 1),
            [part.reshape(m, len(part) // m, part.shape[1]).swapaxes(0, 1) for part in encoded],
            rows_at_once(self.network.device),
        ).swapaxes(0, 1)

    def run(self, function: Callable[[Batch], Tensor], encoded: Encoded) -> np.ndarray:
        """Apply ``function`` to the rows, a batch at a time."""
        return _in_batches(
            lambda rows, length: function(self._padded(rows, length)).cpu().numpy(),
            [part[:, None] for part in encoded],
            rows_at_once(self.network.device),
        )

    def average(self, batch: Batch) -> Tensor:
        """Return the weighted mean of the members' standardised predictions."""
        predictions, votes = self._predictions_and_votes(batch)
        shares = predictions * predictions.new_tensor(self.member_weights[:, None, None].tolist())
        # One by one, since the order in which sum() adds depends on the number of rows.
        mean = reduce(torch.add, shares.unbind())
        return mean if self.neighbors is None else mean.lerp(votes.mean(0), self.neighbors.weight)

    def predict_from(self, batch: Batch, inputs: Tensor) -> Tensor:
        """Return each member's prediction, without neighbours, from its backbone's ``inputs``."""
        hidden = self.network.backbone.hidden(inputs)
        return self._linked(self.network.outputs(batch, hidden)).mean(2)

    @cached_property
    def _folded(self) -> FoldedMLP | None:
        """Made at the first prediction. Two threads may both make it, to the same result."""
        with default_modes():
            return fold(self.network) if self.neighbors is None else None

    def _predict_members(self, rows: Encoded, length: int) -> np.ndarray:
        if self._folded is not None:
            outputs = self.network.outputs(None, self._folded.hidden(rows, length))
            return self._linked(outputs).numpy()
        predictions, votes = self._predictions_and_votes(self._padded(rows, length))
        return predictions.lerp(votes, self.neighbors.weight if self.neighbors else 0).cpu().numpy()

    def _padded(self, rows: Encoded, length: int) -> Batch:
        parts = (torch.from_numpy(part.take(np.arange(length), 0, mode="clip")) for part in rows)
        device, m = self.network.device, self.network.n_members
        return Batch._make(part.to(device).transpose(0, 1).expand(m, -1, -1) for part in parts)

    def _linked(self, outputs: Tensor) -> Tensor:
        outputs = outputs if self.temperature == 1 else outputs / self.temperature
        return apply_link(outputs, self.target_transform.link, self.target_transform.n_quantiles)

    def _predictions_and_votes(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the members' predictions, and the votes of any neighbours."""
        inputs = self.network.inputs(batch)
        predictions = self.predict_from(batch, inputs)
        if self.neighbors is None:
            return predictions, predictions
        return predictions, self.neighbors.predict(self.network, inputs, predictions.shape[2])

    def represent(self, batch: Batch, representation: str) -> Tensor:
        """Return the members' last hidden layers, or their inputs without the derived features.

        With monotone constraints, the layer or inputs of the constrained features are appended.
        """
        network, is_hidden = self.network, representation == "hidden"
        x = network.inputs(batch)
        if is_hidden:
            x = network.backbone.hidden(x)
        else:
            x = (x if network.inputs.mixer else x[:, :, self._underived_inputs]).flatten(2)
        if (branch := network.monotone) is not None:
            numbers, skip = network.inputs.constraints.pick(batch)
            more = branch.hidden(numbers, skip, x) if is_hidden else branch.embedding(numbers, skip)
            x = torch.cat([x, more], dim=-1)
        return (x.mean(2) if is_hidden else x).transpose(0, 1).flatten(1)

    @cached_property
    def _underived_inputs(self) -> list[int]:
        """The positions of the backbone's inputs that are neither derived nor components."""
        underived = np.flatnonzero(np.logical_not(self.encoder.is_derived))
        features = self.architecture.input_features(self.encoder)
        return np.flatnonzero(np.isin(features, underived)).tolist()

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
            d = 1 if network.inputs.flat else self.architecture.d_token
            features = self.architecture.input_features(encoder)
            inputs = [names[features[i]] for i in self._underived_inputs for _ in range(d)]
            stems = [f"{name}_embedding" for name in inputs + branch]
        counters: dict[str, Iterator[int]] = defaultdict(count)
        return [f"{stem}{next(counters[stem])}" for stem in stems]


def _in_batches(
    function: Callable[[Encoded, int], np.ndarray], parts: list[np.ndarray], max_rows: int
) -> np.ndarray:
    """Join ``function(rows, length)`` over batches. It must pad the rows to that ``length``.

    The length is the same for all batches, so that one kernel computes all the rows. Each part is
    of shape ``(n, m, width)``, or ``(n, 1, width)`` if the members share their rows.
    """
    n_rows = len(parts[0])
    n_batches = max(1, math.ceil(n_rows / max_rows))
    length = math.ceil(n_rows / (n_batches * ROW_MULTIPLE)) * ROW_MULTIPLE
    results = []
    with torch.inference_mode(), default_modes(), explain_memory_errors():
        for start, stop in pairwise(i * n_rows // n_batches for i in range(n_batches + 1)):
            rows = Encoded._make([part[start:stop] for part in parts])
            results.append(function(rows, length)[: stop - start])
    return np.concatenate(results)
