"""Read and write bytes where the user says: at a path, or in a binary file object."""

import io
import os
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

Place = str | os.PathLike[str] | IO[bytes]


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
