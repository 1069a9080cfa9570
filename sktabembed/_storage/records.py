"""Store columns, feature steps, encoders and the like: dataclasses, here called *records*.

A record's keys are the names of its fields, so renaming a field changes the format. If a state
lacks a key, the field's default is used, so that default must match the behaviour of older models.
"""

from dataclasses import fields
from inspect import signature
from typing import Any, TypeVar

from sktabembed._columns.levels import CategoryColumn
from sktabembed._columns.numbers import DateColumn, DurationColumn, MeasureColumn, NumberColumn
from sktabembed._columns.periods import NumberedDate, PeriodColumn
from sktabembed._columns.profiles import LevelProfile, NumberProfile, TextProfile
from sktabembed._columns.roles import IgnoredColumn, TextColumn
from sktabembed._features.background import Background
from sktabembed._features.calendar import CalendarEffects, DateCycles
from sktabembed._features.column_steps import LevelRanks, OtherUnits, StringParts, WordFlags
from sktabembed._features.derived.steps import Arithmetic, Combinations, Deviation
from sktabembed._features.encoder import TableEncoder
from sktabembed._features.level_statistics import LevelStatistics, ValueLevels
from sktabembed._features.steps import FeatureStep
from sktabembed._features.text import TextNumbers
from sktabembed._model.intervals import Intervals
from sktabembed._model.series import Forecaster, History
from sktabembed._model.shifts import Backtest, Later, TimeRange
from sktabembed._model.trees import Forest
from sktabembed._targets.transforms import ClassTransform, ValueTransform
from sktabembed.preprocessing import FeatureScaler

State = dict[str, Any]
T = TypeVar("T")

# Each record is stored with its "kind", which is its name in this table.
RECORDS: dict[str, type] = {
    "number": NumberColumn,
    "measure": MeasureColumn,
    "duration": DurationColumn,
    "date": DateColumn,
    "period": PeriodColumn,
    "numbered_date": NumberedDate,
    "category": CategoryColumn,
    "ignored": IgnoredColumn,
    "number_profile": NumberProfile,
    "level_profile": LevelProfile,
    "other_units": OtherUnits,
    "word_flags": WordFlags,
    "level_ranks": LevelRanks,
    "text": TextColumn,
    "text_profile": TextProfile,
    "text_numbers": TextNumbers,
    "string_parts": StringParts,
    "date_cycles": DateCycles,
    "calendar_effects": CalendarEffects,
    "level_statistics": LevelStatistics,
    "value_levels": ValueLevels,
    "arithmetic": Arithmetic,
    "combinations": Combinations,
    "deviation": Deviation,
    "values": ValueTransform,
    "background": Background,
    "intervals": Intervals,
    "later": Later,
    "time_range": TimeRange,
    "forecaster": Forecaster,
    "history": History,
    "backtest": Backtest,
    "forest": Forest,
    "classes": ClassTransform,
}
_KINDS = {record: kind for kind, record in RECORDS.items()}
STEP_KINDS = tuple(kind for kind, record in RECORDS.items() if issubclass(record, FeatureStep))
SCALER = ["method", "center_", "scale_", "knots_", "n_features_in_"]


def kind_of(record: Any) -> str:
    return _KINDS[type(record)]


def write_record(value: Any) -> Any:
    """Turn a record, or a list of records, into plain data. Other values stay as they are."""
    if isinstance(value, list) and value and type(value[0]) in _KINDS:
        return list(map(write_record, value))
    return {"kind": kind_of(value)} | write_fields(value) if type(value) in _KINDS else value


def read_record(state: Any) -> Any:
    if isinstance(state, list) and state and isinstance(state[0], dict):
        return list(map(read_record, state))
    is_record = isinstance(state, dict) and "kind" in state
    return read_fields(RECORDS[state["kind"]], state) if is_record else state


def write_fields(instance: Any, *omitted: str) -> State:
    """Return the fields of a dataclass, with any records among them as plain data."""
    names = (field.name for field in fields(instance) if field.name not in omitted)
    return {name: write_record(getattr(instance, name)) for name in names}


def read_fields(dataclass: type[T], state: State, **ready: Any) -> T:
    """Build a dataclass from the fields that are ``ready``, and the others in ``state``."""
    names = (name for name in signature(dataclass).parameters if name in state)
    return dataclass(**ready, **{n: read_record(state[n]) for n in names if n not in ready})


def write_encoder(encoder: TableEncoder) -> State:
    scalers = {
        part: {name: value for name, value in vars(scaler).items() if name in SCALER}
        for part, scaler in encoder.scalers.items()
    }
    return write_fields(encoder) | {"scalers": scalers}


def read_encoder(state: State) -> TableEncoder:
    scalers = {part: FeatureScaler() for part in state["scalers"]}
    for part, stored in state["scalers"].items():
        for name in stored.keys() & SCALER:
            setattr(scalers[part], name, stored[name])
    return read_fields(TableEncoder, state, scalers=scalers)
