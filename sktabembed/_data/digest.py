"""A fingerprint of data, to tell whether it is the same as before."""

import hashlib

import numpy as np
import pandas as pd

from sktabembed._columns.table import Table


class Digest:
    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, *parts: Table | np.ndarray | str) -> "Digest":
        for part in parts:
            if isinstance(part, Table):
                self.add(repr(part.names), *(column.values for column in part.columns))
            elif isinstance(part, str):
                self._hash.update(part.encode())
            else:
                values = _text_hashes(part.ravel()) if part.dtype == object else part.ravel()
                self._hash.update(values.view(np.uint8).data)
        return self

    def __str__(self) -> str:
        return self._hash.hexdigest()


def _text_hashes(values: np.ndarray) -> np.ndarray:
    try:
        return np.asarray(pd.util.hash_array(values))
    except (TypeError, ValueError):  # Such as a list in a cell, which is refused by name later.
        return np.asarray(pd.util.hash_array(np.array(list(map(repr, values)), dtype=object)))
