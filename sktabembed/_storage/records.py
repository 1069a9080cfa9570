"""Every stored key of an encoder, a target transform and the like.

Each key is the name of an attribute. If a state lacks a key, the attribute's default is used, so
that default must match the behaviour of older models.
"""

from typing import Any

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn, DurationColumn, MeasureColumn, NumberColumn
from sktabembed._columns.profiles import LevelProfile, NumberProfile, TextProfile
from sktabembed._columns.roles import IgnoredColumn, TextColumn
from sktabembed._features.background import Background
from sktabembed._features.calendar import CalendarEffects
from sktabembed._features.column_steps import LevelRanks, OtherUnits, WordFlags
from sktabembed._features.cycles import DateCycles
from sktabembed._features.derived.arithmetic import Arithmetic
from sktabembed._features.derived.combinations import Combinations
from sktabembed._features.derived.deviations import Deviation
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.level_statistics import LevelStatistics
from sktabembed._features.steps import FeatureStep
from sktabembed._features.text.parts import StringParts
from sktabembed._features.text.words import TextNumbers
from sktabembed._model.intervals import Intervals
from sktabembed._model.shifts import Backtest, Later
from sktabembed._model.trees import Forest
from sktabembed._targets.transforms import ClassTransform, ValueTransform
from sktabembed.preprocessing import FeatureScaler

PARSED = ["name", "gap_words", "strays", "profile"]
NUMBER = [*PARSED, "decimal", "unsure_mark", "units"]
# For each "kind" of column, feature step, target transform and the like: its class and its keys.
RECORDS: dict[str, tuple[type, list[str]]] = {
    "number": (NumberColumn, NUMBER),
    "measure": (MeasureColumn, NUMBER),
    "duration": (DurationColumn, ["name", "profile"]),
    "date": (DateColumn, [*PARSED, "is_zoned", "format", "first_year"]),
    "category": (CategoryColumn, ["name", "levels", "padded", "is_text", "order", "profile"]),
    "ignored": (IgnoredColumn, ["name"]),
    "number_profile": (
        NumberProfile,
        [
            "n_known",
            "missing",
            "low",
            "high",
            "size",
            "small",
            "ascends",
            "has_times",
            "itemsize",
            "edges",
            "counts",
            "n_rows",
        ],
    ),
    "level_profile": (LevelProfile, ["missing", "singletons", "counts", "is_hashed", "n_rows"]),
    "other_units": (OtherUnits, ["column", "units", "names"]),
    "word_flags": (WordFlags, ["column", "words", "names"]),
    "level_ranks": (LevelRanks, ["column", "scale"]),
    "text": (TextColumn, ["name", "profile"]),
    "text_profile": (TextProfile, ["missing", "has_structure", "pieces", "familiar", "n_rows"]),
    "text_numbers": (
        TextNumbers,
        ["column", "n_topics", "terms", "weights", "directions", "n_characters", "narrows"],
    ),
    "string_parts": (StringParts, ["column", "pattern", "numbers", "labels", "levels"]),
    "date_cycles": (
        DateCycles,
        ["column", "cycles", "offsets", "changes", "offset_name", "seeks_local_clock"],
    ),
    "calendar_effects": (CalendarEffects, ["clock", "effects"]),
    "level_statistics": (LevelStatistics, ["column", "statistics", "recodes"]),
    "arithmetic": (Arithmetic, ["operator", "left", "right", "low", "high"]),
    "combinations": (
        Combinations,
        ["columns", "uses_target", "keys", "values", "parts", "part_weights", "ranges"],
    ),
    "deviation": (Deviation, ["number", "category", "means"]),
    "values": (
        ValueTransform,
        [
            "center",
            "scale",
            "link",
            "n_quantiles",
            "asinh_targets",
            "quantiles",
            "has_offset",
            "signs",
        ],
    ),
    "background": (Background, ["quantiles", "ranks"]),
    "intervals": (Intervals, ["forest", "floor", "scores", "power"]),
    "later": (
        Later,
        [
            "column",
            "end",
            "span",
            "weights",
            "slopes",
            "center",
            "temperature",
            "widening",
            "slope_spread",
        ],
    ),
    "backtest": (Backtest, ["start", "end", "n_rows", "score"]),
    "forest": (
        Forest,
        ["level_values", "link", "base", "roots", "features", "thresholds", "children", "values"],
    ),
    "classes": (ClassTransform, ["classes", "multilabel"]),
}
_KINDS = {known: kind for kind, (known, _) in RECORDS.items()}
STEP_KINDS = tuple(kind for kind, (known, _) in RECORDS.items() if issubclass(known, FeatureStep))
# These are stored beside the keys that the functions below spell out.
ENCODER = ["labelled", "frequencies", "medians", "embedded", "binary", "with_missing", "signs"]
ENCODER += ["constants"]
SCALER = ["center_", "scale_", "knots_", "n_features_in_"]

State = dict[str, Any]


def write_encoder(encoder: TableEncoder) -> State:
    scalers = encoder.scalers.items()
    return attributes_of(encoder, ENCODER) | {
        "columns": list(map(write_record, encoder.columns)),
        "steps": list(map(write_record, encoder.steps)),
        "background": write_record(encoder.background),
        "scalers": {part: items_of(dict(vars(s)), ["method", *SCALER]) for part, s in scalers},
    }


def read_encoder(state: State) -> TableEncoder:
    return TableEncoder(
        columns=list(map(read_record, state["columns"])),
        steps=list(map(read_record, state["steps"])),
        scalers={part: _read_scaler(scaler) for part, scaler in state["scalers"].items()},
        background=read_record(state.get("background")),
        **items_of(state, ENCODER),
    )


def attributes_of(source: Any, keys: list[str]) -> State:
    return {key: getattr(source, key) for key in keys}


def items_of(state: State, keys: list[str]) -> State:
    return {key: state[key] for key in keys if key in state}


def kind_of(record: Any) -> str:
    return _KINDS[type(record)]


def write_record(value: Any) -> Any:
    """Turn a record, or a list of records, into plain data. Other values stay as they are."""
    if isinstance(value, list) and value and type(value[0]) in _KINDS:
        return list(map(write_record, value))
    if (kind := _KINDS.get(type(value))) is None:
        return value
    return {"kind": kind} | {key: write_record(getattr(value, key)) for key in RECORDS[kind][1]}


def read_record(state: Any) -> Any:
    if isinstance(state, list) and state and isinstance(state[0], dict):
        return list(map(read_record, state))
    if not isinstance(state, dict) or "kind" not in state:
        return state
    kind, keys = RECORDS[state["kind"]]
    return kind(**{key: read_record(value) for key, value in items_of(state, keys).items()})


def _read_scaler(state: State) -> FeatureScaler:
    scaler = FeatureScaler(state["method"])
    for name, value in items_of(state, SCALER).items():
        setattr(scaler, name, value)
    return scaler
