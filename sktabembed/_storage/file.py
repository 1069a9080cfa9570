"""Read and write a tree of plain values as a safetensors file, at a path or in a file object."""

import hashlib
import io
import json
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from sktabembed._storage.values import decode, encode

Place = str | os.PathLike[str] | IO[bytes]

FORMAT = 4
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


def name_of(place: Place) -> str:
    """Return a name for the path or file object, for messages."""
    if isinstance(place, str | os.PathLike):
        return os.fspath(place)
    return str(getattr(place, "name", None) or f"this {type(place).__name__}")


def read_bytes(place: Place) -> bytes:
    return Path(place).read_bytes() if isinstance(place, str | os.PathLike) else place.read()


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
    """Write the file atomically: either all of it appears, or the old file stays."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: create the folder {target.parent} first.")
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".sktabembed") as folder:
        with open(draft := Path(folder, "draft"), "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)
