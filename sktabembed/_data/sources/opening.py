"""Tell a table that is read in chunks from one that is in memory."""

import sys
from typing import Any

import numpy as np

from sktabembed._data.sources.arrow import ArrowSource
from sktabembed._data.sources.base import Source
from sktabembed._data.sources.dask import DaskSource
from sktabembed._data.sources.memmap import MemmapSource


def open_source(X: Any) -> Source | None:
    if isinstance(X, np.memmap) and X.ndim == 2 and X.size:
        return MemmapSource(X)
    if isinstance(X, _loaded("pyarrow.dataset", "Dataset")):
        return ArrowSource(X)
    if isinstance(X, _loaded("dask.dataframe", "DataFrame")):
        return DaskSource(X)
    return None


def _loaded(module: str, name: str) -> Any:
    """Return the class without importing its module, or ``()`` if that is not yet imported."""
    return getattr(sys.modules.get(module), name, ())
