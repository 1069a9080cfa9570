"""A frozen MLP's inputs and first layer, folded into one table.

An interpolated embedding and a one-hot encoding both pick rows of a table, and the first layer is
linear. So it can be applied to those tables beforehand: a number then costs two rows, however wide
its embedding, and a category one row, however many levels it has.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from sktabembed._features.encoder import Encoded
from sktabembed._nn.network import Network, TanhMLP, as_tanh_mlp

# A larger table would take too much memory.
MAX_VALUES = 2**23
# A batch's widest layer has about this many values, so that it stays in the processor's cache.
BATCH_VALUES, MIN_BATCH_ROWS = 2**18, 256


class FoldedMLP:
    """An MLP whose first layer is a weighted sum of *terms*, each of which is a row of the table.

    The terms are the knots below the numbers, the knots above them, the categories' levels, the
    bias, and the inputs that are not embedded. NumPy picks them, since its calls cost a fraction of
    torch's. ``knots`` are the embedding's values, of shape ``(m, k, n_knots, d)``.
    """

    def __init__(self, parts: TanhMLP, knots: Tensor) -> None:
        self.mlp = mlp = parts.mlp
        self.n_members, self.n_embedded, self.n_knots, d = knots.shape
        self.linear_parts = ["skip", "flags"] if parts.has_skip else ["flags"]
        self.projection = [p.transpose(0, 1).contiguous().numpy() for p in parts.projection]
        weight, bias = mlp.input_weight(), mlp.get_parameter("layers.0.bias")
        k, sizes = self.n_embedded, list(map(len, parts.level_shares))
        n_linear = weight.shape[1] - k * d - sum(sizes)
        embedded, linear, *by_category = weight.split([k * d, n_linear, *sizes], dim=1)

        # The last knot is repeated, so that every knot has one above it.
        numbers = torch.cat([knots, knots[:, :, -1:]], dim=2) @ embedded.unflatten(1, (k, d))
        # A category's first row is for an unknown level, whose code is -1.
        categories = [
            torch.cat([torch.zeros_like(bias), levels - shares[None] @ levels], dim=1)
            for levels, shares in zip(by_category, parts.level_shares, strict=True)
        ]
        blocks = [*numbers.unbind(1), *categories, bias, *linear[:, :, None].unbind(1)]
        self.table = torch.cat(blocks, dim=1).flatten(0, 1)
        *firsts, n_rows = np.cumsum([0, *(block.shape[1] for block in blocks)])
        lower, unknown, others = np.split(np.array(firsts), [k, k + len(sizes)])
        members = n_rows * np.arange(self.n_members)[:, None]
        self.starts = (members + np.r_[lower, lower + 1, unknown + 1, others]).astype(np.int32)
        widest = max(self.starts.shape[1], *(p.shape[-1] for p in mlp.parameters()))
        self.batch_size = max(MIN_BATCH_ROWS, BATCH_VALUES // (self.n_members * widest))

    def hidden(self, encoded: Encoded, length: int) -> Tensor:
        """Return the last hidden layer ``(m, length, width)``, padded to ``length`` rows.

        Each part of ``encoded`` is of shape ``(n, m, width)``, or ``(n, 1, width)`` if shared.
        """
        rows, weights = self._terms(encoded)
        bags = np.arange(0, length * self.starts.size, rows.shape[2], dtype=np.int32)
        bags[len(rows) * self.n_members :] = rows.size
        sums = F.embedding_bag(
            torch.from_numpy(rows.ravel()),
            self.table,
            torch.from_numpy(bags),
            mode="sum",
            per_sample_weights=torch.from_numpy(weights.ravel()),
        )
        return self.mlp.after_first(sums.view(length, self.n_members, -1).transpose(0, 1))

    def _terms(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        """Return each term's row of the table and its weight, both of shape ``(n, m, n_terms)``."""
        positions = (self._numbers(encoded).clip(-1, 1) + 1) * ((self.n_knots - 1) / 2)
        lower, k = np.floor(positions), self.n_embedded
        shape = *positions.shape[:2], self.starts.shape[1]
        rows, weights = np.zeros(shape, np.int32), np.empty(shape, np.float32)
        rows[..., :k] = rows[..., k : 2 * k] = lower.astype(np.int32)
        weights[..., k : 2 * k] = fractions = positions - lower
        weights[..., :k] = 1 - fractions
        end = 2 * k + encoded.codes.shape[2]
        rows[..., 2 * k : end] = encoded.codes
        weights[..., 2 * k : (end := end + 1)] = 1
        for part in self.linear_parts:
            values = getattr(encoded, part)
            weights[..., end : (end := end + values.shape[2])] = values
        return rows + self.starts, self._for_each_member(weights)

    def _numbers(self, encoded: Encoded) -> np.ndarray:
        """Return the values to embed: the numbers, then any components."""
        if not self.projection:
            return encoded.numbers
        weight, bias = self.projection
        # Not matmul, whose rounding of a row depends on the other rows.
        components = np.tanh(np.einsum("nmk,kmc->nmc", encoded.skip, weight) + bias)
        return np.concatenate([self._for_each_member(encoded.numbers), components], axis=2)

    def _for_each_member(self, values: np.ndarray) -> np.ndarray:
        return values if values.shape[1] > 1 else values.repeat(self.n_members, axis=1)


def fold(network: Network) -> FoldedMLP | None:
    """Fold a frozen tanh MLP on the CPU. Return ``None`` for other networks, and large ones."""
    is_frozen = all(p.is_cpu and not p.requires_grad for p in network.parameters())
    if not is_frozen or (parts := as_tanh_mlp(network)) is None:
        return None
    knots, weight = torch.empty(network.n_members, 0, 2, 1), parts.mlp.input_weight()
    if (embedding := parts.embedding) is not None:
        if embedding.table is None:
            return None
        knots = embedding.by_feature(embedding.table)
    size = knots.shape[:3].numel() * weight.shape[2] + weight.numel()
    return None if size > MAX_VALUES else FoldedMLP(parts, knots)
