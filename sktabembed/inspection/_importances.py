from typing import Any

import pandas as pd

from sktabembed._parameters import check_integer
from sktabembed.inspection._base import Display, as_written, check_ours


class ImportanceDisplay(Display):
    """A bar for each column, as long as its share of ``feature_importances_``.

    Parameters
    ----------
    importances : Series
        By column name, the greatest first.
    """

    def __init__(self, *, importances: pd.Series) -> None:
        self.importances = importances

    @classmethod
    def from_estimator(
        cls, estimator: Any, *, max_features: int | None = 20, ax: Any = None
    ) -> "ImportanceDisplay":
        """Draw the ``max_features`` most important columns of an estimator or an ensemble."""
        check_ours(estimator)
        check_integer("max_features", max_features, also=[None])
        importances = pd.Series(estimator.feature_importances_, list(estimator.column_roles_))
        ranked = importances.sort_values(ascending=False, kind="stable")
        return cls(importances=ranked.iloc[:max_features]).plot(ax)

    def _draw(self, ax: Any) -> None:
        names = self.importances.index.map(as_written)
        ax.barh(range(len(names)), self.importances, tick_label=names)
        ax.yaxis.set_inverted(True)
        ax.set_xlabel("Share of the importance")
