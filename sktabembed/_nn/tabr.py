"""TabR, of Gorishniy et al.: a network that looks up similar training rows and their targets."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from sktabembed._nn.backbone import BackboneSpec, PackedBackbone
from sktabembed._nn.inputs import Batch
from sktabembed._nn.layers import Dropout, LayerNorm, take_rows, uniform

# Added to a stored row's distance for each position, so that the earlier row wins a tie.
TIE_BREAK = 1e-10
NEVER = -1e30
# Logits this far below the largest get no weight, which avoids slow denormal numbers.
MAX_LOGIT_GAP = 25.0


class Context(nn.Module):
    """The encoded training rows that a TabR consults. They are not in its ``state_dict``.

    ``rows`` are the parts of a ``Batch``, each of shape ``(n_stored, width)``. ``allowed``, of
    shape ``(m, n_stored)``, marks the rows that each member trains on, and so may retrieve. In
    training, a row may not retrieve a stored row that has the same value in ``identities``.
    """

    targets: Tensor
    row_weights: Tensor
    allowed: Tensor
    identities: Tensor

    def __init__(
        self,
        rows: Sequence[np.ndarray],
        targets: np.ndarray,
        row_weights: np.ndarray,
        allowed: np.ndarray,
        identities: np.ndarray | None = None,
    ) -> None:
        super().__init__()
        arrays = dict(zip(Batch._fields, rows, strict=True)) | {
            "targets": targets,
            "row_weights": row_weights,
            "allowed": allowed,
            "identities": np.arange(len(targets)) if identities is None else identities,
        }
        for name, array in arrays.items():
            tensor = torch.tensor(array)
            tensor = tensor.float() if tensor.is_floating_point() else tensor
            self.register_buffer(name, tensor, persistent=False)

    @property
    def rows(self) -> list[Tensor]:
        return [self.get_buffer(part) for part in Batch._fields]


class Labels(nn.Module):
    """The weighted sum of the neighbours' targets, embedded linearly or by a table of classes."""

    def __init__(self, spec: BackboneSpec, d: int) -> None:
        super().__init__()
        self.is_classification = spec.is_classification
        self.is_table = spec.is_classification and spec.d_out > spec.n_targets
        # The linear embedding's last row is its bias.
        n_rows = spec.d_out if self.is_table else spec.n_targets + 1
        self.weight = uniform(spec.rng, 1 if self.is_table else 0.5**0.5, spec.n_members, n_rows, d)

    def forward(self, shares: Tensor, targets: Tensor) -> Tensor:
        """``shares`` are of shape ``(m, n, count)``, and ``targets`` have one more axis."""
        if self.is_table:
            votes = shares.new_zeros(*shares.shape[:2], self.weight.shape[1])
            return votes.scatter_add(2, targets[..., 0], shares) @ self.weight
        values = 2 * targets - 1 if self.is_classification else targets
        values = torch.cat([values, torch.ones_like(values[..., :1])], dim=3)
        return (shares[..., None] * values).sum(2) @ self.weight


class PackedTabR(PackedBackbone):
    """An encoder, one lookup among the rows of ``context``, and a predictor.

    ``hidden`` works only after ``freeze`` has fixed the stored rows' keys. In training the keys
    change with the weights, so the caller chains ``context_keys``, ``retrieve`` and ``predict``.
    """

    decayed = ("narrow",)
    context: Context
    frozen_keys: Tensor | None
    frozen_widened: Tensor | None

    def __init__(
        self,
        spec: BackboneSpec,
        *,
        d_block: int,
        n_encoder_blocks: int,
        n_blocks: int,
        context_size: int,
        dropout: float,
        context_dropout: float,
    ) -> None:
        super().__init__()
        m, d = spec.n_members, d_block

        def block(*, normalised: bool) -> nn.Module:
            return nn.Sequential(
                LayerNorm(m, d) if normalised else nn.Identity(),
                spec.dense(d, 2 * d),
                nn.ReLU(),
                Dropout(spec.rng, dropout),
                spec.dense(2 * d, d),
            )

        self.context_size = context_size
        self.first = spec.dense(spec.d_in, d)
        self.encoder = nn.ModuleList(block(normalised=i > 0) for i in range(n_encoder_blocks))
        self.key_norm = LayerNorm(m, d) if n_encoder_blocks else nn.Identity()
        self.key = spec.dense(d, d)
        self.labels = Labels(spec, d)
        self.widen = spec.dense(d, 2 * d)
        self.narrow = uniform(spec.rng, (2 * d) ** -0.5, m, 2 * d, d)
        self.dropout = Dropout(spec.rng, dropout)
        self.context_dropout = Dropout(spec.rng, context_dropout)
        self.blocks = nn.ModuleList(block(normalised=True) for _ in range(n_blocks))
        self.norm = LayerNorm(m, d)
        self.head = spec.dense(d, spec.d_out)
        self.register_buffer("frozen_keys", None, persistent=False)
        self.register_buffer("frozen_widened", None, persistent=False)

    def hidden(self, x: Tensor) -> Tensor:
        assert self.frozen_keys is not None
        return self.predict(self.retrieve(x, self.frozen_keys))

    def keys(self, x: Tensor) -> Tensor:
        return self._encode(x)[1]

    def context_keys(self, embed: Callable[[Batch], Tensor]) -> Tensor:
        """Return the stored rows' keys; ``embed`` turns rows into this backbone's input."""
        if self.frozen_keys is not None:
            return self.frozen_keys
        return self.keys(embed(Batch.for_all(len(self.narrow), self.context.rows)))

    def freeze(self, embed: Callable[[Batch], Tensor]) -> None:
        self.frozen_keys = self.context_keys(embed).detach()
        self.frozen_widened = self._widened(self.frozen_keys).detach()

    def retrieve(self, x: Tensor, stored: Tensor, identities: Tensor | None = None) -> Tensor:
        """Encode ``x``, and add the contribution of its neighbours among the keys ``stored``."""
        encoded, keys = self._encode(x)
        index, is_found = self.nearest(keys, stored, identities)
        members = torch.arange(len(stored), device=x.device).view(-1, 1, 1)

        def of_neighbors(table: Tensor) -> Tensor:
            return take_rows(table.flatten(0, 1), index + members * stored.shape[1])

        distances = (keys[:, :, None] - of_neighbors(stored)).square().sum(3)
        logits = self.context.row_weights[index].log() - distances
        shares = self.context_dropout(_softmax(logits, is_found))
        # The paper's T(key - neighbour) begins and ends with a linear layer. The first is applied
        # before the subtraction and the second after the sum, so no product is made for each pair.
        widened = self._widened(stored) if self.frozen_widened is None else self.frozen_widened
        pairs = self.dropout((of_neighbors(widened) + self.widen(keys)[:, :, None]).relu_())
        corrections = (shares[:, :, None] @ pairs)[:, :, 0] @ self.narrow
        return encoded + self.labels(shares, self.context.targets[index]) + corrections

    def predict(self, x: Tensor) -> Tensor:
        """Return the last hidden layer, from what ``retrieve`` gave."""
        for block in self.blocks:
            x = x + block(x)
        return self.norm(x).relu()[:, :, None]

    def nearest(
        self, keys: Tensor, stored: Tensor, identities: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Return the neighbours' positions, and a mask that is false where a row has too few."""
        keys, stored, context = keys.detach(), stored.detach(), self.context
        ties: Tensor | float = 0.0
        if self.frozen_keys is not None and keys.device.type != "mps":  # MPS lacks float64.
            # Use float64 and break ties, so that every runtime picks the same neighbours.
            keys, stored = keys.double(), stored.double()
            ties = torch.arange(stored.shape[1], device=keys.device).double() * TIE_BREAK
        # A query's squared norm is the same for every neighbour, so it is left out.
        norms = (stored.square().sum(2) + ties).masked_fill(~context.allowed, torch.inf)
        count, found = min(self.context_size, stored.shape[1]), []
        for member in range(len(stored)):
            distances = torch.addmm(norms[member], keys[member], stored[member].T, alpha=-2)
            if identities is not None:
                distances.masked_fill_(identities[member, :, None] == context.identities, torch.inf)
            found.append(distances.topk(count, largest=False, sorted=False))
        distances, index = (torch.stack(parts) for parts in zip(*found, strict=True))
        return index, distances < torch.inf

    def _encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = self.first(x)
        for block in self.encoder:
            x = x + block(x)
        return x, self.key(self.key_norm(x))

    def _widened(self, stored: Tensor) -> Tensor:
        """Return the neighbour's part of ``widen(key - neighbour)``, for each stored row."""
        return stored @ -self.widen.weight


def _softmax(logits: Tensor, is_found: Tensor) -> Tensor:
    """Return a softmax over the neighbours that were found, or zeros if there are none."""
    logits = torch.where(is_found, logits.clamp(min=NEVER), NEVER)
    counts = is_found & (logits >= logits.detach().amax(2, keepdim=True) - MAX_LOGIT_GAP)
    return torch.where(counts, logits, NEVER).softmax(2) * counts
