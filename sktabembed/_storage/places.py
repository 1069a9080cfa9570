"""Read and write bytes where the user says: at a path, or in a binary file object."""

import io
import os
import stat
import uuid
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

Place = str | os.PathLike[str] | IO[bytes]


def name_of(place: Place) -> str:
    """Return what to call it in a message."""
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
    """Leave either the whole new file or whatever was there before."""
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {target}: create the folder {target.parent} first.")
    # Named after the target, so that the next write finds the draft of a process that was killed.
    prefix = "." + uuid.uuid5(uuid.NAMESPACE_URL, ascii(target.name)).hex
    others = list(target.parent.glob(f"{prefix}.*.tmp"))
    draft = target.with_name(f"{prefix}.{uuid.uuid4().hex}.tmp")
    try:
        _write_draft(draft, content, target.stat() if target.exists() else None)
        draft.replace(target)
    except FileNotFoundError:
        # A write at the same time has cleared our draft away, and so counts as the later one.
        if not target.exists():
            raise
    finally:
        draft.unlink(missing_ok=True)
    for other in others:
        with suppress(OSError):  # It is gone already, or is not ours to delete.
            other.unlink()


def _write_draft(draft: Path, content: bytes, old: os.stat_result | None) -> None:
    """Give it the ``old`` file's mode and owner, as far as the user and the file system may."""
    mode = 0o666 if old is None else stat.S_IMODE(old.st_mode)
    with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if old is not None and os.name == "posix":
            with suppress(OSError):
                os.chmod(draft, mode)  # The umask may have narrowed it.
                os.chown(draft, -1, old.st_gid)
                os.chown(draft, old.st_uid, -1)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
