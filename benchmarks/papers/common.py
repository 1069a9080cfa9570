"""What the two papers' protocols have in common."""

import argparse
from pathlib import Path
from typing import Any

from sktabembed import TabEmbedClassifier, TabEmbedRegressor
from sktabembed.backbones import MLP

HERE = Path(__file__).parent


def make_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m benchmarks.papers.{name}", description=description)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--out", type=Path, default=Path(f"{name}.jsonl"))
    parser.add_argument("--jobs", type=int, default=2, help="fits to run at once")
    return parser


def plain_estimator(regression: bool, **parameters: Any) -> Any:
    """One network at a constant rate, without the default recipe's additions."""
    model = TabEmbedRegressor() if regression else TabEmbedClassifier(calibrate=False)
    return model.set_params(
        text_features=None,
        n_members=1,
        schedule="constant",
        ema_decay=None,
        beta_2=0.999,
        precision="float32",
        random_state=0,
    ).set_params(**parameters)


def plain_mlp(widths: list[int], dropout: float) -> MLP:
    return MLP(
        hidden_layer_sizes=widths,
        activation="relu",
        dropout=dropout,
        input_scale=False,
        sparse_first_layer=False,
    )
