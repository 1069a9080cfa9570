"""Small plans for the tests."""

import math

from sktabembed._fitting.plan.portfolio import PORTFOLIO, Effort


def with_mix(recipes, n_members):
    """Return the portfolio's lists that make the default model these recipes, on any table."""
    efforts = {**PORTFOLIO.efforts, "medium": Effort(mixes=[(math.inf, n_members, recipes)])}
    return {"efforts": efforts, "dated_mix": recipes}
