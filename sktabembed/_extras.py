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
