"""What each position stands for, on those axes of a network's tensors that follow the table."""

from typing import Any

import numpy as np

from sktabembed._model.pack import Pack
from sktabembed._nn.monotone import D_EMBEDDING, WIDTHS

# An axis as blocks in their order. A block has a key, made of a part and an input, and a length.
Axis = dict[tuple[str, Any], int]


def axes_of(pack: Pack) -> dict[str, Axis]:
    """Return each such axis, by the start of the names of the tensors that may have it.

    An axis that only grows at its end, such as a mixer's outputs, is left out.
    """
    encoder, inputs = pack.encoder, pack.network.inputs
    keys: dict[str, list[Any]] = encoder.identities
    keys["flags"] = keys["flags"] or [None] * encoder.n_flags

    def blocks(part: str, name: str = "", widths: Any = None) -> Axis:
        pairs = zip(keys[part], widths or [1] * len(keys[part]), strict=True)
        return {(name or part, key): width for key, width in pairs}

    components = {("components", j): 1 for j in range(pack.architecture.n_components)}
    tokens: Axis = {}
    for part in inputs.tokens:
        tokens |= blocks(part) | (components if part == "numbers" else {})
    flat = dict.fromkeys(tokens, pack.architecture._d_fused)
    for part, module in inputs.plain.items():
        flat |= blocks(part, f"plain {part}", getattr(module, "widths", None))
    signs = np.concatenate(encoder.feature_signs)
    features = zip(blocks("numbers") | blocks("flags"), signs, strict=True)
    constrained = {key: 1 for key, sign in features if sign}
    rising = dict.fromkeys(constrained, D_EMBEDDING)
    n_groups = max(pack.architecture.plan.get("groups", [0])) + 1
    return {
        "inputs.tokens.numbers.": {("groups", None): n_groups} | components if components else {},
        "inputs.projection.weight": blocks("skip"),
        "inputs.tokens.flags.": blocks("flags"),
        "inputs.tokens.codes.table": blocks("codes", widths=list(map(len, encoder.frequencies))),
        "inputs.tokens.codes.bias": blocks("codes"),
        "inputs.skip_line.": blocks("skip"),
        "inputs.fusions.": tokens,
        "inputs.mixer.dense.weight": flat if inputs.mixer else {},
        "backbone.": {} if inputs.mixer else flat if inputs.flat else tokens,
        "monotone.embedding.": constrained,
        "monotone.layers.": rising,
        "monotone.context.": rising | {("units", None): sum(WIDTHS)},
        "monotone.head.": rising | {("units", None): WIDTHS[-1]},
    }


def places_in(axis: Axis) -> dict[tuple[str, Any], np.ndarray]:
    """Return the positions of each block."""
    ends = np.cumsum(list(axis.values()))
    return {key: np.arange(end - axis[key], end) for key, end in zip(axis, ends, strict=True)}
