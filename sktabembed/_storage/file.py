"""One safetensors file for a tree of plain values: arrays as tensors, the rest as a JSON header."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

HEADER = "sktabembed"
# A JSON object with one of these as its only key stands for a value that JSON lacks.
TENSOR, ITEMS, TUPLE, PAIRS = "$tensor", "$items", "$tuple", "$pairs"
# Keeps a level's text, of which there may be millions, out of safetensors' bounded header.
DOCUMENT = "document"


def write_atomically(path: str | os.PathLike[str], content: bytes) -> None:
    """Leave either the whole new file or whatever was there before."""
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: create the folder {target.parent} first.")
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_tree(path: str | os.PathLike[str], tree: dict[str, Any], format_number: int) -> None:
    tensors: dict[str, np.ndarray] = {}
    document = json.dumps(_encode(tree, tensors, ()))
    tensors[DOCUMENT] = np.frombuffer(document.encode(), dtype=np.uint8)
    header = json.dumps({"format": format_number, "sha256": _digest(tensors)})
    write_atomically(path, safetensors.numpy.save(tensors, metadata={HEADER: header}))


def read_tree(path: str | os.PathLike[str], newest_format: int) -> dict[str, Any]:
    """Raise a ValueError, whose text goes on from the file's name, if it is not one of ours."""
    Path(path).open("rb").close()  # For Python's own errors about a missing file or a folder.
    try:
        with safe_open(os.fspath(path), framework="numpy") as file:
            if HEADER not in (file.metadata() or {}):
                raise ValueError("it is a safetensors file, but not one that save() wrote")
            header = json.loads(file.metadata()[HEADER])
            if header["format"] > newest_format:
                raise ValueError(
                    f"it has format {header['format']}, and this version reads formats up to "
                    f"{newest_format}. Upgrade sktabembed"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError as error:
        raise ValueError(
            "it is truncated, or was not written by save(). A pickle opens with pickle or joblib"
        ) from error
    if _digest(tensors) != header["sha256"]:
        raise ValueError("it is damaged, as its checksum shows. Copy it again")
    return dict(_decode(json.loads(tensors[DOCUMENT].tobytes()), tensors))


def _digest(tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _encode(value: Any, tensors: dict[str, np.ndarray], where: tuple[str, ...]) -> Any:
    if isinstance(value, np.generic) and value.dtype.kind in "biufU":
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        tensors[name := str(len(tensors))] = value.copy(order="C")
        return {TENSOR: name}
    if isinstance(value, np.ndarray):
        items = value.astype(np.int64) if value.dtype.kind in "mM" else value
        return {ITEMS: [value.dtype.str, _encode(items.tolist(), tensors, where)]}
    if isinstance(value, list | tuple | range):
        encoded = [_encode(item, tensors, where) for item in value]
        return encoded if isinstance(value, list) else {TUPLE: encoded}
    if isinstance(value, dict):
        pairs = [
            [_encode(part, tensors, (*where, str(key))) for part in (key, item)]
            for key, item in value.items()
        ]
        plain = all(isinstance(key, str) and not key.startswith("$") for key in value)
        return dict(map(tuple, pairs)) if plain else {PAIRS: pairs}
    raise ValueError(
        f"save() stores plain data only, and {'.'.join(where)} holds {value!r}. Use pickle or "
        "joblib; or, if it is a parameter that only steered the training, reset it with set_params."
    )


def _decode(value: Any, tensors: dict[str, np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if TENSOR in value:
        return tensors[value[TENSOR]]
    decoded = {key: _decode(item, tensors) for key, item in value.items()}
    if ITEMS in decoded:
        return np.array(decoded[ITEMS][1], dtype=decoded[ITEMS][0])
    if TUPLE in decoded:
        return tuple(decoded[TUPLE])
    return dict(decoded.get(PAIRS, decoded))
