"""The module that ``build`` returns for a built-in embedding or backbone."""

import copy
from typing import Any, SupportsIndex

from torch import nn

from sktabembed._nn.members import Unpacked


class Rebuilt(Unpacked):
    """A module that pickles as its constructing call plus its weights, naming no private class.

    That call is ``description._rebuild(*arguments)``. Stored models make it, so those methods must
    keep their names and arguments.
    """

    def __init__(self, packed: nn.Module, description: Any, *arguments: Any) -> None:
        super().__init__(packed)
        self._call = copy.copy(description)._rebuild, arguments
        self._layers = repr(packed)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if repr(self.packed) != self._layers:  # The user has replaced a part of it.
            return super().__reduce_ex__(protocol)
        # Leave out the dict in which torch keeps the children.
        attributes = {
            k: v for k, v in vars(self).items() if not isinstance(v, dict) or "packed" not in v
        }
        added = {name: child for name, child in self.named_children() if name != "packed"}
        return *self._call, (attributes, added, self.packed.state_dict(keep_vars=True))

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            super().__setstate__(state)
            return
        attributes, added, weights = state
        frozen = [w for w in weights.values() if not w.requires_grad]
        self.packed.load_state_dict(weights, assign=True)
        for weight in frozen:
            weight.requires_grad_(False)
        self.packed.train(attributes["training"])
        vars(self).update(attributes)
        for name, child in added.items():
            self.add_module(name, child)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Rebuilt":
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin
