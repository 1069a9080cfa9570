"""The models of Ma and Yao, by the names in their tables, and their protocol's splits."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import QuantileTransformer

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
    raw: pd.DataFrame
    quantiles: QuantileTransformer
    y: np.ndarray
    regression: bool
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @cached_property
    def X(self) -> pd.DataFrame:
        return self.scale(self.raw)

    def scale(self, X: pd.DataFrame) -> pd.DataFrame:
        numbers = self.quantiles.feature_names_in_
        return X.assign(**dict(zip(numbers, self.quantiles.transform(X[numbers]).T, strict=True)))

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
    X = X.fillna(X.iloc[train].select_dtypes("number").mean().to_dict())
    quantiles = fit_quantiles(X.iloc[train].select_dtypes("number"))
    return Task(X, quantiles, target, regression, train, validation, test)


def fit_quantiles(numbers: pd.DataFrame) -> QuantileTransformer:
    """Fit the protocol's transform, on values plus noise that is meant to separate ties.

    The noise grows as a column's spread shrinks, and swamps one that is below about 0.03.
    """
    noise = 1e-3 / numbers.std(ddof=0).clip(lower=1e-3).to_numpy()
    noisy = numbers + noise * np.random.default_rng(0).standard_normal(numbers.shape)
    n_quantiles = int(np.clip(len(numbers) // 30, 10, 1000))
    return QuantileTransformer(
        n_quantiles=n_quantiles, output_distribution="normal", subsample=None
    ).fit(noisy)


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
        scaling=None,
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
