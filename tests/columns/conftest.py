import pytest

from sktabembed import TanhEmbedMLPRegressor


@pytest.fixture
def fit():
    """Fit a tiny model to a target that does not matter."""

    def fitted(X, **parameters):
        tiny = {"max_epochs": 1, "n_members": 1, "hidden_layer_sizes": [8], "random_state": 0}
        return TanhEmbedMLPRegressor(**tiny | parameters).fit(X, range(len(X)))

    return fitted
