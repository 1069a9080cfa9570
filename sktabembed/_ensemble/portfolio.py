"""The candidates that an ensemble tries, the most useful first."""

from dataclasses import replace
from typing import Any

from sktabembed._ensemble.candidates import Candidate
from sktabembed._ensemble.foreign import ForeignEstimator
from sktabembed._ensemble.networks import Networks
from sktabembed._ensemble.trees import MAX_OUTPUTS, Boosting, ExtraTrees
from sktabembed._fitting.backtest import can_backtest
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.prepared import Prepared
from sktabembed.backbones import MLP, RealMLP, ResNet
from sktabembed.embeddings import PeriodicEmbedding, TanhEmbedding

PORTFOLIOS = ("auto", "neural")
# The most passes over the candidates under a time limit, each with different seeds.
N_PASSES = 4

BuiltIn = Networks | Boosting | ExtraTrees

USUAL: list[BuiltIn] = [
    Networks("tanh_mlp", TanhEmbedding(), MLP()),
    Boosting("boosting"),
    Networks(
        "small_mlp",
        TanhEmbedding(n_thresholds=16, slope=[2, 6, 12], n_periodic=0, d_embedding=4),
        MLP(hidden_layer_sizes=[32], dropout=0.15),
        settings={"weight_decay": 0.6},
    ),
    ExtraTrees("extra_trees", max_features=0.5),
    Networks(
        "periodic_mlp",
        TanhEmbedding(n_thresholds=32, n_periodic=24, d_embedding=8),
        MLP(hidden_layer_sizes=[256, 128, 128], activation="relu", sparse_first_layer=False),
        settings={"learning_rate": 4e-3},
    ),
]
# Tables of up to CHEAP_ROWS rows also get the IF_CHEAP candidates by default.
CHEAP_ROWS = 10_000
IF_CHEAP: list[BuiltIn] = [
    Networks(
        "smooth_mlp",
        TanhEmbedding(n_thresholds=8, slope=[1.5, 3, 0.7], n_periodic=0, d_embedding=4),
        MLP(
            hidden_layer_sizes=[192, 192, 96],
            activation="relu",
            input_scale=False,
            sparse_first_layer=False,
        ),
        settings={"learning_rate": 5e-3},
    ),
]
# Candidates that added little in trials, and run only if a time limit leaves room.
FURTHER: list[BuiltIn] = [
    Networks(
        "realmlp",
        TanhEmbedding(slope=4),
        RealMLP(hidden_layer_sizes=[128] * 3),
        settings={"max_epochs": 64},
    ),
    Boosting("shallow_boosting", max_leaves=5, learning_rate=0.08),
    Networks("resnet", PeriodicEmbedding(d_embedding=8, sigma=0.5, skip=True), ResNet()),
]
# This is for later rows, so it is fitted only if there is a time column.
RECENT = Networks(
    "recent_mlp",
    TanhEmbedding(n_thresholds=16, d_embedding=4),
    MLP(hidden_layer_sizes=[64, 64]),
    is_recent=True,
)
# This stores training rows, so it is fitted only if it is asked for by name.
NEIGHBORS = Networks(
    "neighbors", TanhEmbedding(), MLP(), settings={"n_neighbors": 16}, features="plain"
)


def built_in() -> dict[str, BuiltIn]:
    return {candidate.name: candidate for candidate in [*USUAL, *IF_CHEAP, *FURTHER, NEIGHBORS]}


def is_built_in(name: str) -> bool:
    return name.partition(" #")[0] in [*built_in(), RECENT.name]


def choose_candidates(
    estimators: list[Any], config: FitConfig, rows: Prepared
) -> tuple[list[Candidate], list[Candidate]]:
    """Return the requested candidates, and the extra ones to try if a time limit leaves room."""
    names = [item for item in estimators if isinstance(item, str) and item in PORTFOLIOS]
    has_trees = "auto" in names and rows.target_transform.n_outputs <= MAX_OUTPUTS
    has_limit = config.deadline.is_set
    is_cheap = rows.n_trained <= CHEAP_ROWS
    usual, further = (
        [c for c in part if names and (has_trees or isinstance(c, Networks))]
        for part in ((USUAL + IF_CHEAP, FURTHER) if is_cheap else (USUAL, IF_CHEAP + FURTHER))
    )
    if names and can_backtest(config, rows.given):
        usual.append(RECENT)
    if any(rows.encoder.signs):
        usual, further = (
            [c for c in part if _can_be_monotone(c, rows)] for part in (usual, further)
        )
    if has_limit:  # Extra trees give a fair model soonest, and a hurried network may give none.
        usual.sort(key=lambda candidate: not isinstance(candidate, ExtraTrees))
    wanted: list[Candidate] = []
    for item in estimators:
        if not isinstance(item, str):
            wanted.append(ForeignEstimator(*item))
        else:
            named = usual if item in PORTFOLIOS else [_checked(built_in()[item], rows)]
            wanted += [candidate for candidate in named if candidate not in wanted]
    again = [
        replace(candidate, name=f"{candidate.name} #{number}")
        for number in range(2, N_PASSES + 1)
        for candidate in usual + further
    ]
    return wanted, [c for c in (*further, *again) if c not in wanted] if has_limit else []


def _checked(candidate: BuiltIn, rows: Prepared) -> BuiltIn:
    if any(rows.encoder.signs) and not _can_be_monotone(candidate, rows):
        raise ValueError(
            f"{candidate.name!r} in estimators cannot follow monotonic_cst. Leave it out."
        )
    return candidate


def _can_be_monotone(candidate: BuiltIn, rows: Prepared) -> bool:
    if isinstance(candidate, Networks):
        return (
            candidate.backbone._defaults.can_be_monotone and "n_neighbors" not in candidate.settings
        )
    return isinstance(candidate, Boosting) or rows.target_transform.n_outputs == 1
