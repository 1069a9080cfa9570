"""Carry a pack's weights, and the optimiser's state, over to a network with more inputs."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from sktabembed._features.encoder import Identity, TableEncoder
from sktabembed._model.architecture import Architecture, is_built_in
from sktabembed._model.pack import Pack
from sktabembed._nn.members import load_weights, weights_of
from sktabembed._nn.monotone import D_EMBEDDING, WIDTHS, Rising
from sktabembed._nn.realmlp import ScaledDense
from sktabembed.embeddings import EmbeddingInfo, Plan, Sample

# A category's one-hot inputs stop growing here. A lookup table tells its further levels apart.
MAX_GROWN_ONE_HOT = 256
# The weights that read a new input start at this share of their usual size. They must not be 0,
# which a sparse first layer takes for a missing link.
SMALL = 0.01
# A new weight of the monotone branch starts this much lower than usual, before its softplus.
LOW_START = 3.0
N_GRID_ROWS = 1000
MIXER = "inputs.mixer.dense.weight"
FIRST_LAYERS = ("backbone.layers.0.weight", "backbone.first.weight", MIXER)

Weights = dict[str, np.ndarray]
# An axis of a tensor, as the lengths of its blocks in order. A block's key is (part, feature).
Axis = dict[tuple[str, Any], int]


def grow_pack(
    pack: Pack, encoder: TableEncoder, state: dict[str, Any], seed: int
) -> tuple[Pack, dict[str, Any]]:
    """Return a trainable copy of ``pack`` that reads the grown ``encoder``, and its ``state``.

    ``state`` may have the optimiser's ``"weights"`` and ``"moments"``. The copy drops the
    temperature and the members' weights, which were tuned for the old network.
    """
    architecture = _grown_architecture(pack.architecture, pack.encoder, encoder)
    network = architecture.build(encoder, pack.target_transform.n_outputs, seed).float()
    grown = Pack(encoder, pack.target_transform, architecture, network)
    if encoder.input_widths == pack.encoder.input_widths:
        load_weights(network, weights_of(pack.network))
        return grown, state
    transfer = Transfer(pack, grown)
    load_weights(network, transfer.weights(weights_of(pack.network)))
    if "weights" in state:
        weights, moments = transfer.weights(state["weights"]), transfer.moments(state["moments"])
        state = state | {"weights": weights, "moments": moments}
    return grown, state


def _grown_architecture(
    architecture: Architecture, old: TableEncoder, new: TableEncoder
) -> Architecture:
    architecture = replace(architecture)
    before, after = old.identities["numbers"], new.identities["numbers"]
    if architecture.embeds_each_feature and before != after:
        if not is_built_in(architecture.embedding):
            _refuse("embedding", new, [key for key in after if key not in before])
        architecture.plan = _grown_plan(architecture, old, new)
    limit = max([MAX_GROWN_ONE_HOT, *map(len, old.frequencies)])
    is_too_wide = any(len(shares) > limit for shares in new.frequencies)
    if architecture.category_encoding == "onehot" and is_too_wide:
        architecture.category_encoding, architecture.n_one_hot = "lookup", limit
    return architecture


def _grown_plan(architecture: Architecture, old: TableEncoder, new: TableEncoder) -> Plan:
    """Give each new number a separate embedding, with any bins evenly spaced over [-1, 1]."""
    before, after = old.identities["numbers"], new.identities["numbers"]
    grid = np.linspace(-1, 1, N_GRID_ROWS, dtype=np.float32)[:, None]
    sample = Sample(
        EmbeddingInfo(n_features=len(after), X=grid.repeat(len(after), axis=1), y=grid),
        [slice(None)] * architecture.n_members,
        seed=0,
        bounded="skip" in new.scalers,
        members=architecture.members,
    )
    fresh: Plan = architecture.embedding._plan(sample)
    if not before:
        return fresh
    plan = dict(architecture.plan)
    groups = dict(zip(before, plan["groups"], strict=True))
    for key in after:
        groups.setdefault(key, max(groups.values()) + 1)
    plan["groups"] = [groups[key] for key in after]
    if "edges" in plan:
        sizes = plan["edges"].shape[2], fresh["edges"].shape[2]
        edges = np.full((architecture.n_members, len(after), max(sizes)), np.inf, np.float32)
        is_old = np.array([key in before for key in after])
        edges[:, is_old, : sizes[0]] = plan["edges"]
        edges[:, ~is_old, : sizes[1]] = fresh["edges"][:, ~is_old]
        plan["edges"] = edges
    return plan


class Transfer:
    """Copies a network's tensors into those of a wider one, so that predictions hardly change."""

    def __init__(self, old: Pack, new: Pack) -> None:
        self.old_encoder, self.network = old.encoder, new.network
        self.before, self.after, self.fresh = _axes_of(old), _axes_of(new), weights_of(new.network)
        before, after = (axes["backbone."] | axes[MIXER] for axes in (self.before, self.after))
        if "backbone" in new.architecture.custom and before != after:
            grown = [key[1] for key in after if after[key] != before.get(key)]
            _refuse("backbone", new.encoder, grown)

    def weights(self, old: Weights) -> Weights:
        return {name: self._weight(name, old.get(name)) for name in self.fresh}

    def moments(self, old: dict[str, Weights]) -> dict[str, Weights]:
        step, moments = next(iter(old.values()))["step"], {}
        for name, _ in self.network.named_parameters():
            state = old.get(name, {})
            moments[name] = {"step": state.get("step", step)} | {
                key: self._placed(name, state.get(key), np.zeros_like(self.fresh[name]))
                for key in ("exp_avg", "exp_avg_sq")
            }
        return moments

    def _weight(self, name: str, old: np.ndarray | None) -> np.ndarray:
        start = self.fresh[name].copy()
        if old is not None and old.shape == start.shape:
            return old
        layer = self.network.get_submodule(name.rpartition(".")[0])
        if name.startswith("inputs.tokens.codes."):  # A new level starts as an unknown one.
            start *= 0
        elif name in FIRST_LAYERS:
            start *= SMALL
        elif isinstance(layer, Rising):
            start -= LOW_START
        if old is None:
            return start
        # These two layers divide by the number of their inputs, or by its root.
        if isinstance(layer, ScaledDense):
            old = old * (start.shape[1] / old.shape[1]) ** 0.5
        elif isinstance(layer, Rising):
            positive = np.logaddexp(0, old) * (start.shape[1] / old.shape[1])
            old = positive + np.log(-np.expm1(-positive))
        self._placed(name, old, start)
        if moved := self._moved_axis(name, old):
            axis, before, after = moved
            self._start_levels(np.moveaxis(start, axis, -1), before, after, name in FIRST_LAYERS)
        return start

    def _placed(self, name: str, old: np.ndarray | None, start: np.ndarray) -> np.ndarray:
        """Write ``old`` into ``start``, each entry at the place that stands for the same thing."""
        if old is None:
            return start
        index = [np.arange(size) for size in old.shape]
        if moved := self._moved_axis(name, old):
            axis, before, after = moved
            if not before.keys() <= after.keys():  # A table without features had a constant input.
                return start
            places = _places_in(after)
            index[axis] = np.concatenate([places[key][:size] for key, size in before.items()])
        start[np.ix_(*index)] = old
        return start

    def _start_levels(self, values: np.ndarray, before: Axis, after: Axis, is_weight: bool) -> None:
        """Start each new one-hot level at its category's mean, where it was while unknown.

        ``values`` are the first layer's weights or factors on them, with the inputs last.
        """
        encoder, places = self.old_encoder, _places_in(after)
        for feature, shares in zip(encoder.identities["codes"], encoder.frequencies, strict=True):
            size = before.get(key := ("plain codes", feature), 0)
            if total := shares[:size].sum():
                known, added = np.split(places[key], [size])
                mean = (values[..., known] @ shares[:size])[..., None]
                values[..., added] = values[..., added] + mean if is_weight else mean / total

    def _moved_axis(self, name: str, old: np.ndarray) -> tuple[int, Axis, Axis] | None:
        """If an axis of this tensor has grown, return it with its old and its new blocks."""
        shapes = list(zip(old.shape, self.fresh[name].shape, strict=True))
        for prefix, before in self.before.items():
            sizes = sum(before.values()), sum(self.after[prefix].values())
            if name.startswith(prefix) and sizes[0] != sizes[1] and sizes in shapes:
                return shapes.index(sizes), before, self.after[prefix]
        return None


def _refuse(part: str, encoder: TableEncoder, features: Iterable[Identity]) -> NoReturn:
    names = list(dict.fromkeys(encoder.columns[f.sources[0]].name for f, _ in features))
    raise ValueError(
        f"The columns {names} have new levels, missing values or other values that need more "
        f"inputs, and your own {part}'s module has a fixed number. Start afresh with a chunk that "
        f"shows them all, or use a built-in {part}. With category_encoding='lookup', new levels "
        "need no more inputs."
    )


def _axes_of(pack: Pack) -> dict[str, Axis]:
    """Return the axes that depend on the features, by the prefix of their tensors' names.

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
    flat = dict.fromkeys(tokens, pack.architecture.d_token)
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
        "monotone.context.": rising | {("neurons", None): sum(WIDTHS)},
        "monotone.head.": rising | {("neurons", None): WIDTHS[-1]},
    }


def _places_in(axis: Axis) -> dict[tuple[str, Any], np.ndarray]:
    """Return the positions of each block."""
    ends = np.cumsum(list(axis.values()))
    return {key: np.arange(end - axis[key], end) for key, end in zip(axis, ends, strict=True)}
