"""Assemble a packed network from an embedding, a backbone and the shape of the table."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from sktabembed import backbones, embeddings
from sktabembed._features.encoder import TableEncoder
from sktabembed._members import MemberSettings
from sktabembed._nn.backbone import BackboneSpec, PackedBackbone, WrappedBackbone
from sktabembed._nn.featurewise import EmbeddingSpec
from sktabembed._nn.inputs import Codes, Inputs, Lookup, Mixer, OneHot, PositionFusion, TypeFusion
from sktabembed._nn.layers import Dense
from sktabembed._nn.linear import LinearLines
from sktabembed._nn.members import PerMember
from sktabembed._nn.monotone import Constraints, MonotoneBranch
from sktabembed._nn.network import Network
from sktabembed._parameters import MAX_WIDTH, check_choice, check_integer, refuse
from sktabembed._runtime import global_seed, use_one_thread_after_fork
from sktabembed._warnings import warn
from sktabembed.backbones import BackboneDefaults, BackboneInfo
from sktabembed.embeddings import Plan, Sample, choose_width

TABLES = {"embedding": embeddings._BY_NAME, "backbone": backbones._BY_NAME}
MAX_PARAMETERS = 500_000_000
N_PROBE_ROWS = 3
NUMERICAL, BINARY, CATEGORICAL = range(3)
FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)

Shape = tuple[int, ...]


def describe(part: str, value: Any) -> Any:
    """Turn the name of an embedding or a backbone into an instance, or ``"none"`` into ``None``."""
    table = TABLES[part]
    if isinstance(value, str) and value in table:
        return table[value]()
    if part == "embedding" and (value is None or value == "none"):
        return None
    if isinstance(value, type) or not callable(getattr(value, "build", None)):
        names = [*table, *["none"] * (part == "embedding")]
        refuse(part, value, "an instance with a build(info) method", names)
    return value


@dataclass
class Architecture:
    """All that is needed to rebuild a network, besides the table's shape and the weights."""

    embedding: Any
    backbone: Any
    category_encoding: str = "auto"
    type_embedding: str | None = None
    positional_embedding: str | None = None
    d_pos: int | str = "auto"
    members: list[MemberSettings] = field(default_factory=list)
    n_components: int = 0
    """How many learnt linear combinations of the numbers are embedded, besides the numbers."""
    rate_factor: float = 1.0
    decay_factor: float = 1.0
    """Factors on the fit's learning rate and weight decay."""
    optimizer: str = "adamw"
    """What trains the hidden layers' weights: ``"adamw"`` or ``"muon"``."""
    curve: list[float] = field(default_factory=list)
    """If the network models the target's logarithm, a *depth* and a *ceiling*. The head's ``z``
    then predicts ``depth * (exp(min(z / depth, ceiling)) - 1)``."""
    input_scale_rate: float = Network.input_scale_rate
    d: int = 0
    """The width of a token."""
    plan: Plan = field(default_factory=dict)
    """What the embedding took from the training rows, such as its groups and bin edges."""
    custom: dict[str, list[nn.Module]] = field(default_factory=dict)
    """The modules built by a user's embedding or backbone, one for each member."""
    is_classification: bool = False
    n_targets: int = 1
    """The encoded target's width. Only RealMLP and TabR read this and ``is_classification``."""
    n_one_hot: int = 0
    """How many levels of each category keep their one-hot inputs beside the lookup table."""

    @property
    def n_members(self) -> int:
        return len(self.members)

    @property
    def defaults(self) -> BackboneDefaults:
        return getattr(self.backbone, "_defaults", BackboneDefaults())

    @property
    def reads_tokens(self) -> bool:
        return self.defaults.d_token is not None

    @property
    def needs_tokens(self) -> bool:
        return bool(self.reads_tokens or self.type_embedding or self.positional_embedding)

    @property
    def embeds_each_feature(self) -> bool:
        return self.embedding is not None and not self._is_dense

    @property
    def _is_dense(self) -> bool:
        return isinstance(self.embedding, embeddings.DenseEmbedding) and is_built_in(self.embedding)

    def check(self) -> None:
        """Raise for parameters that are invalid on any table."""
        for part in (self.embedding, self.backbone):
            if is_built_in(part):
                part._check()
        encodings = ("auto", "onehot", "lookup", "codes")
        check_choice("category_encoding", self.category_encoding, encodings)
        fusions = (None, "additive", "gating", "gating_sum")
        check_choice("type_embedding", self.type_embedding, fusions)
        positions = (None, "pre_add", "pre_concat", "post_add", "post_concat")
        check_choice("positional_embedding", self.positional_embedding, positions)
        check_integer("d_pos", self.d_pos, limit=MAX_WIDTH, also=["auto"])
        if self.d_pos != "auto" and self.positional_embedding is None:
            raise ValueError(f"d_pos={self.d_pos} needs a positional_embedding. Choose one.")
        if self._position("post") and not (self.reads_tokens and is_built_in(self.backbone)):
            raise ValueError(
                f"positional_embedding={self.positional_embedding!r} is fused with a Transformer's "
                "output tokens. Use backbone='ft_transformer', or a 'pre_' variant."
            )
        reader = "The FT-Transformer" if self.reads_tokens else "A type or positional embedding"
        if self.needs_tokens and not self.embeds_each_feature:
            raise ValueError(
                f"{reader} needs one token for each feature, and embedding 'none' or 'dense' makes "
                "none. Use a per-feature embedding, such as 'linear' or 'tanh'."
            )
        if self.reads_tokens and self.category_encoding in ("onehot", "codes"):
            raise ValueError(
                f"{reader} reads only tokens, and category_encoding={self.category_encoding!r} "
                "makes none. Use 'lookup' or 'auto'."
            )

    def check_monotone(self) -> None:
        if not (is_built_in(self.backbone) and self.defaults.can_be_monotone):
            raise ValueError(
                f"monotonic_cst is not offered with backbone={self.backbone!r}. Use 'mlp', "
                "'resnet', 'tabm' or 'ft_transformer'."
            )

    def fit(self, encoder: TableEncoder, d_out: int, sample: Sample) -> Network:
        """Resolve the settings that depend on the data, and return a network to train.

        Settings that are already decided, such as by a checkpoint, are kept.
        """
        sample = replace(sample, members=self.members)
        assert sample.info.y is not None
        self.is_classification = sample.info.is_classification
        self.n_targets = sample.info.y.shape[1]
        if self.category_encoding == "auto":
            self.category_encoding = "lookup" if self.needs_tokens else "onehot"
        d = getattr(self.embedding, "d_embedding", "auto")
        if self.defaults.d_token and isinstance(d, str):
            d = self.defaults.d_token
        k = len(encoder.embedded)
        self.d = self.d or choose_width(d, k)
        self.n_components = min(self.n_components, k) if k > 1 else 0
        if self.embeds_each_feature and encoder.embedded:
            if is_built_in(self.embedding):
                self.plan = self.embedding._plan(sample) | self.plan
            else:
                self.custom["embedding"], self.d = _user_embeddings(self.embedding, sample)
        groups = self.plan.get("groups", [])
        if self.reads_tokens and len(set(groups)) < len(groups) and not self._position("pre"):
            warn(
                "A Transformer cannot tell apart features that share an embedding. Use "
                "positional_embedding='pre_add', or sharing='private'."
            )
        if self.positional_embedding == "pre_add" and self._d_position != self.d:
            raise ValueError(
                f"positional_embedding='pre_add' adds to tokens of width {self.d}, and d_pos is "
                f"{self.d_pos}. Leave d_pos at 'auto', or use 'pre_concat'."
            )
        if not is_built_in(self.backbone):
            n_inputs = len(self.input_features(encoder))
            row = (n_inputs, self.d_token) if self.reads_tokens else (n_inputs,)
            self.custom["backbone"] = _user_backbones(self.backbone, sample, row, d_out)
        try:
            with Allowance(MAX_PARAMETERS // 20):
                return _checked(self.build(encoder, d_out, sample.seed))
        except OverflowError:
            # Count a large network without memory. The meta device is too slow to load for all.
            with torch.device("meta"):
                _checked(self.build(encoder, d_out, 0))
        return self.build(encoder, d_out, sample.seed)

    def build(self, encoder: TableEncoder, d_out: int, seed: int) -> Network:
        use_one_thread_after_fork()
        # Two generators, so that a change of embedding leaves the backbone's draws alone.
        inputs, input_features = self._inputs(encoder, torch.Generator().manual_seed(seed))
        if "backbone" in self.custom:
            backbone: PackedBackbone = WrappedBackbone(PerMember(self.custom["backbone"]))
        else:
            n_tokens = len(encoder.embedded) + self.n_components
            spec = BackboneSpec(
                torch.Generator().manual_seed(seed + 1),
                self.n_members,
                input_features,
                d_out,
                d_token=self.d_token,
                n_embedded=n_tokens * self.d_token * (self.embedding is not None),
                position=self._position("post"),
                d_position=self._d_position,
                is_classification=self.is_classification,
                n_targets=self.n_targets,
                dropouts=[member.dropout for member in self.members],
            )
            backbone = self.backbone._pack(spec)
        network = Network(inputs, backbone, self.n_members)
        network.curve, network.optimizer = self.curve, self.optimizer
        network.input_rate = self.defaults.input_rate
        network.input_scale_rate = self.input_scale_rate
        network.rate_factor, network.decay_factor = self.rate_factor, self.decay_factor
        if (constraints := Constraints(*encoder.feature_signs, len(encoder.frequencies))).count:
            inputs.constraints = constraints
            width = backbone.get_parameter("head.weight").shape[-2]
            rng, count = torch.Generator().manual_seed(seed + 2), constraints.count
            network.monotone = MonotoneBranch(rng, self.n_members, count, width, d_out)
        return network

    def input_features(self, encoder: TableEncoder) -> list[int]:
        """Return the feature that each token or flat input of the backbone comes from."""
        return self._inputs(encoder, torch.Generator())[1]

    @property
    def d_token(self) -> int:
        """The width of a token, with any positional vector appended."""
        return self.d + self._d_position * (self.positional_embedding == "pre_concat")

    @property
    def _d_position(self) -> int:
        return self.d if isinstance(self.d_pos, str) else int(self.d_pos)

    def _position(self, stage: str) -> str | None:
        position = self.positional_embedding
        return position if position and position.startswith(stage) else None

    def _inputs(self, encoder: TableEncoder, rng: torch.Generator) -> tuple[Inputs, list[int]]:
        """Return the input module, and the feature that each token or flat input comes from."""
        m, d, k, n_flags = self.n_members, self.d, len(encoder.embedded), encoder.n_flags
        sizes = [len(shares) for shares in encoder.frequencies]
        n_features = k + n_flags + len(sizes)  # Components are numbered after all the features.
        features: dict[str, Sequence[int]] = {
            "numbers": [*range(k), *range(n_features, n_features + self.n_components)],
            "skip": range(k),
            "flags": range(k, k + n_flags),
            "codes": range(k + n_flags, n_features),
        }

        def lines(count: int, layers: str) -> nn.Module:
            return LinearLines(EmbeddingSpec(rng, m, list(range(count)), d), layers=layers)

        tokens: dict[str, nn.Module] = {}
        plain: dict[str, nn.Module] = {}
        skip_line = None
        if k and not self.embeds_each_feature:
            plain["numbers"] = nn.Identity()
        elif k and "embedding" in self.custom:
            tokens["numbers"] = PerMember(self.custom["embedding"])
        elif k:
            groups = self.plan["groups"]
            groups = [*groups, *(max(groups) + 1 + j for j in range(self.n_components))]
            spec = EmbeddingSpec(rng, m, groups, d)
            tokens["numbers"] = self.embedding._pack(spec, self.plan)
        if k and getattr(self.embedding, "skip", False):
            if self.reads_tokens:
                skip_line = lines(k, "L0")
            else:
                plain["skip"] = nn.Identity()
        if n_flags and self.needs_tokens:
            tokens["flags"] = lines(n_flags, "L")
        elif n_flags:
            plain["flags"] = nn.Identity()
        if sizes and self.category_encoding == "lookup":
            tokens["codes"] = Lookup(rng, m, sizes, d)
        frequencies = [shares.tolist() for shares in encoder.frequencies]
        if sizes and self.category_encoding == "codes":
            plain["codes"] = Codes(frequencies)
        elif sizes and (self.category_encoding == "onehot" or self.n_one_hot):
            plain["codes"] = OneHot(frequencies, self.n_one_hot)

        input_features = [feature for part in tokens for feature in features[part]]
        types = [NUMERICAL] * k + [BINARY] * n_flags
        types += [BINARY if size == 2 else CATEGORICAL for size in sizes]
        types = [types[f] for f in input_features if f < n_features]
        fusions: list[nn.Module] = []
        if types and self.type_embedding:
            fusions.append(TypeFusion(rng, m, types, d, self.type_embedding))
        if types and (position := self._position("pre")):
            fusions.append(PositionFusion(rng, m, len(types), self._d_position, position))
        inputs = Inputs(tokens, plain, skip_line, fusions, flat=not self.reads_tokens)
        if self.n_components:
            inputs.projection = Dense(rng, m, k, self.n_components)
        if self.reads_tokens:
            return inputs, input_features
        input_features = np.repeat(input_features, self.d_token).tolist()
        for part, module in plain.items():
            widths = getattr(module, "widths", [1] * len(features[part]))
            input_features += np.repeat(features[part], widths).tolist()
        if self._is_dense:
            width = len(input_features) + k * (d - 1)
            dense = Dense(rng, m, len(input_features), width)
            inputs.mixer = Mixer(dense, self.embedding.activation)
            input_features = list(range(width))
        return inputs, input_features


def _checked(network: Network) -> Network:
    if (size := sum(parameter.numel() for parameter in network.parameters())) > MAX_PARAMETERS:
        raise ValueError(
            f"This model would have {size:,} parameters, and the limit is {MAX_PARAMETERS:,}. "
            "Lower n_members, d_embedding or the backbone's width, or select fewer columns."
        )
    return network


class Allowance(TorchFunctionMode):
    """Raises an ``OverflowError`` before this thread allocates more than ``n_values`` in all."""

    def __init__(self, n_values: int) -> None:
        self.n_left = n_values

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if args and func in FACTORIES:
            self.n_left -= math.prod(map(int, args[0] if isinstance(args[0], Sequence) else args))
            if self.n_left < 0:
                raise OverflowError
        return func(*args, **(kwargs or {}))


def is_built_in(description: Any) -> bool:
    """Whether ``build`` is ours; a subclass that overrides it counts as the user's."""
    build = getattr(type(description), "build", None)
    return getattr(build, "__module__", "").startswith("sktabembed.")


def _user_embeddings(description: Any, sample: Sample) -> tuple[list[nn.Module], int]:
    """Build a user's embedding for each member. Return the modules, and their output's width."""
    info, k = sample.info, sample.info.n_features
    assert info.X is not None
    assert info.y is not None
    infos = (replace(info, X=info.X[rows], y=info.y[rows]) for rows in sample.member_rows)
    modules, shape = _build_and_probe(description, infos, (k,), sample.seed)
    if len(shape) != 3 or shape[:2] != (N_PROBE_ROWS, k):
        raise ValueError(
            f"The module of embedding={description!r} must map (n, k) to (n, k, d); it maps "
            f"{(N_PROBE_ROWS, k)} to {shape}."
        )
    return modules, shape[2]


def _user_backbones(description: Any, sample: Sample, row: Shape, d_out: int) -> list[nn.Module]:
    """Build a user's backbone for each member. ``row`` is ``(d_in,)`` or ``(n_tokens, d_in)``."""
    infos = [BackboneInfo(d_in=row[-1], d_out=d_out)] * len(sample.member_rows)
    modules, shape = _build_and_probe(description, infos, row, sample.seed + 1)
    if shape != (N_PROBE_ROWS, d_out):
        rows = "(n, d_in)" if len(row) == 1 else "(n, n_tokens, d_in)"
        raise ValueError(
            f"The module of backbone={description!r} must map {rows} to (n, d_out), here "
            f"{(N_PROBE_ROWS, *row)} to {(N_PROBE_ROWS, d_out)}; it gives {shape}."
        )
    return modules


def _build_and_probe(description: Any, infos: Any, row: Shape, seed: int) -> tuple[Any, Shape]:
    """Return a module for each of the ``infos``, and the shape of their output."""
    with global_seed(seed):
        modules = [description.build(info) for info in infos]
        if not isinstance(modules[0], nn.Module):
            raise TypeError(
                f"{type(description).__name__}.build must return a torch.nn.Module; it returned "
                f"{type(modules[0]).__name__}."
            )
        with torch.no_grad():  # Every module is run, so that lazy layers get their parameters.
            outputs = [module.eval()(torch.zeros(N_PROBE_ROWS, *row)) for module in modules]
    return modules, tuple(outputs[0].shape)
