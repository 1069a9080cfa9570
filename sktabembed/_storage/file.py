"""Read and write a tree of plain values as a safetensors file, at a path or in a file object."""

import datetime as dt
import hashlib
import io
import json
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import IO, Any
from uuid import UUID, uuid4

import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError

Place = str | os.PathLike[str] | IO[bytes]

FORMAT = 4
HEADER = "sktabembed"
# The tensor that holds the JSON. Millions of levels would not fit in safetensors' header.
DOCUMENT = "document"
UNREADABLE = "it is truncated, or was not written by save(). A pickle opens with pickle or joblib"
DAMAGED = "it is damaged, as its checksum shows. Copy it again"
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


def write_tree(place: Place, tree: dict[str, Any]) -> None:
    tensors: dict[str, np.ndarray] = {}
    document = json.dumps(encode(tree, tensors), allow_nan=False)
    tensors[DOCUMENT] = np.frombuffer(document.encode(), dtype=np.uint8)
    header = json.dumps({"format": FORMAT, "sha256": _digest(tensors, FORMAT)})
    write_bytes(place, safetensors.numpy.save(tensors, metadata={HEADER: header}))


def read_tree(place: Place) -> dict[str, Any]:
    """Read the tree. A bad file raises a ValueError worded to follow ``Cannot load <name>:``."""
    content = Path(place).read_bytes() if isinstance(place, str | os.PathLike) else place.read()
    if not content and hasattr(place, "seek"):
        raise ValueError("it is empty from its position on. Rewind it with seek(0)")
    format_number, digest = _read_header(content)
    if format_number > FORMAT:
        raise ValueError(
            f"it has format {format_number}, and this version reads formats up to "
            f"{FORMAT}. Upgrade sktabembed"
        )
    try:
        tensors = safetensors.numpy.load(content)
    except (SafetensorError, KeyError) as error:  # KeyError is for a dtype that NumPy lacks.
        raise ValueError(UNREADABLE) from error
    if _digest(tensors, format_number) != digest:
        raise ValueError(DAMAGED)
    return dict(decode(json.loads(tensors[DOCUMENT].tobytes()), tensors))


def _read_header(content: bytes) -> tuple[int, str]:
    """Return the format and the checksum. safetensors itself reads metadata only from a path."""
    try:
        size = int.from_bytes(content[:8], "little")
        metadata = json.loads(content[8 : 8 + size]).get("__metadata__") or {}
        if HEADER in metadata:
            header = json.loads(metadata[HEADER])
            return int(header["format"]), header["sha256"]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise ValueError(UNREADABLE) from None  # The cause may hold all of the content.
    raise ValueError("it is a safetensors file, but not one that save() wrote")


def _digest(tensors: dict[str, np.ndarray], format_number: int) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        if format_number > 1:
            digest.update(json.dumps([name, tensor.dtype.name, tensor.shape]).encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()


def write_bytes(place: Place, content: bytes) -> None:
    check_place(place, "write")
    if not isinstance(place, str | os.PathLike):
        place.write(content)
    elif (path := Path(place)).exists() and not path.is_file():
        path.write_bytes(content)  # A pipe or a device must not be replaced by a file.
    else:
        _replace(path.resolve(), content)


def check_place(place: Any, method: str) -> None:
    """Require a path, or a binary file object with this ``method``."""
    if isinstance(place, str | os.PathLike):
        return
    if isinstance(place, io.TextIOBase) or not hasattr(place, method):
        hint = " Wrap a file's content in io.BytesIO." * (method == "read")
        raise TypeError(
            f"path must be a path, or a file object opened with mode '{method[0]}b'; got "
            f"{type(place).__name__}.{hint}"
        )


def _replace(target: Path, content: bytes) -> None:
    """Write the file atomically: either all of it appears, or the old file stays.

    The draft lies beside the target, so it gets the permissions of any new file there. A killed
    process leaves its draft behind, so each write removes the other drafts of the same target.
    """
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: create the folder {target.parent} first.")
    prefix = f".sktabembed-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}-"
    draft = target.with_name(prefix + uuid4().hex)
    try:
        while True:
            with open(draft, "xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(target, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):  # Another writer removed the draft: write it again.
                os.replace(draft, target)
                break
    finally:
        draft.unlink(missing_ok=True)
    for stale in target.parent.glob(f"{prefix}*"):
        with suppress(OSError):
            stale.unlink()
