"""The rows of the stored models; run this file to store those that the format lacks."""

import gzip
import pickle
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import sktabembed
from sktabembed import TabEmbedClassifier, TabEmbedRegressor
from sktabembed._estimators.tables import TableEstimator
from sktabembed._fitting import scores
from sktabembed._fitting.candidates import trees
from sktabembed._fitting.candidates.networks import Networks
from sktabembed._fitting.candidates.trees import Boosting, ExtraTrees
from sktabembed._fitting.plan.portfolio import PORTFOLIO, Recipe
from sktabembed._members import MEMBERS
from sktabembed._model.architecture import Architecture
from sktabembed._storage.file import FORMAT
from sktabembed.backbones import MLP, FTTransformer, RealMLP, TabR
from sktabembed.embeddings import PiecewiseLinearEmbedding, TanhEmbedding, TokenEmbedding
from sktabembed.model_selection import FoldEnsemble
from sktabembed.preprocessing import FeatureScaler, PiecewiseLinearEncoder, SpearmanKMeans
from tests.mixes import with_mix


def make_rows():
    """Arithmetic only, so that no library's random numbers can change them."""
    i = np.arange(240)
    days = pd.Timestamp("2020", tz="UTC") + pd.to_timedelta(i % 30 * 401, unit="h")
    X = pd.DataFrame(
        {
            "size": np.where(i % 7, i * 37 % 23, np.nan),
            "price": [f"{n},5 €" for n in i * 11 % 17],
            "open": i % 2,
            "city": np.array(["Lyon", "Oslo", None])[i % 3],
            "shop": [f"shop {n}" if n < 70 else "main" for n in i % 120],
            # A checkpoint's digest sees the unit, which pandas' versions choose differently.
            "day": days.as_unit("us"),
            "wait": pd.to_timedelta(i % 5, unit="m").as_unit("us"),
            "id": i,
        }
    )
    return X, X["size"].fillna(30) + 5 * X["open"] + i % 3


def make_messy_rows():
    """Columns that each need a feature step, and a target that each kind of derived one helps."""
    i = np.arange(3000)

    def mixed(factor, n):
        return (i * i * factor + i * 7919) % 10_007 % n

    words = np.array(["red", "green", "quiet", "roomy", "modern", "garden", "cheap", "sunny"])
    grades = ["poor", "fair", "good", "fine", "best"]
    X = pd.DataFrame(
        {
            "debt": 1.0 + mixed(3, 997),
            "assets": 1.0 + mixed(5, 991),
            "branch": mixed(7, 90),
            "town": words[mixed(11, 8)],
            "rent": 100 * mixed(11, 8) + mixed(13, 101) / 3,
            "grade": pd.Categorical.from_codes(mixed(17, 5), grades, ordered=True),
            "use": [f"{n} {'kmpl' if n % 4 else 'km/kg'}" for n in mixed(19, 40)],
            "seat": [f"{'ABC'[n % 3]}/{n}/{'PS'[n % 2]}" for n in mixed(23, 5000)],
            "listed": [f"{1 + n % 28:02}.{1 + n % 12:02}.2023" for n in mixed(29, 84)],
            "review": [
                " ".join(row) for row in words[np.transpose([mixed(k, 8) for k in range(31, 37)])]
            ],
        }
    )
    X["review"] += [f" flat near stop {n}" for n in i]
    y = 2.0 * (X["debt"] > X["assets"]) + X["branch"] ** 3 % 7 / 3 + 2 * (X["rent"] % 100 > 20)
    return X, y + X["review"].str.count("sunny") / 3


def make_written_rows():
    """Words among numbers, and dates on a local clock, in short years and as numbers."""
    i = np.arange(240)
    times = pd.date_range("2024-03-25", periods=240, freq="11h", tz="Europe/Oslo")
    X = pd.DataFrame(
        {
            "fee": np.where(i % 8, (i * 7 % 101).astype(str), np.where(i % 16, "free", "waived")),
            "zoned": times,
            "offsets": times.astype(str),
            "day": times.strftime("%Y%m%d").astype(int),
            "born": [f"{1 + n % 28:02}.{1 + n % 12:02}.{50 + n % 41}" for n in i],
        }
    )
    return X, i % 16 + times.hour / 4


def make_shifted_rows():
    """The first 20 rows are not fitted on: they are later, and every third is of a new shop."""
    i = np.arange(400)
    shop = np.where((i < 20) & (i % 3 == 0), 12, i * 7 % 12)
    X = pd.DataFrame(
        {
            "week": np.where(i < 20, 400 + i, i),
            "price": i * 37 % 23,
            "shop": [f"s{n}" for n in shop],
        }
    )
    # The last bit of exp depends on the processor, and a checkpoint's digest would see it.
    return X, (np.exp(shop / 4 + X["price"] / 20) + X["week"] / 20).round(3)


def make_series_rows():
    """Four shops by month, the latest first. The first 20 rows are not fitted on."""
    month, shop = np.divmod(np.arange(240)[::-1], 4)
    X = pd.DataFrame({"year": 2019 + month // 12, "month": 1 + month % 12, "shop": shop})
    X["opened"] = pd.to_datetime([f"{2000 + n % 7}-01-01" for n in month + shop])
    return X, 10.0 * shop + month * (shop - 1) / 4 + month**2 % 12 + (month * 7 + shop) % 5


def make_long_rows():
    """Enough rows for repeated days, codes and fractions to be levels."""
    i = np.arange(9000)
    day, shop, price = i * 7 % 61, i * 11 % 67, i * 13 % 499
    X = pd.DataFrame({"day": pd.to_datetime(19_000 + day, unit="D"), "shop": shop})
    return X.assign(price=price / 100), day**3 % 7 + shop**3 % 5 + price**3 % 11


def rows_for(name):
    if name == "long":
        return make_long_rows()[0]
    if name == "series":
        return make_series_rows()[0]
    if name == "shifts":
        return make_shifted_rows()[0]
    if name == "written":
        return make_written_rows()[0]
    return (make_messy_rows if name in ("messy", "levels") else make_rows)()[0]


def outputs(model, X):
    if getattr(model, "decision_threshold", None):
        return np.c_[model.predict(X), model.predict_proba(X)]
    if getattr(model, "monotonic_cst", None):
        explained = model.explain(X)
        return np.column_stack(
            [
                model.predict(X, offset=0.5),
                model.predict_interval(X, 0.8, offset=0.5),
                explained["values"].sum(axis=1) + explained.base_values,
            ]
        )
    method = next(
        name for name in ("predict_proba", "predict", "transform") if hasattr(model, name)
    )
    return getattr(model, method)(X if method != "transform" else X[["size", "open", "id"]])


def planning_from(**lists):
    return mock.patch.object(TableEstimator, "_portfolio", replace(PORTFOLIO, **lists))


def fit_models(X, y):
    small, narrow = (
        {"max_epochs": 3, "n_members": 2, "random_state": 0},
        MLP(hidden_layer_sizes=[4]),
    )
    for family, sizes in {
        "MLP": {"hidden_layer_sizes": [4, 4], "n_neighbors": 3},
        "ResNet": {"d_block": 4, "n_blocks": 1},
        "FTTransformer": {"n_blocks": 1, "n_heads": 2},
        "TabM": {"k": 2, "d_block": 4, "n_blocks": 2},
    }.items():
        for task, target in (
            ("Regressor", y),
            ("Classifier", np.array(list("abc"))[(y // 13).astype(int)]),
        ):
            kind = getattr(sktabembed, f"TanhEmbed{family}{task}")
            yield (
                family + task,
                kind(d_embedding=4, n_thresholds=4, **sizes, **small).fit(X, target),
            )
    ple = PiecewiseLinearEmbedding(strategy="target", layers="L+L0", sharing=SpearmanKMeans(2))
    transformer = FTTransformer(n_blocks=1, n_heads=1)
    for name, kind, target, parameters in [
        ("ple", TabEmbedClassifier, y > 15, {"embedding": ple, "scaling": "normal"}),
        (
            "token",
            TabEmbedRegressor,
            y,
            {"embedding": TokenEmbedding(n_bins=4, order_penalty=1), "loss": "poisson"},
        ),
        (
            "periodic",
            TabEmbedClassifier,
            np.c_[y > 9, y > 20],
            {"embedding": "periodic", "scaling": "minmax"},
        ),
        (
            "dense",
            TabEmbedRegressor,
            y.where(y.index % 40 > 0, 1e6),
            {"embedding": "dense", "loss": "quantile", "quantile": [0.1, 0.9]},
        ),
        (
            "none",
            TabEmbedRegressor,
            np.c_[y, -y],
            {"embedding": "none", "category_encoding": "codes"},
        ),
        (
            "linear",
            TabEmbedRegressor,
            y,
            {
                "embedding": "linear",
                "backbone": transformer,
                "type_embedding": "gating",
                "positional_embedding": "post_concat",
            },
        ),
    ]:
        model = kind(**{"backbone": narrow} | parameters | small)
        if name != "none":
            model.set_params(embedding__d_embedding=3)
        yield name, model.fit(X, target)
    classes = np.array(list("abc"))[(y // 13).astype(int)]
    for name, backbone in {
        "RealMLP": RealMLP(hidden_layer_sizes=[4]),
        "TabR": TabR(d_block=4, n_encoder_blocks=1, context_size=3, max_stored_rows=40),
    }.items():
        for kind, target in ((TabEmbedRegressor, y), (TabEmbedClassifier, classes)):
            model = kind(embedding="none", backbone=backbone, **small)
            yield kind.__name__.replace("TabEmbed", name), model.fit(X, target)
    model = TabEmbedRegressor(backbone=narrow, category_encoding="lookup", loss="huber", **small)
    model.set_params(embedding__d_embedding=2)
    yield "partial_fit", model.partial_fit(X.assign(id=X["id"] % 9), y)
    yield "FoldEnsemble", FoldEnsemble(model, cv=2).fit(X, y)
    sizes = {"d_embedding": 2, "n_thresholds": 4, "hidden_layer_sizes": [4]}
    yield "messy", sktabembed.TanhEmbedMLPRegressor(**sizes, **small).fit(*make_messy_rows())
    yield "written", sktabembed.TanhEmbedMLPRegressor(**sizes, **small).fit(*make_written_rows())
    yield (
        "logged",
        sktabembed.TanhEmbedMLPRegressor(loss="squared_log_error", **sizes, **small).fit(
            X, y - y.min()
        ),
    )
    graded = sktabembed.TanhEmbedMLPClassifier(decision_threshold="accuracy", **sizes, **small)
    yield "graded", graded.fit(X, (y // 13).astype(int))
    long = sktabembed.TanhEmbedMLPRegressor(effort="low", time_feature=None, **sizes, **small)
    yield "long", long.fit(*make_long_rows())
    wide = {"categorical_features": ["branch"], "text_features": None, "derived_features": None}
    yield (
        "levels",
        sktabembed.TanhEmbedMLPRegressor(**wide, **sizes, **small).fit(*make_messy_rows()),
    )
    constrained = sktabembed.TanhEmbedMLPRegressor(
        loss="tweedie",
        monotonic_cst={"size": 1, "open": -1},
        outer_activation="tanh",
        **sizes,
        **small,
    )
    yield "monotone", constrained.fit(X, y, offset=X["id"] % 3 / 2)
    shifted, y_shifted = (part[20:] for part in make_shifted_rows())
    plain = Recipe("plain", MEMBERS, n_components=2, takes_logarithm=True)
    with planning_from(**with_mix([plain], 2)):
        model = sktabembed.TanhEmbedMLPRegressor(time_feature="week", random_state=0, **sizes)
        yield "shifts", model.fit(shifted, y_shifted)
    series = sktabembed.TanhEmbedMLPRegressor(**sizes, **small)
    yield "series", series.fit(*(part[20:] for part in make_series_rows()))
    tiny = TanhEmbedding(d_embedding=2, n_thresholds=4)
    network = Networks(
        "neighbors",
        Architecture(tiny, narrow, members=MEMBERS[:2]),
        {"n_epochs": 3, "max_epochs": 3},
    )
    candidates = [
        replace(network, n_neighbors=3),
        Boosting("boosting", max_leaves=3, learning_rate=0.02, max_rounds=12),
        ExtraTrees("extra_trees", max_features=0.5, n_batches=1),
    ]
    with (
        planning_from(usual=candidates),
        mock.patch.multiple(trees, MAX_LEAVES=4),
        mock.patch.object(scores, "RIDGE", 1e3),  # So that none is dropped.
    ):
        for task, target in (("Regressor", y), ("Classifier", classes)):
            kind = getattr(sktabembed, f"TabEmbedEnsemble{task}")
            yield "Ensemble" + task, kind(cv=2, random_state=0).fit(X, target)
    for transformer in (FeatureScaler("robust"), PiecewiseLinearEncoder(3), SpearmanKMeans(2)):
        yield type(transformer).__name__, transformer.fit(X[["size", "open", "id"]])


if __name__ == "__main__":
    folder = Path(__file__).with_name(f"format{FORMAT}")
    folder.mkdir(exist_ok=True)
    for name, model in fit_models(*make_rows()):
        if (folder / f"{name}.pickle.gz").exists():  # Stored models are never rewritten.
            continue
        (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(model, 4), mtime=0))
        if hasattr(model, "save"):
            model.save(folder / f"{name}.safetensors")
        np.save(folder / f"{name}.npy", outputs(model, rows_for(name)[:20]))
