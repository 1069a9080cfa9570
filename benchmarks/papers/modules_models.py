"""The models of Ma and Yao, by the names in their tables, and their protocol's splits."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split

from benchmarks.papers.common import plain_estimator, plain_mlp
from benchmarks.tables import load_table
from sktabembed.backbones import FTTransformer, ResNet
from sktabembed.embeddings import (
    LinearEmbedding,
    PeriodicEmbedding,
    PiecewiseLinearEmbedding,
    TokenEmbedding,
)

ENCODINGS: dict[str, Any] = {
    "V": LinearEmbedding,
    "P": partial(PeriodicEmbedding, sigma=0.1),
    "QP": PiecewiseLinearEmbedding,
    "TP": partial(PiecewiseLinearEmbedding, strategy="target"),
    "QT": TokenEmbedding,
    "TT": partial(TokenEmbedding, strategy="target"),
}
OPTIONS: dict[str, dict[str, Any]] = {
    "RMT": {"embedding__order_penalty": 0.1},
    "PCR": {"embedding__order_penalty": 1.0},
    "shared": {"embedding__sharing": "shared"},
    "corr-grouped": {"embedding__sharing": "correlation"},
    "order-grouped": {"embedding__sharing": "order"},
    "bin-grouped": {"embedding__sharing": "bins"},
    **{name: {"type_embedding": name} for name in ("additive", "gating")},
    **{
        name: {"positional_embedding": name.replace("-", "_")}
        for name in ("pre-add", "pre-concat", "post-add", "post-concat")
    },
}


@dataclass(frozen=True)
class Task:
    X: pd.DataFrame
    y: np.ndarray
    regression: bool
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    def rows(self, positions: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        return self.X.iloc[positions], self.y[positions]

    def fit(self, model: Any) -> Any:
        X_val, y_val = self.rows(self.validation)
        return model.fit(*self.rows(self.train), X_val=X_val, y_val=y_val)


def load_task(folder: Path, table: str) -> Task:
    """Split a table 64/16/20. Elevators gets two classes: above the mean target, or not."""
    X, y, regression = load_table(folder, table)
    if table == "elevators":
        y, regression = y > y.mean(), False
    rest, test = train_test_split(np.arange(len(y)), test_size=0.2, random_state=0)
    train, validation = train_test_split(rest, test_size=0.2, random_state=0)
    target = y.to_numpy(np.float64) if regression else np.unique(y, return_inverse=True)[1]
    return Task(X, target, regression, train, validation, test)


def modules_model(name: str, regression: bool) -> Any:
    """Build a model such as ``"MLP-QP-L0+PCR"``, at the sizes that stand in for tuned ones."""
    stem, *options = name.split("+")
    backbone, encoding, layers = stem.split("-")
    network = {
        "MLP": plain_mlp([64, 64], 0.1),
        "ResNet": ResNet(n_blocks=1, d_block=64, dropout=0.25, residual_dropout=0),
        "Transformer": FTTransformer(n_blocks=1, n_heads=2, residual_dropout=0),
    }[backbone]
    model = plain_estimator(
        regression,
        embedding=ENCODINGS[encoding](d_embedding=16, layers=layers, learning_rate_factor=1),
        backbone=network,
        scaling="normal",
        category_encoding="lookup",
        learning_rate=3e-3,
        weight_decay=1e-5,
        batch_size=256,
        max_epochs=1000,
        patience=16,
    )
    for option in options:
        model.set_params(**OPTIONS[option])
    return model
