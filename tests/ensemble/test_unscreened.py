"""Trees on many derived features that no screening chose."""

import io

import numpy as np
import pandas as pd

from sktabembed import TabEmbedEnsembleRegressor, load


def test_trees_find_a_ratio_in_a_table_too_short_for_screening():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(0, 3, (700, 3)), columns=["debt", "assets", "staff"])
    X["town"], X["size"] = rng.choice(list("abc"), 700), rng.integers(3, size=700)
    y, scores = 1.0 * (X["debt"] > X["assets"]), {}
    for name in ("boosting", "unscreened_boosting"):
        model = TabEmbedEnsembleRegressor(estimators=[name], cv=2, random_state=0)
        scores[name] = model.fit(X[:200], y[:200]).score(X[200:], y[200:])
    assert scores["unscreened_boosting"] > max(0.9, scores["boosting"])
    model.save(file := io.BytesIO())
    np.testing.assert_array_equal(load(io.BytesIO(file.getvalue())).predict(X), model.predict(X))
