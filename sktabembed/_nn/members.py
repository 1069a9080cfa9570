"""Reach the single members of a packed module, and copy its weights in and out."""

import copy

import numpy as np
import torch
from torch import Tensor, nn


class PerMember(nn.Module):
    """Runs a copy of one plain module for each member. This is how a user's modules are packed."""

    draws_globally = True

    def __init__(self, members: list[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(copy.deepcopy(members))

    def forward(self, x: Tensor) -> Tensor:
        return torch.stack([member(rows) for member, rows in zip(self.members, x, strict=True)])


class Unpacked(nn.Module):
    """A packed module of one member, seen as a plain module."""

    def __init__(self, packed: nn.Module) -> None:
        super().__init__()
        self.packed = packed

    def forward(self, x: Tensor) -> Tensor:
        return self.packed(x[None])[0]


def member_state(module: nn.Module, member: int) -> list[Tensor]:
    """Return views of everything that training changes in one member."""
    if isinstance(module, PerMember):
        return list(module.members[member].state_dict().values())
    views = [value[member] for name, value in module.state_dict().items() if "." not in name]
    return views + [view for child in module.children() for view in member_state(child, member)]


def member_gradients(module: nn.Module, member: int) -> list[Tensor]:
    """Return views of one member's gradients."""
    if isinstance(module, PerMember):
        return [p.grad for p in module.members[member].parameters() if p.grad is not None]
    views = [p.grad[member] for p in module.parameters(recurse=False) if p.grad is not None]
    return views + [view for child in module.children() for view in member_gradients(child, member)]


def weights_of(module: nn.Module) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy().copy() for name, tensor in module.state_dict().items()}


def load_weights(module: nn.Module, weights: dict[str, np.ndarray]) -> None:
    module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
