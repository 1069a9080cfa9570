"""A classifier's classes: their weights, and declaring them ahead of the rows that have them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sktabembed._columns.targets import ClassCoding, read_labels
from sktabembed._estimators.data import Data, check_target_count


def class_factors(class_weight: Mapping[Any, float] | str, data: Data) -> dict[Any, float]:
    if data.y.ndim > 1:
        raise ValueError("class_weight has no meaning for a multilabel y. Use sample_weight.")
    totals = data.class_totals
    if totals is None:
        totals = pd.Series(data.weights).groupby(data.y).sum()
    if isinstance(class_weight, str):
        return dict((totals.mean() / totals).where(totals > 0, 1))
    unknown = set(class_weight) - set(totals.index)
    # A fold may lack a rare class, so a spare key is a fault only if a class has none.
    if unknown and set(totals.index) - set(class_weight):
        raise ValueError(
            f"class_weight has the labels {sorted(unknown, key=str)}, which y lacks. Use its own: "
            f"{totals.index.tolist()}."
        )
    return dict(class_weight)


def declare_classes(data: Data, classes: Any, known: ClassCoding | None) -> Data:
    """Check a chunk of ``partial_fit`` against ``classes``, and against the ``known`` ones."""
    if known is not None:
        check_target_count(data.y, len(known.classes) if known.multilabel else 1)
    if data.y.ndim > 1:
        return data
    if classes is not None:
        labels = np.unique(read_labels(list(classes), len(classes), "classes"))
        if known is not None and labels.tolist() != known.classes.tolist():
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
    if (strangers := data.y[pd.Index(labels).get_indexer(data.y) < 0]).size:
        raise ValueError(
            f"y has the label {strangers.tolist()[0]!r}, which is not among the classes "
            f"{labels.tolist()[:20]}. Drop those rows, or start afresh with it in classes."
        )
    return replace(data, class_totals=pd.Series(1.0, index=labels))
