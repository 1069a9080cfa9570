"""The defaults that a checkpoint of format 1 was written under, and so goes on with."""

import copy
from dataclasses import replace
from typing import Any

from sktabembed._fitting.config import FitConfig
from sktabembed.backbones import MLP
from sktabembed.embeddings import TanhEmbedding

DROPOUT, INPUT_SCALE_RATE = 0.1, 6.0


def format1_config(config: FitConfig) -> FitConfig:
    """Make no feature that format 1 lacks, and let the members differ only in slope."""
    embedding, backbone = config.architecture.embedding, _as_then(config.architecture.backbone)
    if isinstance(embedding, TanhEmbedding):
        embedding = copy.copy(embedding).set_params(n_periodic=0)
    return replace(
        config,
        architecture=replace(config.architecture, embedding=embedding, backbone=backbone),
        text_features=None,
        derived_features=(),
        reads_ranks=False,
        input_scale_rate=INPUT_SCALE_RATE,
    )


def format1_parameters(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return an estimator's parameters as the same call gave them then, to compare their hashes."""
    then = {name: _as_then(value) for name, value in parameters.items()}
    return then | {"dropout": DROPOUT} if then.get("dropout") == "auto" else then


def _as_then(value: Any) -> Any:
    if isinstance(value, MLP) and value.dropout == "auto":
        return copy.copy(value).set_params(dropout=DROPOUT)
    if isinstance(value, TanhEmbedding):
        value = copy.copy(value)
        vars(value).pop("n_periodic", None)
        if value.outer_activation == "relu":
            vars(value).pop("outer_activation", None)
    return value
