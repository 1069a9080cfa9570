"""A tree of plain values as JSON, with its numerical arrays set aside as tensors."""

import datetime as dt
from collections.abc import Callable, Mapping
from decimal import Decimal
from fractions import Fraction
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd

# A JSON object with one of these as its only key stands for a type that JSON lacks.
TENSOR, ITEMS, TUPLE, PAIRS, SCALAR = "$tensor", "$items", "$tuple", "$pairs", "$scalar"


def _timestamp_parts(value: pd.Timestamp) -> list[Any]:
    zone = getattr(value.tz, "key", None) or getattr(value.tz, "zone", None)
    return [value.isoformat(), value.unit, zone]


def _timestamp(text: str, unit: Any, zone: str | None) -> pd.Timestamp:
    value = pd.Timestamp(text).as_unit(unit)
    return value.tz_convert(zone) if zone else value


# Other types that a label may have, each as (type, function to plain parts, function back). A
# subclass comes before its base.
SCALARS: dict[str, tuple[type, Callable[[Any], list[Any]], Callable[..., Any]]] = {
    "float": (float, lambda v: [str(v)], float),
    "bytes": (bytes, lambda v: [v.hex()], bytes.fromhex),
    "decimal": (Decimal, lambda v: [str(v)], Decimal),
    "fraction": (Fraction, lambda v: [v.numerator, v.denominator], Fraction),
    "uuid": (UUID, lambda v: [v.hex], UUID),
    "timestamp": (pd.Timestamp, _timestamp_parts, _timestamp),
    "datetime": (dt.datetime, lambda v: [v.isoformat()], dt.datetime.fromisoformat),
    "date": (dt.date, lambda v: [v.isoformat()], dt.date.fromisoformat),
    "time": (dt.time, lambda v: [v.isoformat()], dt.time.fromisoformat),
    "duration": (pd.Timedelta, lambda v: [v.to_timedelta64()], pd.Timedelta),
    "timedelta": (dt.timedelta, lambda v: [v.days, v.seconds, v.microseconds], dt.timedelta),
    "period": (
        pd.Period,
        lambda v: [v.ordinal, v.freqstr],
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    "interval": (pd.Interval, lambda v: [v.left, v.right, v.closed], pd.Interval),
    "numpy": (np.generic, lambda v: [np.array([v])], lambda array: array[0]),
}


def encode(value: Any, tensors: dict[str, np.ndarray], where: tuple[str, ...] = ()) -> Any:
    """Return ``value`` as JSON data, and add its arrays to ``tensors``."""
    if isinstance(value, float | np.floating) and not np.isfinite(value):
        return {SCALAR: ["float", str(value)]}
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return float(value) if isinstance(value, np.floating) else value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray):
        return _encode_array(value, tensors, where)
    if isinstance(value, list | tuple | range):
        encoded = [encode(item, tensors, where) for item in value]
        return encoded if isinstance(value, list) else {TUPLE: encoded}
    if isinstance(value, Mapping):
        pairs = [
            [encode(part, tensors, (*where, str(key))) for part in (key, item)]
            for key, item in value.items()
        ]
        plain = all(isinstance(key, str) and not key.startswith("$") for key in value)
        return dict(map(tuple, pairs)) if plain else {PAIRS: pairs}
    for name, (kind, parts, _) in SCALARS.items():
        if isinstance(value, kind):
            return {SCALAR: [name, *encode(parts(value), tensors, where)]}
    raise ValueError(
        f"save() stores plain data only, and {'.'.join(where)} holds {value!r}. Use pickle or "
        "joblib; or, if it is a parameter that only steered the training, reset it with set_params."
    )


def _encode_array(array: np.ndarray, tensors: dict[str, np.ndarray], where: tuple[str, ...]) -> Any:
    # safetensors is little-endian, and has no long double.
    array = array.astype(array.dtype.newbyteorder("<"), order="C")
    if array.dtype.kind in "biuf" and array.itemsize <= 8:
        tensors[name := str(len(tensors))] = array
        return {TENSOR: name}
    items = array.astype(np.int64) if array.dtype.kind in "mM" else array
    return {ITEMS: [array.dtype.str, encode(items.ravel().tolist(), tensors, where), array.shape]}


def decode(value: Any, tensors: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if TENSOR in value:
        return tensors[value[TENSOR]]
    decoded = {key: decode(item, tensors) for key, item in value.items()}
    if ITEMS in decoded:
        return _decode_array(*decoded[ITEMS])
    if TUPLE in decoded:
        return tuple(decoded[TUPLE])
    if SCALAR in decoded:
        name, *parts = decoded[SCALAR]
        return SCALARS[name][2](*parts)
    return dict(decoded.get(PAIRS, decoded))


def _decode_array(dtype: str, items: list[Any], shape: list[int] | None = None) -> np.ndarray:
    if shape is None:  # Format 1 has nested lists.
        return np.array(items, dtype=dtype)
    return np.fromiter(items, dtype, len(items)).reshape(shape)
