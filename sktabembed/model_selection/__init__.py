"""Out-of-fold predictions for any estimator, and search spaces for ours."""

from sktabembed._public import publish
from sktabembed.model_selection._folds import FoldEnsemble
from sktabembed.model_selection._spaces import search_space, suggest_parameters

__all__ = ["FoldEnsemble", "search_space", "suggest_parameters"]

publish(globals())
