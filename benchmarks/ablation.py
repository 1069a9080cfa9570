"""Take the default recipe's parts away one at a time, from a model of six members."""

import sys

from benchmarks import compare

CHANGES = [
    "text_features=None",
    "derived_features=None",
    "slope=32, n_periodic=0, dropout=0.1",
    "input_scale=False",
]
MODELS = [
    *(f"TanhEmbedMLP(n_members=6, {change})" for change in CHANGES),
    "TanhEmbedMLP(n_members=6)",
]


def main() -> None:
    compare.main(["--models", *MODELS, *sys.argv[1:]])


if __name__ == "__main__":
    main()
