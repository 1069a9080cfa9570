"""Import an optional dependency, and name the extra that provides it."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}. Install it with: pip install "
            f"'sktabembed[{extra}]'"
        ) from error


def require_onnx() -> None:
    if (version := require("torch", "onnx").__version__) < "2.7":  # torch compares it by numbers.
        raise ImportError(
            f"to_onnx needs torch 2.7 or later, and this is torch {version}. Upgrade torch, or "
            "save() the model and export it where torch is newer."
        )
    for module in ("onnx", "onnxscript"):
        require(module, "onnx")
