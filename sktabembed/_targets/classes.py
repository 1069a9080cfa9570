"""Class weights, and the ``classes`` argument of ``partial_fit``."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._targets.reading import check_target_count, read_labels
from sktabembed._targets.transforms import ClassTransform


def class_totals(y: np.ndarray, weights: np.ndarray) -> pd.Series:
    """Return the total weight of each class."""
    return pd.Series(weights).groupby(y).sum()


def class_factors(class_weight: Mapping[Any, float] | str, totals: pd.Series) -> dict[Any, float]:
    """Return what ``class_weight`` multiplies each class's weights by."""
    if isinstance(class_weight, str):
        return dict((totals.mean() / totals).where(totals > 0, 1))
    unknown = set(class_weight) - set(totals.index)
    # A fold may lack a rare class, so an unknown key is an error only if some class has no key.
    if unknown and set(totals.index) - set(class_weight):
        raise ValueError(
            f"class_weight has the labels {sorted(unknown, key=str)}, which y lacks. Use its own: "
            f"{totals.index.tolist()}."
        )
    return dict(class_weight)


def declare_classes(y: np.ndarray, classes: Any, known: ClassTransform | None) -> pd.Series | None:
    """Check a chunk of ``partial_fit`` against ``classes``, and against the ``known`` ones.

    Return a total of 1 for every class, or ``None`` for a multilabel target.
    """
    if known is not None:
        check_target_count(y, len(known.classes) if known.multilabel else 1)
    if y.ndim > 1:
        return None
    if classes is not None:
        labels = np.unique(read_labels(list(classes), len(classes), "classes"))
        if known is not None and not pd.Index(labels).equals(pd.Index(known.classes)):
            raise ValueError(
                f"classes={labels.tolist()} is not the same as on the first call, which had "
                f"{known.classes.tolist()}. Leave it out, or start afresh."
            )
    elif known is not None:
        labels = known.classes
    else:
        raise ValueError(
            "classes must be passed on the first call to partial_fit. List every label that any "
            "chunk may have."
        )
    if (strangers := y[pd.Index(labels).get_indexer(y) < 0]).size:
        raise ValueError(
            f"y has the label {strangers.tolist()[0]!r}, which is not among the classes "
            f"{labels.tolist()[:20]}. Drop those rows, or start afresh with it in classes."
        )
    return pd.Series(1.0, index=labels)
