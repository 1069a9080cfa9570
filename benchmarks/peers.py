"""The models we compare with, each at its defaults and on one thread."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import KFold, StratifiedKFold, train_test_split

from benchmarks.tables import Split

Predictor = Callable[[pd.DataFrame], np.ndarray]
# A function that predicts (values, or class probabilities), and the test rows in the form it takes.
Fitted = tuple[Predictor, pd.DataFrame]


def predictor(model: Any, split: Split) -> Predictor:
    method: Predictor = model.predict if split.regression else model.predict_proba
    return method


def fit_lightgbm(split: Split) -> Fitted:
    import lightgbm

    X, X_test = declare_categories(split, impute=False)
    X_fit, X_stop, y_fit, y_stop = _hold_out(X, split)
    kind = lightgbm.LGBMRegressor if split.regression else lightgbm.LGBMClassifier
    model = kind(n_estimators=5000, learning_rate=0.05, n_jobs=1, verbose=-1, random_state=0)
    stopping = lightgbm.early_stopping(100, verbose=False)
    model.fit(X_fit, y_fit, eval_set=[(X_stop, y_stop)], callbacks=[stopping])
    return predictor(model, split), X_test


def fit_catboost(split: Split) -> Fitted:
    X, X_test = declare_categories(split, impute=False)
    return _one_catboost(split, *_hold_out(X, split)), X_test


def fit_catboost_folds(split: Split) -> Fitted:
    X, X_test = declare_categories(split, impute=False)
    y = split.y_train
    splitter = (KFold if split.regression else StratifiedKFold)(5, shuffle=True, random_state=0)
    folds = [
        _one_catboost(split, X.iloc[fit], X.iloc[stop], y.iloc[fit], y.iloc[stop])
        for fit, stop in splitter.split(X, y)
    ]
    return lambda rows: np.mean([predict(rows) for predict in folds], axis=0), X_test


def fit_skrub(split: Split) -> Fitted:
    import skrub

    kind = HistGradientBoostingRegressor if split.regression else HistGradientBoostingClassifier
    stopping = {"max_iter": 1000, "early_stopping": True, "n_iter_no_change": 30}
    model = skrub.tabular_pipeline(kind(learning_rate=0.05, random_state=0, **stopping))
    return predictor(model.fit(split.X_train, split.y_train), split), split.X_test


def fit_pytabkit(family: str, split: Split) -> Fitted:
    import pytabkit

    settings: dict[str, Any] = {"device": "cpu", "n_threads": 1, "random_state": 0, "verbosity": 0}
    if not split.regression:
        settings["val_metric_name"] = "cross_entropy"
    if family == "TabM_D":
        settings |= {"arch_type": "tabm-mini", "num_emb_type": "pwl"}
    elif family == "RealMLP_TD" and not split.regression:
        settings["use_ls"] = False  # Label smoothing costs log loss, which is what we score.
    kind = getattr(pytabkit, f"{family}_{'Regressor' if split.regression else 'Classifier'}")
    X, X_test = declare_categories(split, impute=True)
    with tempfile.TemporaryDirectory() as folder:
        if family == "TabR_S_D":  # Or it leaves checkpoints in the working directory.
            settings["tmp_folder"] = Path(folder)
        return predictor(kind(**settings).fit(X, split.y_train), split), X_test


PEERS: dict[str, Callable[[Split], Fitted]] = {
    "lightgbm": fit_lightgbm,
    "catboost": fit_catboost,
    "catboost_bag5": fit_catboost_folds,
    "skrub": fit_skrub,
    "realmlp": partial(fit_pytabkit, "RealMLP_TD"),
    "tabm": partial(fit_pytabkit, "TabM_D"),
    "tabr": partial(fit_pytabkit, "TabR_S_D"),  # It needs faiss-cpu as well.
}


def _one_catboost(
    split: Split, X_fit: pd.DataFrame, X_stop: pd.DataFrame, y_fit: pd.Series, y_stop: pd.Series
) -> Predictor:
    import catboost

    kind = catboost.CatBoostRegressor if split.regression else catboost.CatBoostClassifier
    model = kind(
        cat_features=list(X_fit.select_dtypes("category")),
        thread_count=1,
        random_seed=0,
        verbose=0,
        allow_writing_files=False,
    )
    return predictor(model.fit(X_fit, y_fit, eval_set=(X_stop, y_stop)), split)


def _hold_out(X: pd.DataFrame, split: Split) -> list[Any]:
    strata = None if split.regression else split.y_train
    return list(train_test_split(X, split.y_train, test_size=0.2, random_state=0, stratify=strata))


def declare_categories(split: Split, *, impute: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give the peers what they need: declared categories and, for some, numbers without gaps."""
    n_train = len(split.X_train)
    both = pd.concat([split.X_train, split.X_test])
    numbers = list(both.select_dtypes("number"))
    for name in both.columns.difference(numbers):
        both[name] = both[name].astype(object).fillna("<missing>").astype(str).astype("category")
    if impute:
        both = both.fillna(split.X_train[numbers].median())
    return both[:n_train], both[n_train:]
