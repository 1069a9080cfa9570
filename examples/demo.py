"""Fit a regressor and a classifier on scikit-learn's bundled data, beside histogram boosting."""

import time
from typing import Any

from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import get_scorer
from sklearn.model_selection import train_test_split

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor


def compare(title: str, load: Any, scoring: str, kinds: list[type]) -> None:
    X, y = load(return_X_y=True, as_frame=True)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    print(f"{title} on {len(X_test)} held-out rows (lower is better)")
    for kind in kinds:
        started = time.perf_counter()
        model = kind(random_state=0).fit(X_train, y_train)
        seconds = time.perf_counter() - started
        error = -get_scorer(scoring)(model, X_test, y_test)
        print(f"  {kind.__name__:<32}{error:8.3f}   fitted in {seconds:.1f} s")


if __name__ == "__main__":
    regressors = [TanhEmbedMLPRegressor, HistGradientBoostingRegressor]
    compare("Diabetes: RMSE", load_diabetes, "neg_root_mean_squared_error", regressors)
    classifiers = [TanhEmbedMLPClassifier, HistGradientBoostingClassifier]
    compare("Breast cancer: log loss", load_breast_cancer, "neg_log_loss", classifiers)
