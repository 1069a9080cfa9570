"""Decide which features use the same embedding parameters."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from sktabembed._parameters import is_sequence, refuse
from sktabembed.preprocessing import SpearmanKMeans, check_n_groups, count_groups

SCHEMES = ("private", "shared", "correlation", "order", "bins")


def check_sharing(sharing: Any, n_groups: Any, *, binned: bool) -> None:
    check_n_groups(n_groups)
    if is_sequence(sharing) or hasattr(sharing, "fit"):
        return
    if not isinstance(sharing, str) or sharing not in SCHEMES:
        refuse("sharing", sharing, "a list of group labels, a grouper", SCHEMES)
    if sharing == "bins" and not binned:
        raise ValueError(
            "sharing='bins' groups features by their number of target-aware bins, so it needs a "
            "piecewise-linear or token embedding with strategy='target'."
        )


def find_groups(
    sharing: Any,
    n_groups: float,
    n_features: int,
    *,
    X: np.ndarray | None,
    columns: tuple[np.ndarray, int] | None,
    bin_counts: np.ndarray | None,
    seed: int,
) -> list[int]:
    """Return each feature's group, numbered in the order of the groups' first members."""
    if is_sequence(sharing):
        labels = _given_labels(np.asarray(sharing), n_features, columns)
    elif sharing == "private":
        labels = np.arange(n_features)
    elif sharing == "shared":
        labels = np.zeros(n_features)
    elif sharing in ("order", "bins"):
        order = np.arange(n_features)
        if sharing == "bins" and bin_counts is not None:
            order = np.argsort(bin_counts, kind="stable")
        labels = np.empty(n_features)
        for group, block in enumerate(np.array_split(order, count_groups(n_groups, n_features))):
            labels[block] = group
    else:
        grouper = SpearmanKMeans(n_groups) if sharing == "correlation" else clone(sharing)
        if grouper.get_params().get("random_state", seed) is None:
            grouper.set_params(random_state=seed)
        labels = np.asarray(getattr(grouper.fit(X), "labels_", ()))
        if labels.shape != (n_features,):
            raise ValueError(
                f"sharing={sharing!r} must group columns, as SpearmanKMeans and "
                f"FeatureAgglomeration do: its labels_ has shape {labels.shape}, and there are "
                f"{n_features} features."
            )
    return list(pd.factorize(labels, use_na_sentinel=False)[0].tolist())


def _given_labels(
    labels: np.ndarray, n_features: int, columns: tuple[np.ndarray, int] | None
) -> np.ndarray:
    positions, n_columns = columns or (np.arange(n_features), n_features)
    if len(labels) == n_columns:
        labels = labels[positions]
    elif len(labels) != len(positions):
        raise ValueError(
            f"sharing has {len(labels)} labels. Give one for each of the {n_columns} columns of X "
            f"(those of categories are unused), or for each of the {len(positions)} embedded "
            "features."
        )
    # Derived features come last, and each gets its own group.
    groups = pd.factorize(labels, use_na_sentinel=False)[0]
    return np.r_[groups, np.arange(len(positions), n_features)]
