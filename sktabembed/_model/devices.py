"""Choose the device and the precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from sktabembed._parameters import check_choice, refuse


def choose_device(device: Any) -> torch.device:
    if isinstance(device, str) and device == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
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
    return chosen


def device_or_cpu(device: Any) -> torch.device:
    """Place a stored model: the device it asks for may belong to another machine."""
    try:
        return choose_device(device)
    except ValueError:
        return torch.device("cpu")


def choose_precision(precision: Any, device: torch.device) -> str:
    check_choice("precision", precision, ("auto", "float32", "bfloat16"))
    if precision != "auto":
        return str(precision)
    return "bfloat16" if _has_native_bfloat16(device) else "float32"


@contextmanager
def explain_memory_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not any(words in str(error) for words in ("out of memory", "can't allocate memory")):
            raise
        raise MemoryError(
            "The device ran out of memory. Lower batch_size, n_members, d_embedding or the "
            "backbone's width; or, if it is a GPU, use device='cpu'."
        ) from error


def _has_native_bfloat16(device: torch.device) -> bool:
    """Emulated bfloat16 products are some twenty times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    capabilities: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    return device.type == "cpu" and any(map(capabilities.get, ("avx512_bf16", "amx_bf16")))
