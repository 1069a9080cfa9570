"""Search spaces as Optuna distributions."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from sktabembed._compat import require
from sktabembed._parameters import check_choice
from sktabembed.backbones import MLP, FTTransformer, RealMLP, ResNet, TabM, TabR
from sktabembed.embeddings import (
    BinnedEmbedding,
    Embedding,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
    TanhEmbedding,
)


@dataclass(frozen=True)
class Range:
    """A search range, of integers if ``low`` is an integer."""

    low: float
    high: float
    log: bool = False
    step: int = 1


def _or_zero(values: np.ndarray) -> list[float]:
    """Return 0 and a grid for the papers' "zero or a draw", which OptunaSearchCV cannot express."""
    return [0.0, *(float(f"{value:.2g}") for value in values)]


class _Widths(list[int]):
    """A list that Optuna's importances can hash. A tuple would not survive Optuna's storage."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))

    def __deepcopy__(self, memo: Any) -> "_Widths":
        return _Widths(self)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return list, (list(self),)  # So that a tuned model's pickle names nothing private.


def _layouts(depths: list[int], widths: list[int]) -> list[list[int]]:
    return [_Widths([width] * depth) for depth in depths for width in widths]


Space = dict[str, Range | list[Any]]

DECAY = _or_zero(np.geomspace(1e-6, 1e-3, 7))
FLAT: Space = {
    "learning_rate": Range(5e-5, 5e-3, log=True),
    "weight_decay": DECAY,
    "embedding__d_embedding": Range(1, 128),
}
RESNET: Space = FLAT | {
    "backbone__n_blocks": Range(1, 8),
    "backbone__d_block": Range(32, 512),
    "backbone__hidden_factor": Range(1.0, 4.0),
    "backbone__dropout": Range(0.0, 0.5),
    "backbone__residual_dropout": _or_zero(np.linspace(0.05, 0.5, 10)),
}
TRANSFORMER: Space = {
    "learning_rate": Range(1e-5, 1e-3, log=True),
    "weight_decay": Range(1e-6, 1e-4, log=True),
    "embedding__d_embedding": Range(96, 512, step=8),
    "backbone__n_blocks": Range(1, 4),
    "backbone__ffn_factor": Range(2 / 3, 8 / 3),
    "backbone__attention_dropout": Range(0.0, 0.5),
    "backbone__ffn_dropout": Range(0.0, 0.5),
}
TABM: Space = {
    "learning_rate": Range(1e-4, 5e-3, log=True),
    "weight_decay": _or_zero(np.geomspace(1e-4, 0.1, 7)),
    "backbone__k": [32],
    "backbone__n_blocks": Range(1, 4),
    "backbone__d_block": Range(64, 1024, step=16),
    "backbone__dropout": RESNET["backbone__residual_dropout"],
}
TABR: Space = {
    "learning_rate": Range(3e-5, 1e-3, log=True),
    "weight_decay": _or_zero(np.geomspace(1e-6, 1e-4, 5)),
    "backbone__d_block": Range(96, 384),
    "backbone__n_encoder_blocks": Range(0, 1),
    "backbone__n_blocks": Range(1, 2),
    "backbone__context_size": [96],
    "backbone__dropout": Range(0.0, 0.6),
    "backbone__context_dropout": Range(0.0, 0.6),
}
REALMLP: Space = {
    "learning_rate": Range(0.02, 0.3, log=True),
    "weight_decay": Range(2e-3, 0.05, log=True),
    "backbone__activation": ["selu", "mish"],
    "backbone__dropout": Range(0.0, 0.3),
}
MLP_BASE: Space = FLAT | {"backbone__dropout": RESNET["backbone__residual_dropout"]}
WIDTHS = [16, 32, 64, 128, 256, 512, 1024]

BOTH_PAPERS: dict[type, Space] = {ResNet: RESNET, TabM: TABM, RealMLP: REALMLP, TabR: TABR}
SPACES: dict[str, dict[type, Space]] = {
    "compact": {
        object: {
            "learning_rate": Range(1e-3, 3e-2, log=True),
            "weight_decay": Range(1e-2, 0.5, log=True),
        },
        Embedding: {"embedding__learning_rate_factor": Range(0.5, 10.0, log=True)},
        TanhEmbedding: {"embedding__slope": Range(2.0, 72.0, log=True)},
        BinnedEmbedding: {"embedding__n_bins": Range(8, 128, log=True)},
        PeriodicEmbedding: {"embedding__sigma": Range(0.05, 10.0, log=True)},
        MLP: {
            "backbone__hidden_layer_sizes": _layouts([2, 3], [64, 128, 256]),
            "backbone__dropout": Range(0.0, 0.4),
        },
        ResNet: {"backbone__n_blocks": Range(1, 3), "backbone__dropout": Range(0.0, 0.5)},
        FTTransformer: {
            "backbone__n_blocks": Range(1, 3),
            "backbone__ffn_dropout": Range(0.0, 0.3),
        },
        TabM: {"backbone__n_blocks": Range(2, 4), "backbone__dropout": Range(0.0, 0.3)},
        RealMLP: REALMLP,
        TabR: {
            "backbone__n_encoder_blocks": Range(0, 1),
            "backbone__dropout": Range(0.0, 0.5),
            "backbone__context_dropout": Range(0.0, 0.5),
        },
    },
    "tanh_paper": {
        MLP: MLP_BASE | {"backbone__hidden_layer_sizes": _layouts([*range(1, 9)], WIDTHS)},
        FTTransformer: TRANSFORMER | {"backbone__residual_dropout": [0.0]},
        **BOTH_PAPERS,
    },
    "embedding_paper": {
        MLP: MLP_BASE | {"backbone__hidden_layer_sizes": _layouts([1, 2, 3, 4, 6, 8, 16], WIDTHS)},
        FTTransformer: TRANSFORMER
        | {"backbone__residual_dropout": _or_zero(np.linspace(0.05, 0.2, 4))},
        **BOTH_PAPERS,
        BinnedEmbedding: {"embedding__n_bins": Range(2, 256)},
        PeriodicEmbedding: {
            "embedding__sigma": Range(0.01, 100.0, log=True),
            "embedding__n_frequencies": Range(1, 128),
        },
    },
}


def search_space(estimator: Any, source: str = "compact") -> dict[str, Any]:
    """Return Optuna distributions for an estimator's parameters, ready for ``OptunaSearchCV``.

    Parameters
    ----------
    estimator : estimator
        A preset or a general estimator; its embedding and backbone decide what is searched.
    source : {"compact", "tanh_paper", "embedding_paper"}, default="compact"
        A few parameters around our defaults, or the spaces of Liu et al. or of Ma and Yao. Their
        conditional choices are flattened: "zero or a draw" is a grid that has zero, and an MLP's
        layers are all one width. Of the backbones that neither paper has, TabM and TabR get their
        authors' spaces, and RealMLP the compact one.

    Returns
    -------
    dict
        From names that ``estimator.set_params`` takes to distributions.
    """
    check_choice("source", source, SPACES)
    if not hasattr(estimator, "_architecture"):
        raise TypeError(
            f"search_space needs a sktabembed estimator; got {type(estimator).__name__}. For a "
            "Pipeline, pass its last step and put the step's name before each key. An ensemble has "
            "nothing to tune: give it a longer time_limit."
        )
    architecture = estimator._architecture()
    embedding = architecture.embedding
    space: Space = {}
    for kind, part in SPACES[source].items():
        if isinstance(embedding, kind) or isinstance(architecture.backbone, kind):
            space |= part
    if source == "embedding_paper" and isinstance(embedding, BinnedEmbedding):
        if embedding.strategy == "target":
            space["embedding__min_samples_leaf"] = Range(1, 128)
            space["embedding__min_impurity_decrease"] = Range(1e-9, 1e-2, log=True)
        if getattr(embedding, "order_penalty", 0):
            cosine = isinstance(embedding, PiecewiseLinearEmbedding)
            space["embedding__order_penalty"] = Range(0.01, 100.0 if cosine else 1.0)
    if not hasattr(embedding, "d_embedding"):
        space.pop("embedding__d_embedding", None)
    flat = not hasattr(estimator, "backbone")
    return {name.split("__")[-1] if flat else name: _distribution(v) for name, v in space.items()}


def suggest_parameters(trial: Any, space: dict[str, Any]) -> dict[str, Any]:
    """Draw one setting of a ``search_space`` in the objective of a plain Optuna study."""
    kinds = require("optuna.distributions", "tune")
    chosen = {}
    for name, kind in space.items():
        if isinstance(kind, kinds.CategoricalDistribution):
            with _lists_allowed():
                chosen[name] = trial.suggest_categorical(name, kind.choices)
        else:
            integer = isinstance(kind, kinds.IntDistribution)
            suggest = trial.suggest_int if integer else trial.suggest_float
            chosen[name] = suggest(name, kind.low, kind.high, step=kind.step, log=kind.log)
    return chosen


@contextmanager
def _lists_allowed() -> Iterator[None]:
    """Silence Optuna's warning about list choices, which its storage handles correctly."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Choices for a categorical distribution")
        yield


def _distribution(values: Range | list[Any]) -> Any:
    kinds = require("optuna.distributions", "tune")
    if isinstance(values, list):
        with _lists_allowed():
            return kinds.CategoricalDistribution(values)
    if isinstance(values.low, int):
        return kinds.IntDistribution(values.low, values.high, log=values.log, step=values.step)
    return kinds.FloatDistribution(values.low, values.high, log=values.log)
