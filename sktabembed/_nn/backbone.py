from collections.abc import Sequence
from dataclasses import dataclass

from torch import Generator, Tensor, nn

from sktabembed._nn.layers import Dense


@dataclass(frozen=True)
class BackboneSpec:
    """The input and output sizes, and other settings, that a packed backbone is built from."""

    rng: Generator
    n_members: int
    input_features: list[int]
    """For each flat input, or each token, the feature that it comes from."""
    d_out: int
    d_token: int = 0
    n_embedded: int = 0
    """How many of the first inputs are embeddings of numbers."""
    position: str | None = None
    """A positional embedding to combine with the output tokens."""
    d_position: int = 0
    is_classification: bool = False
    n_targets: int = 1
    """The number of columns in the encoded target. Class labels are always one column."""
    dropouts: Sequence[float] = ()
    """Each member's rate, for a backbone whose dropout is ``"auto"``."""

    @property
    def d_in(self) -> int:
        return len(self.input_features)

    def dense(self, d_in: int, d_out: int) -> Dense:
        return Dense(self.rng, self.n_members, d_in, d_out)


class PackedBackbone(nn.Module):
    """The base of the backbones: ``hidden`` layers, then a linear ``head`` to ``d_out``."""

    head: nn.Module

    def hidden(self, x: Tensor) -> Tensor:
        """Return the last hidden layer, of shape ``(m, n, n_heads, width)``."""
        raise NotImplementedError

    def keys(self, x: Tensor) -> Tensor:
        """Return the representation ``(m, n, width)`` in which nearest neighbours are found."""
        return self.hidden(x).mean(2)

    def forward(self, x: Tensor) -> Tensor:
        """Return the mean output of the heads, of shape ``(m, n, d_out)``."""
        return self.head(self.hidden(x)).mean(2)


class WrappedBackbone(PackedBackbone):
    """A user's backbone. Its layers are unknown, so its output serves as the hidden layer."""

    def __init__(self, members: nn.Module) -> None:
        super().__init__()
        self.members, self.head = members, nn.Identity()

    def hidden(self, x: Tensor) -> Tensor:
        return self.members(x)[:, :, None]
