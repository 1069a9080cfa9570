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
N_HEADS = 8


def tanh_model(
    table: str, backbone: str, name: str, regression: bool, max_width: int | None = None
) -> Any:
    """Build a model such as ``"2A-LT-a"``; ``"30-none"`` is the bare backbone.

    The suffix ``-h`` is ``-a`` with the slope of the paper's text, which is half that of its code.
    """
    scenario, layers, *init = name.split("-")
    sizes = pd.read_csv(HERE / "tanh_sizes.csv", dtype={"scenario": str}, index_col=[0, 1, 2])
    two_layers = backbone == "mlp" and scenario != "30" and len(layers) == 4
    row = sizes.loc[table, scenario, "mlp_two_layers" if two_layers else backbone]
    widths, d = [int(width) for width in row["widths"].split()], int(row["d"])
    if backbone == "mlp":
        widths = [min(width, max_width or width) for width in widths]
        network: Any = plain_mlp(widths, 0 if regression else row["dropout"])
    elif backbone == "resnet":
        network = ResNet(
            n_blocks=int(row["n_blocks"]),
            d_block=min(widths[0], max_width or widths[0]),
            hidden_factor=(widths[1] + 0.5) / widths[0],
            dropout=row["dropout"],
            residual_dropout=row["residual_dropout"],
        )
    else:
        network = FTTransformer(
            n_blocks=int(row["n_blocks"]),
            n_heads=N_HEADS,
            ffn_factor=(widths[0] + 0.5) / d,
            attention_dropout=row["attention_dropout"],
            ffn_dropout=row["dropout"],
            residual_dropout=row["residual_dropout"],
        )
        d = min(d, max(max_width // 2 // N_HEADS, 1) * N_HEADS if max_width else d)
    return plain_estimator(
        regression,
        embedding=_embedding(layers, "".join(init), d),
        backbone=network,
        scaling="minmax",
        category_encoding="lookup" if backbone == "ft_transformer" else "codes",
        learning_rate=row["learning_rate"],
        weight_decay=0.01,
        batch_size=128,
        max_epochs=300,
        patience=21,
    )


def _embedding(layers: str, init: str, d: int) -> Any:
    if layers == "none":
        return "none"
    if layers in ("FR", "FT"):
        return DenseEmbedding(d_embedding=d, activation="relu" if layers == "FR" else "tanh")
    kind = TanhEmbedding if layers.startswith("LT") else LinearEmbedding
    return kind(
        d_embedding=d,
        layers=layers,
        init=INITS[init],
        slope=d / 2 if init == "h" else d,
        skip=False,
        learning_rate_factor=1,
    )
