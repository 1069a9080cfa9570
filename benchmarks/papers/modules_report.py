"""Our results beside those of Ma and Yao."""

import numpy as np
import pandas as pd
from scipy.stats import wilcoxon

LEVEL = 0.05


def result(scores: list[float], reference: list[float], *, lower_is_better: bool) -> str:
    """Return "better" or "worse" if a one-sided Wilcoxon test, paired by seed, says so."""
    gains = np.subtract(reference, scores) if lower_is_better else np.subtract(scores, reference)
    for word, side in (("better", "greater"), ("worse", "less")):
        if gains.any() and wilcoxon(gains, alternative=side).pvalue < LEVEL:
            return word
    return ""


def tiers(scores: dict[str, list[float]], *, lower_is_better: bool) -> dict[str, int]:
    """Rank by the mean. A model shares a rank unless it is significantly worse than its best."""
    names = sorted(scores, key=lambda name: np.mean(scores[name]), reverse=not lower_is_better)
    ranks, leader, rank = {}, names[0], 1
    for name in names:
        if result(scores[name], scores[leader], lower_is_better=lower_is_better) == "worse":
            leader, rank = name, rank + 1
        ranks[name] = rank
    return ranks


def average_ranks(records: pd.DataFrame, models: pd.Series) -> dict[str, float]:
    """Rank ``models`` within each backbone, on the tables that have them all."""
    ranks = []
    for _, rivals in models.groupby(models.str.split("-").str[0]):
        for _, rows in records[records["model"].isin(rivals)].groupby("table"):
            if len(rows) == len(rivals):
                scores = dict(zip(rows["model"], rows["scores"], strict=True))
                ranks.append(tiers(scores, lower_is_better=rows["regression"].iloc[0]))
    return pd.DataFrame(ranks).mean().to_dict()


def report(records: pd.DataFrame, published: pd.DataFrame) -> str:
    """Give each of the paper's tables; a row is tested against its ``reference`` row."""
    found = records.set_index(["table", "model"]).to_dict("index")
    sections = []
    for number, rows in published.groupby("paper_table"):
        cells: dict[str, dict[str, str]] = {}
        ranks = average_ranks(records, rows.dropna(subset="rank")["model"])
        for row in rows.to_dict("records"):
            for table in records["table"].unique():
                if (record := found.get((table, row["model"]))) is None:
                    continue
                scores, regression = record["scores"], record["regression"]
                unit = 10.0 ** np.ceil(np.log10(np.mean(scores))) if regression else 1
                cell = f"{np.mean(scores) / unit:.4f} ± {np.std(scores) / unit:.4f}"
                if (table, row["reference"]) in found:
                    reference = found[table, row["reference"]]["scores"]
                    cell += " " + result(scores, reference, lower_is_better=regression)
                columns = {table: cell, f"{table}, published": f"{row.get(table, np.nan):.4f}"}
                if not regression:
                    columns[f"{table}, AUC"] = f"{record['auc']:.4f}"
                cells.setdefault(row["model"], {}).update(columns)
            if row["model"] in ranks:
                cells[row["model"]]["rank"] = f"{ranks[row['model']]:.1f} ({row['rank']:.1f})"
        grid = pd.DataFrame.from_dict(cells, orient="index").to_markdown(disable_numparse=True)
        sections += [f"Table {number}\n\n{grid}".replace("nan", "   ")] * bool(cells)
    return "\n\n".join(sections)
