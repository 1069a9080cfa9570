"""Format 2, which this version writes: every key of a stored model.

A key is read from, and given to, the attribute of that name. A state that lacks a key gets the
attribute's default, which therefore has to mean what older models did.
"""

from typing import Any

import torch

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.measures import MeasureColumn
from sktabembed._columns.numbers import DateColumn, DurationColumn, NumberColumn
from sktabembed._columns.profiles import LevelProfile, NumberProfile, TextProfile
from sktabembed._columns.roles import IgnoredColumn, TextColumn
from sktabembed._features.arithmetic import Arithmetic
from sktabembed._features.background import Background
from sktabembed._features.combinations import Combinations
from sktabembed._features.cycles import DateCycles
from sktabembed._features.deviations import Deviation
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.level_statistics import LevelStatistics
from sktabembed._features.parts import StringParts
from sktabembed._features.ranks import LevelRanks
from sktabembed._features.text import TextNumbers
from sktabembed._features.units import OtherUnits
from sktabembed._model.architecture import TABLES, Architecture
from sktabembed._model.intervals import Intervals
from sktabembed._model.model import Model
from sktabembed._model.modes import default_modes
from sktabembed._model.neighbors import Neighbors
from sktabembed._model.trees import Forest
from sktabembed._nn.tabr import Context, PackedTabR
from sktabembed._nn.weights import load_weights, weights_of
from sktabembed._storage.descriptions import State, description_from_state, description_to_state
from sktabembed._targets.transforms import ClassTransform, ValueTransform
from sktabembed.preprocessing import FeatureScaler

# For each "kind" of column, feature step, target transform and the like: its class and its keys.
RECORDS: dict[str, tuple[type, list[str]]] = {
    "number": (NumberColumn, ["name", "decimal", "gap_words", "units", "profile"]),
    "measure": (MeasureColumn, ["name", "decimal", "gap_words", "units", "profile"]),
    "duration": (DurationColumn, ["name", "profile"]),
    "date": (DateColumn, ["name", "is_zoned", "gap_words", "format", "profile"]),
    "category": (CategoryColumn, ["name", "levels", "padded", "is_text", "order", "profile"]),
    "ignored": (IgnoredColumn, ["name"]),
    "number_profile": (
        NumberProfile,
        ["n_known", "missing", "low", "high", "size", "small", "ascends", "has_times", "itemsize"],
    ),
    "level_profile": (LevelProfile, ["missing", "singletons", "common"]),
    "other_units": (OtherUnits, ["column", "units", "names"]),
    "level_ranks": (LevelRanks, ["column", "scale"]),
    "text": (TextColumn, ["name", "profile"]),
    "text_profile": (TextProfile, ["missing", "has_structure", "pieces", "familiar"]),
    "text_numbers": (
        TextNumbers,
        ["column", "n_topics", "terms", "weights", "directions", "has_warned"],
    ),
    "string_parts": (StringParts, ["column", "pattern", "numbers", "labels", "levels"]),
    "date_cycles": (DateCycles, ["column", "cycles"]),
    "level_statistics": (LevelStatistics, ["column", "statistics", "recodes"]),
    "arithmetic": (Arithmetic, ["operator", "left", "right", "low", "high"]),
    "combinations": (Combinations, ["columns", "uses_target", "keys", "values"]),
    "deviation": (Deviation, ["number", "category", "means"]),
    "values": (
        ValueTransform,
        ["center", "scale", "link", "n_quantiles", "asinh_targets", "quantiles", "has_offset"],
    ),
    "background": (Background, ["quantiles", "ranks"]),
    "intervals": (Intervals, ["forest", "floor", "scores", "power"]),
    "forest": (
        Forest,
        ["level_values", "link", "base", "roots", "features", "thresholds", "children", "values"],
    ),
    "classes": (ClassTransform, ["classes", "multilabel"]),
}
# The kinds that may be the value of another record's key.
INNER_RECORDS = {
    kind: RECORDS[kind][0]
    for kind in ("number_profile", "level_profile", "text_profile", "category", "forest")
}
# These stand beside the keys that the functions below spell out.
MODEL = ["member_weights", "temperature", "target_names", "n_fitted_rows"]
ENCODER = ["labelled", "frequencies", "medians", "embedded", "binary", "with_missing", "signs"]
SCALER = ["center_", "scale_", "knots_", "n_features_in_"]
ARCHITECTURE = [
    "category_encoding",
    "type_embedding",
    "positional_embedding",
    "d_pos",
    "n_members",
    "d",
    "plan",
    "custom",
    "is_classification",
    "n_targets",
]
NEIGHBORS = ["rows", "targets", "row_weights", "count", "bandwidths", "weight"]
CONTEXT = ["targets", "row_weights", "allowed"]


def write_model(model: Model) -> State:
    architecture = model.architecture
    return _attributes(model, MODEL) | {
        "format": 2,
        "encoder": write_encoder(model.encoder),
        "target_transform": write_record(model.target_transform),
        "architecture": _attributes(architecture, ARCHITECTURE)
        | {part: description_to_state(part, getattr(architecture, part)) for part in TABLES},
        "weights": weights_of(model.network),
        "neighbors": model.neighbors and _attributes(model.neighbors, NEIGHBORS),
        "intervals": model.intervals and write_record(model.intervals),
        "context": _write_context(model.network.backbone),
    }


def read_model(state: State, device: torch.device, encoder: TableEncoder | None = None) -> Model:
    """A member of a blend is given its ``encoder``."""
    encoder = encoder or read_encoder(state["encoder"])
    stored = state["architecture"]
    parts = {part: description_from_state(part, stored[part]) for part in TABLES}
    architecture = Architecture(**parts, **_items(stored, ARCHITECTURE))
    target_transform = read_record(state["target_transform"])
    with torch.inference_mode(False), default_modes():
        network = architecture.build(encoder, target_transform.n_outputs, seed=0).float()
        load_weights(network, state["weights"])
        if isinstance(network.backbone, PackedTabR):
            network.backbone.context = Context(**_items(state["context"], ["rows", *CONTEXT]))
        network.to(device).freeze()
    return Model(
        encoder,
        target_transform,
        architecture,
        network,
        neighbors=state["neighbors"] and Neighbors(**_items(state["neighbors"], NEIGHBORS)),
        intervals=read_optional(state, "intervals"),
        **_items(state, MODEL),
    )


def write_encoder(encoder: TableEncoder) -> State:
    scalers = encoder.scalers.items()
    return _attributes(encoder, ENCODER) | {
        "columns": list(map(write_record, encoder.columns)),
        "steps": list(map(write_record, encoder.steps)),
        "background": encoder.background and write_record(encoder.background),
        "scalers": {part: _items(dict(vars(s)), ["method", *SCALER]) for part, s in scalers},
    }


def read_encoder(state: State) -> TableEncoder:
    return TableEncoder(
        columns=list(map(read_record, state["columns"])),
        steps=list(map(read_record, state["steps"])),
        scalers={part: _read_scaler(scaler) for part, scaler in state["scalers"].items()},
        background=read_optional(state, "background"),
        **_items(state, ENCODER),
    )


def _attributes(source: Any, keys: list[str]) -> State:
    return {key: getattr(source, key) for key in keys}


def _items(state: State, keys: list[str]) -> State:
    return {key: state[key] for key in keys if key in state}


def _write_context(backbone: Any) -> State | None:
    """Return the rows that a TabR stores."""
    if not isinstance(backbone, PackedTabR):
        return None
    context = backbone.context
    arrays = {key: getattr(context, key).cpu().numpy().copy() for key in CONTEXT}
    return arrays | {"rows": [part.cpu().numpy().copy() for part in context.rows]}


def write_record(record: Any) -> State:
    kind = next(kind for kind, (known, _) in RECORDS.items() if type(record) is known)
    values = _attributes(record, RECORDS[kind][1])
    inner = {key: write_record(v) for key, v in values.items() if type(v) in INNER_RECORDS.values()}
    return {"kind": kind} | values | inner


def read_record(state: State) -> Any:
    kind, keys = RECORDS[state["kind"]]
    values = _items(state, keys)
    inner = {
        key: read_record(value)
        for key, value in values.items()
        if isinstance(value, dict) and value.get("kind") in INNER_RECORDS
    }
    return kind(**values | inner)


def read_optional(state: State, key: str) -> Any:
    return read_record(state[key]) if state.get(key) else None


def _read_scaler(state: State) -> FeatureScaler:
    scaler = FeatureScaler(state["method"])
    for name, value in _items(state, SCALER).items():
        setattr(scaler, name, value)
    return scaler
