"""Choose the default's mix, or the ensemble's portfolio, by win rate for its time.

DIR is as for ``benchmarks.arena``, with or without published.csv. Only the training rows of the
tuning tables are used. Each candidate's predictions are kept in the cache, so a new candidate
costs only its own fits.
"""

import argparse
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from benchmarks.candidates import RECIPES, REFERENCE, TREES
from benchmarks.trials import Trial, trials
from sktabembed._fitting.plan.portfolio import SMALL_ROWS
from sktabembed._fitting.scores import mean_weights, row_losses

# A list is chosen on all the tables, and one on each class of them, by its most training rows.
SIZES = {"tiny": 1500, "small": SMALL_ROWS, "large": np.inf}
# Without published errors, the rivals are spread evenly over this range around the reference.
SPREAD = 0.1
# A win fades into a loss over about this difference in the logarithm of the error.
SOFTNESS = 0.005
# The win rate that is worth a doubling of the time.
PRICE = 0.01
N_PARTS = 4


@dataclass(frozen=True, eq=False)
class Table:
    trials: dict[str, list[Trial]]
    rivals: np.ndarray
    """The published methods' errors, as logarithms of their ratios to the median."""

    @cache  # noqa: B019
    def log_error(self, mix: frozenset[str]) -> float:
        """Blend on each split as a fit would, with weights from the candidates' own holdouts."""
        errors = []
        for own in zip(*(self.trials[name] for name in mix), strict=True):
            held = np.stack([trial.out_of_fold - trial.held_truth for trial in own])
            weights = mean_weights(held, np.ones(held.shape[1]))
            errors.append(error(np.average([t.predicted for t in own], 0, weights), own[0]))
        return float(np.log(np.mean(errors)))

    def win_rate(self, mix: Sequence[str]) -> float:
        """The reference recipe is taken to be as good as the median published method."""
        ours = self.log_error(frozenset(mix)) - self.log_error(frozenset([REFERENCE]))
        return float(expit((self.rivals - ours) / SOFTNESS).mean())

    def cost(self, mix: Sequence[str]) -> float:
        seconds = {name: sum(trial.seconds for trial in own) for name, own in self.trials.items()}
        return sum(seconds[name] for name in mix) / seconds[REFERENCE]


def error(predicted: np.ndarray, trial: Trial) -> float:
    """Return TabArena's error: 1 - AUC for two classes, else the log loss or the RMSE."""
    if trial.link == "sigmoid":
        return 1 - float(roc_auc_score(trial.truth[:, 0], predicted[:, 0]))
    loss = float(row_losses(predicted, trial.truth, trial.link).mean())
    return float(np.sqrt(loss)) if trial.link == "identity" else loss


def standing(tables: Sequence[Table], mix: Sequence[str]) -> tuple[float, float]:
    """Return the mean win rate, and the time as a multiple of the reference's."""
    costs = np.log([table.cost(mix) for table in tables])
    return float(np.mean([table.win_rate(mix) for table in tables])), float(np.exp(costs.mean()))


def choose(tables: Sequence[Table], names: Sequence[str], length: int) -> list[str]:
    """Add, one at a time, the candidate that gains the most for its time."""

    def worth(name: str) -> float:
        wins, cost = standing(tables, [*mix, name])
        return wins - PRICE * float(np.log2(cost))

    mix: list[str] = []
    for _ in range(length):
        mix.append(max((name for name in names if name not in mix), key=worth))
    return mix


def report(tables: list[Table], names: Sequence[str], length: int) -> pd.DataFrame:
    """List the choices. "left out" is the win rate on tables that did not take part in them."""
    mix, left_out = choose(tables, names, length), np.zeros(length)
    for part in range(min(N_PARTS, len(tables) - 1)):
        own = choose([t for i, t in enumerate(tables) if i % N_PARTS != part], names, length)
        for table in tables[part::N_PARTS]:
            left_out += [table.win_rate(own[: n + 1]) / len(tables) for n in range(length)]
    rows = [standing(tables, mix[: n + 1]) for n in range(length)]
    return pd.DataFrame(rows, mix, ["win rate", "time"]).assign(**{"left out": left_out})


def tuning_tables(folder: Path) -> list[str]:
    index = json.loads((folder / "index.json").read_text())
    return [name for name, entry in index.items() if not entry.get("untuned")]


def rivals_of(folder: Path, table: str) -> np.ndarray:
    if not (folder / "published.csv").exists():
        return np.linspace(-SPREAD, SPREAD, 41)
    published = pd.read_csv(folder / "published.csv")
    errors = np.log(published["error"][published["table"] == table].dropna().to_numpy())
    return np.asarray(errors - np.median(errors))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.portfolio", description=__doc__)
    parser.add_argument("--data", type=Path, required=True, metavar="DIR")
    parser.add_argument("--cache", type=Path, default=Path("build/trials"))
    parser.add_argument("--trees", action="store_true", help="choose for the ensemble")
    parser.add_argument("--only", nargs="+", help="the candidates to choose from")
    parser.add_argument("--tables", nargs="+", help="default: every tuning table in DIR")
    parser.add_argument("--length", type=int, default=6)
    arguments = parser.parse_args(argv)
    arguments.cache.mkdir(parents=True, exist_ok=True)
    candidates = [*RECIPES, *TREES * arguments.trees]
    candidates = [c for c in candidates if c.name in [REFERENCE, *(arguments.only or [c.name])]]
    folder = arguments.data
    classes: dict[str, list[Table]] = {size: [] for size in [*SIZES, "tuning"]}
    for name in arguments.tables or tuning_tables(folder):
        table = Table(trials(folder, name, candidates, arguments.cache), rivals_of(folder, name))
        n_rows = table.trials[REFERENCE][0].shape[0]
        for size in (next(key for key, most in SIZES.items() if n_rows <= most), "tuning"):
            classes[size].append(table)
    for size, tables in classes.items():
        if tables:
            frame = report(tables, [c.name for c in candidates], arguments.length)
            print(f"{len(tables)} {size} tables\n{frame.to_string(float_format='{:.3f}'.format)}")


if __name__ == "__main__":
    main()
