"""Fit one model on one split, and measure its error and its CPU time."""

import ast
import time
from typing import Any

import numpy as np
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error

from benchmarks.peers import PEERS, Fitted, predictor
from benchmarks.tables import Split

N_SINGLE_ROWS = 20


def parse_model(text: str) -> tuple[str, dict[str, Any]]:
    """Read ``"TabEmbed(embedding='ple')"`` as a family of estimators and its parameters."""
    node = ast.parse(text, mode="eval").body
    if isinstance(node, ast.Call):
        parameters = {str(word.arg): ast.literal_eval(word.value) for word in node.keywords}
        return ast.unparse(node.func), parameters
    return text, {}


def fit_model(text: str, split: Split) -> Fitted:
    if text in PEERS:
        return PEERS[text](split)
    import sktabembed

    family, parameters = parse_model(text)
    kind = getattr(sktabembed, family + ("Regressor" if split.regression else "Classifier"))
    model = kind(random_state=0).set_params(**parameters).fit(split.X_train, split.y_train)
    return predictor(model, split), split.X_test


def measure(text: str, split: Split) -> dict[str, float | None]:
    """Return RMSE or log loss, the AUC of two classes, and CPU seconds to fit and to predict."""
    started = time.process_time()
    predict, X_test = fit_model(text, split)
    fitted = time.process_time()
    prediction = np.asarray(predict(X_test), dtype=np.float64)
    predicted = time.process_time()
    row = X_test[:1]
    for _ in range(N_SINGLE_ROWS):
        predict(row)
    ended, is_binary = time.process_time(), not split.regression and prediction.shape[1] == 2
    oof_score = getattr(getattr(predict, "__self__", None), "oof_score_", None)
    return {
        "oof_error": oof_score and -oof_score,
        "error": error(split, prediction),
        "auc": float(roc_auc_score(split.y_test, prediction[:, 1])) if is_binary else None,
        "fit_s": fitted - started,
        "predict_s": predicted - fitted,
        "one_row_s": (ended - predicted) / N_SINGLE_ROWS,
    }


def error(split: Split, prediction: np.ndarray) -> float:
    if split.regression:
        return float(root_mean_squared_error(split.y_test, prediction))
    probabilities = prediction / prediction.sum(axis=1, keepdims=True)
    return float(log_loss(split.y_test, probabilities, labels=np.unique(split.y_train)))
