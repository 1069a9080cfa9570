"""The candidates that an ensemble tries, the most useful first."""

from dataclasses import replace
from typing import Any

from sktabembed._ensemble.candidates import Candidate
from sktabembed._ensemble.foreign import ForeignEstimator
from sktabembed._ensemble.networks import Networks
from sktabembed._ensemble.trees import MAX_OUTPUTS, Boosting, ExtraTrees
from sktabembed._fitting import recipes
from sktabembed._fitting.backtest import can_backtest
from sktabembed._fitting.config import FitConfig
from sktabembed._fitting.distillation import can_distil
from sktabembed._fitting.prepared import Prepared
from sktabembed._fitting.recipes import RECIPES, WIDE_COLUMNS, WIDE_MIX
from sktabembed.backbones import MLP, RealMLP
from sktabembed.embeddings import TanhEmbedding

PORTFOLIOS = ("auto", "neural")

BuiltIn = Networks | Boosting | ExtraTrees


def tanh_mlp(name: str) -> Networks:
    return Networks(name, TanhEmbedding(), MLP(), recipe=RECIPES[name])


# These lists come from ``benchmarks.portfolio --trees``, the most useful for their time first.
USUAL: list[BuiltIn] = [
    tanh_mlp("medium_components"),
    Boosting("boosting"),
    tanh_mlp("large_components"),
    tanh_mlp("tanh_mlp"),
    ExtraTrees("extra_trees", max_features=0.5),
    tanh_mlp("sharp_components"),
    tanh_mlp("narrow_log"),
    tanh_mlp("smooth"),
    tanh_mlp("distilled"),
]
# These run only if a time limit leaves room.
FURTHER: list[BuiltIn] = [
    ExtraTrees("unscreened_trees", max_features=0.3, features="unscreened"),
    tanh_mlp("medium_log"),
    Boosting("shallow_boosting", max_leaves=5, learning_rate=0.08),
    Boosting("unscreened_boosting", features="unscreened"),
    Networks(
        "realmlp",
        TanhEmbedding(slope=4),
        RealMLP(hidden_layer_sizes=[128] * 3),
        settings={"max_epochs": 64},
    ),
]
# On a wide table these take the place of the usual networks.
WIDE: list[BuiltIn] = [tanh_mlp(name) for name in WIDE_MIX]
# This is for later rows, so it is fitted only if there is a time column.
RECENT = replace(tanh_mlp(recipes.RECENT), name="recent_mlp", is_recent=True)
# This stores training rows, so it is fitted only if it is asked for by name.
NEIGHBORS = Networks(
    "neighbors", TanhEmbedding(), MLP(), settings={"n_neighbors": 16}, features="plain"
)


def built_in() -> dict[str, BuiltIn]:
    return {candidate.name: candidate for candidate in [*WIDE, *USUAL, *FURTHER, NEIGHBORS]}


def is_built_in(name: str) -> bool:
    return name.partition(" #")[0] in [*built_in(), RECENT.name]


def choose_candidates(
    estimators: list[Any], config: FitConfig, rows: Prepared
) -> tuple[list[Candidate], list[Candidate]]:
    """Return the requested candidates, and the extra ones to try if a time limit leaves room."""
    names = [item for item in estimators if isinstance(item, str) and item in PORTFOLIOS]
    has_trees = "auto" in names and rows.target_transform.n_outputs <= MAX_OUTPUTS
    has_limit = config.deadline.is_set
    is_dated = can_backtest(config, rows.given)
    distils = not is_dated and can_distil(config, rows.given)
    usual = [candidate for candidate in USUAL if distils or candidate.name != "distilled"]
    if len(rows.encoder.columns) > WIDE_COLUMNS:
        usual = WIDE + [candidate for candidate in USUAL if not isinstance(candidate, Networks)]
    usual, further = (
        [c for c in part if names and (has_trees or isinstance(c, Networks))]
        for part in (usual, FURTHER)
    )
    if names and is_dated:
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
    again = [replace(c, name=f"{c.name} #2") for c in usual if isinstance(c, Networks)]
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
