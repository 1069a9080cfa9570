"""The models of Liu, Elkan and Hirani, by the names in their tables.

tanh_sizes.csv holds the sizes that they took from Gorishniy, Rubachev and Babenko (2022), as
recorded in github.com/liu-bingyan/numbed (MIT licence, copyright 2025 Bingyan Liu).
"""

from typing import Any

import pandas as pd

from benchmarks.papers.common import HERE, plain_estimator, plain_mlp
from sktabembed.backbones import FTTransformer, ResNet
from sktabembed.embeddings import DenseEmbedding, LinearEmbedding, TanhEmbedding

INITS = {"s": "standard", "a": "principled", "r": "uniform", "h": "principled"}
# The bounds of the reduced protocol.
MAX_WIDTH, MAX_D, MAX_BLOCKS, MAX_EPOCHS, MIN_RATE = 64, 32, 2, 60, 1e-3


def tanh_model(
    table: str, backbone: str, name: str, regression: bool, reduced: bool = False
) -> Any:
    """Build a model such as ``"2A-LT-a"``; ``"30-none"`` is the bare backbone.

    The suffix ``-h`` is ``-a`` with the slope of the paper's text, which is half that of its code.
    """
    scenario, layers, *init = name.split("-")
    sizes = pd.read_csv(HERE / "tanh_sizes.csv", dtype={"scenario": str}, index_col=[0, 1, 2])
    two_layers = backbone == "mlp" and scenario != "30" and len(layers) == 4
    row = sizes.loc[table, scenario, "mlp_two_layers" if two_layers else backbone]
    d = min(row["d"], MAX_D) if reduced else row["d"]
    return plain_estimator(
        regression,
        embedding=_embedding(layers, "".join(init), int(d)),
        backbone=_backbone(backbone, row, regression, reduced),
        scaling="minmax",
        category_encoding="lookup" if backbone == "ft_transformer" else "codes",
        learning_rate=max(row["learning_rate"], MIN_RATE * reduced),
        weight_decay=0.01,
        batch_size=128,
        max_epochs=MAX_EPOCHS if reduced else 300,
        patience=21,
    )


def _backbone(backbone: str, row: pd.Series, regression: bool, reduced: bool) -> Any:
    widths = [int(width) for width in row["widths"].split()]
    used = [min(width, MAX_WIDTH) if reduced else width for width in widths]
    if backbone == "mlp":
        return plain_mlp(used, 0 if regression else row["dropout"])
    n_blocks = int(min(row["n_blocks"], MAX_BLOCKS) if reduced else row["n_blocks"])
    if backbone == "resnet":
        return ResNet(
            n_blocks=n_blocks,
            d_block=used[0],
            hidden_factor=(widths[1] + 0.5) / widths[0],
            dropout=row["dropout"],
            residual_dropout=row["residual_dropout"],
        )
    return FTTransformer(
        n_blocks=n_blocks,
        n_heads=2 if reduced else 8,
        ffn_factor=(widths[0] + 0.5) / row["d"],
        attention_dropout=row["attention_dropout"],
        ffn_dropout=row["dropout"],
        residual_dropout=row["residual_dropout"],
    )


def _embedding(layers: str, init: str, d: int) -> Any:
    if layers == "none":
        return "none"
    if layers in ("FR", "FT"):
        return DenseEmbedding(d_embedding=d, activation="relu" if layers == "FR" else "tanh")
    kind: type = TanhEmbedding if layers.startswith("LT") else LinearEmbedding
    return kind(
        d_embedding=d,
        layers=layers,
        init=INITS[init],
        slope=d / 2 if init == "h" else d,
        skip=False,
        learning_rate_factor=1,
    )
