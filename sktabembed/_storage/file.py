"""One safetensors file for a tree of plain values: arrays as tensors, the rest as JSON."""

import hashlib
import json
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from sktabembed._storage.places import Place, read_bytes, write_bytes
from sktabembed._storage.values import decode, encode

FORMAT = 3
HEADER = "sktabembed"
# The tensor that holds the JSON. Millions of levels would not fit in safetensors' header.
DOCUMENT = "document"
UNREADABLE = "it is truncated, or was not written by save(). A pickle opens with pickle or joblib"
DAMAGED = "it is damaged, as its checksum shows. Copy it again"


def write_tree(place: Place, tree: dict[str, Any]) -> None:
    tensors: dict[str, np.ndarray] = {}
    document = json.dumps(encode(tree, tensors), allow_nan=False)
    tensors[DOCUMENT] = np.frombuffer(document.encode(), dtype=np.uint8)
    header = json.dumps({"format": FORMAT, "sha256": _digest(tensors, FORMAT)})
    write_bytes(place, safetensors.numpy.save(tensors, metadata={HEADER: header}))


def read_tree(place: Place) -> dict[str, Any]:
    """Read the tree. A bad file raises a ValueError worded to follow ``Cannot load <name>:``."""
    content = read_bytes(place)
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
