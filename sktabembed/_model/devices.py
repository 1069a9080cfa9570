"""Choose the device and the precision."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from sktabembed._parameters import check_choice, refuse
from sktabembed._warnings import warn


def choose_device(device: Any) -> torch.device:
    """Return a device that works. A GPU has its index, which some of torch 2.4's calls need."""
    if isinstance(device, str) and device == "auto":
        try:
            return _tried(torch.device("cuda" if torch.cuda.is_available() else "cpu"))
        except ValueError as error:
            warn(f"{error} The CPU is used instead.")
            return torch.device("cpu")
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        refuse("device", device, "a torch device such as 'cuda:1'", ["auto", "cpu", "cuda"])
    backend = getattr(torch, chosen.type, None)
    count = getattr(backend, "device_count", lambda: 0)()
    if (chosen.index or 0) >= count:
        raise ValueError(
            f"device={device!r} is not available: torch {torch.__version__} finds {count} "
            f"{chosen.type} device(s) here. Use device='auto' or 'cpu'."
        )
    return _tried(chosen)


def _tried(device: torch.device) -> torch.device:
    """Test the device with a small sum. torch may list a GPU that it has no kernels for."""
    try:
        probe = torch.ones(2, device=device)
        (probe + probe).sum().item()
    except Exception as error:  # The exception's type varies with the backend.
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(
            f"torch {torch.__version__} cannot compute on the device '{device}' ({reason}). "
            "Install a build of torch that supports it, or pass device='cpu'."
        ) from error
    return probe.device


def device_or_cpu(device: Any) -> torch.device:
    """Return the device if this machine has it, and otherwise the CPU."""
    try:
        return choose_device(device)
    except ValueError:
        return torch.device("cpu")


def choose_precision(precision: Any, device: torch.device) -> str:
    check_choice("precision", precision, ("auto", "float32", "bfloat16"))
    if precision != "auto":
        return str(precision)
    # Where bfloat16 is not native, it is 20 times slower than float32.
    if device.type == "cuda":
        return "bfloat16" if torch.cuda.get_device_capability(device)[0] >= 8 else "float32"
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    is_native = device.type == "cpu" and any(map(capabilities.get, ("avx512_bf16", "amx_bf16")))
    return "bfloat16" if is_native else "float32"


@contextmanager
def explain_memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not re.search("(out of|can't allocate|not enough) memory", str(error)):
            raise
        raise MemoryError(
            "The device ran out of memory. Lower batch_size, n_members, d_embedding or the "
            "backbone's width; or, if it is a GPU, use device='cpu'."
        ) from error
