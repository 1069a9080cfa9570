"""Take the default recipe's parts away one at a time, and swap its embedding."""

import sys

from benchmarks import compare

MODELS = [
    "TabEmbed(embedding='ple', embedding__skip=True)",
    "TabEmbed(embedding='periodic', embedding__skip=True)",
    "TabEmbed(embedding='none')",
    "TanhEmbedMLP(n_members=1)",
    "TanhEmbedMLP(scaling='minmax')",
    "TanhEmbedMLP(skip=False)",
    "TanhEmbedMLP(slope=32)",
    "TanhEmbedMLP(sparse_first_layer=False)",
    "TanhEmbedMLP(schedule='cosine')",
    "TanhEmbedMLP(ema_decay=None)",
    "TanhEmbedMLP",
]


def main() -> None:
    compare.main(["--models", *MODELS, *sys.argv[1:]])


if __name__ == "__main__":
    main()
