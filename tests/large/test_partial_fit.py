import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from skorch.callbacks import Callback

import sktabembed
from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor, load
from sktabembed._fitting.candidates.starts import new_network
from sktabembed._fitting.context import Seeds
from sktabembed._fitting.plan.portfolio import Recipe
from sktabembed._members import MEMBERS

FEATURES = ["distance", "wait", "zone", "start"]
BANDS = ["low", "middle", "top"]


@pytest.fixture
def chunks(trips):
    mixed = trips.sample(frac=1, random_state=0)
    return [mixed[start : start + 500] for start in range(0, 4000, 500)]


@pytest.mark.parametrize("family", ["MLP", "ResNet", "TabM", "FTTransformer"])
def test_one_pass_over_the_chunks_learns(chunks, family):
    model = getattr(sktabembed, f"TanhEmbed{family}Regressor")(random_state=0)
    for chunk in chunks[:-1]:
        assert model.partial_fit(chunk[FEATURES], chunk["fare"]) is model
    assert model.score(chunks[-1][FEATURES], chunks[-1]["fare"]) > 0.9
    assert [row["epoch"] for row in model.history_] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.usefixtures("each_step")
def test_two_calls_are_two_epochs_of_one_descent(orders, monkeypatch):
    """With all rows in one batch and no dropout, the order of the rows cannot matter."""
    for module in ("candidates.networks", "incremental"):
        monkeypatch.setattr(
            f"sktabembed._fitting.{module}.new_network",
            lambda shape, rows, context, *_: new_network(
                shape, rows, replace(context, seeds=Seeds(0))
            ),
        )
    monkeypatch.setattr(
        "sktabembed._fitting.candidates.networks.start_input_scales", lambda *arguments: None
    )
    X, y = orders
    options = {"batch_size": 400, "dropout": 0, "n_members": 2, "learning_rate": 1e-3}
    options |= {"schedule": "constant", "derived_features": None}
    whole = TanhEmbedMLPRegressor(max_epochs=4, cv=None, **options).fit(X, y)
    pieces = TanhEmbedMLPRegressor(**options)
    for _ in range(4):
        pieces.partial_fit(X, y)
    np.testing.assert_allclose(pieces.predict(X), whole.predict(X), atol=2e-3)


@pytest.mark.usefixtures("each_step")
def test_training_goes_on_unchanged_through_a_pickle_and_a_file(chunks, quick, tmp_path):
    first, second = ((chunk[FEATURES], chunk["band"]) for chunk in chunks[:2])
    model = TanhEmbedMLPClassifier(**quick).partial_fit(*first, classes=BANDS)
    model.save(tmp_path / "model")
    copies = [pickle.loads(pickle.dumps(model)), load(tmp_path / "model")]
    expected = model.partial_fit(*second).predict_proba(first[0])
    for copy in copies:
        np.testing.assert_array_equal(copy.partial_fit(*second).predict_proba(first[0]), expected)


@pytest.mark.filterwarnings("ignore:Column .distance. runs from")
def test_the_first_chunk_keeps_its_scaling_and_need_not_have_every_class(trips, quick):
    low, top = (trips[trips["band"] == band] for band in ("low", "top"))
    model = TanhEmbedMLPClassifier(**quick).partial_fit(low[FEATURES], low["band"], BANDS[::-1])
    for _ in range(3):
        model.partial_fit(top[FEATURES], top["band"])
    assert model.classes_.tolist() == BANDS
    assert model._model.encoder.scalers["numbers"].knots_[0][0, -1] == low["distance"].max()
    assert model.score(top[FEATURES], top["band"]) == 1
    model.partial_fit(top[FEATURES][:1], top["band"][:1])


def test_weights_keep_their_meaning_from_call_to_call(orders, quick):
    class Weights(Callback):
        def on_batch_begin(self, net, batch, **kwargs):
            self.last = batch.weights.unique().tolist()

    model = TanhEmbedMLPRegressor(callbacks=[watch := Weights()], **quick)
    model.partial_fit(*orders, sample_weight=np.full(400, 4.0))
    model.partial_fit(*orders, sample_weight=np.full(400, 12.0))
    assert watch.last == [3]


@pytest.mark.usefixtures("compiled")
def test_it_goes_on_from_fit_and_fit_starts_afresh(orders):
    X, y = orders
    model = TanhEmbedMLPRegressor(max_epochs=20, n_members=2, random_state=0)
    fresh = model.fit(X, y).predict(X)
    assert model.partial_fit(X[:50], y[:50]).score(X, y) > 0.9
    assert not np.array_equal(model.predict(X), fresh)
    np.testing.assert_array_equal(model.fit(X, y).predict(X), fresh)
    assert not hasattr(model, "_progress")


def test_a_faulty_call_is_explained_and_changes_nothing(chunks, quick):
    X, y = chunks[0][FEATURES], chunks[0]["band"]
    model = TanhEmbedMLPClassifier(**quick)
    with pytest.raises(ValueError, match="classes must be passed on the first call"):
        model.partial_fit(X, y)
    before = model.partial_fit(X, y, BANDS).predict_proba(X)
    for arguments, message in [
        ((X, y, BANDS[:2]), "not the same as on the first call"),
        ((X, y.replace("top", "peak")), "label 'peak'"),
        ((X.drop(columns="wait"), y), "wait"),
        ((X, pd.get_dummies(y)), "3 column"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(*arguments)
    changes = {"class_weight": "balanced", "n_neighbors": 4, "n_members": 3, "d_embedding": 5}
    for name, value in changes.items():
        changed = pickle.loads(pickle.dumps(model)).set_params(**{name: value})
        with pytest.raises(ValueError, match=name):
            changed.partial_fit(X, y)
    np.testing.assert_array_equal(model.predict_proba(X), before)


def test_targets_may_not_change_places(orders, quick):
    X, targets = orders[0], orders[0][["weight", "items"]]
    model = TanhEmbedMLPRegressor(**quick).fit(X, targets)
    with pytest.raises(ValueError, match="same order"):
        model.partial_fit(X, targets[["items", "weight"]])


def test_a_first_chunk_with_one_target_is_refused(orders, quick):
    with pytest.raises(ValueError, match="y is constant"):
        TanhEmbedMLPRegressor(**quick).partial_fit(orders[0][:1], orders[1][:1])


def test_the_first_chunk_fixes_where_hubers_loss_bends(quick):
    X = np.arange(40.0).reshape(-1, 1)
    model = TanhEmbedMLPRegressor(**quick, loss="huber", learning_rate=1e-9)
    model.partial_fit(X, np.tile([-1.0, 1.0], 20))
    model.partial_fit(X, np.tile([-10.0, 10.0], 20))
    # A bend at 1 gives an error of 10 the loss 9.5; one at 10 would give it 50.
    assert model.history_[-1]["train_loss"] == pytest.approx(9.5, abs=0.5)


@pytest.mark.usefixtures("compiled")
def test_single_rows_do_not_undo_a_fit():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 5))
    y = X[:, 0] + np.sin(2 * X[:, 1]) + rng.normal(0, 0.5, 1500)
    model = TanhEmbedMLPRegressor(max_epochs=15, n_members=2, random_state=0).fit(X[:600], y[:600])
    before = model.score(X[700:], y[700:])
    for row in range(600, 640):
        model.partial_fit(X[[row]], y[[row]])
    assert model.score(X[700:], y[700:]) > before - 0.03


def test_a_mean_is_not_learnt_on_the_scale_of_a_robust_loss(orders, quick):
    X, y = orders[0], orders[1].where(orders[1].index > 0, 1e6)
    model = TanhEmbedMLPRegressor(**quick, loss="huber").partial_fit(X, y)
    with pytest.raises(ValueError, match="loss has been changed"):
        model.set_params(loss="squared_error").partial_fit(X, y)


def test_a_chunk_that_outweighs_the_fit_is_learnt_at_a_higher_rate(orders, quick):
    X, y = orders
    rates = [
        TanhEmbedMLPRegressor(learning_rate=1e-3, **quick)
        .fit(X[:n_rows], y[:n_rows])
        .partial_fit(X, y)
        .history_[-1]["learning_rate"]
        for n_rows in (400, 100)
    ]
    # A quarter of the steps, and so twice the rate.
    assert rates == pytest.approx([1e-4, 2e-4], rel=0.01)


@pytest.fixture(scope="module")
def multiplying():
    """Rows whose effects multiply, so that packs on the logarithm get most of the weight."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 3))
    y = (200 + 100 * np.exp(0.8 * X[:, 0] + 0.3 * X[:, 1])) * rng.normal(1, 0.02, 1500)
    return (
        X,
        y,
        pickle.dumps(TanhEmbedMLPRegressor(n_members=4, random_state=0).fit(X[:400], y[:400])),
    )


@pytest.mark.filterwarnings("ignore:Column .* runs from")
@settings(max_examples=12)
@given(st.integers(400, 700), st.integers(1, 300), st.sampled_from([None, -0.3, -0.15, 1.0]))
def test_a_chunk_like_the_training_rows_never_makes_a_model_much_worse(
    multiplying, at, size, beyond
):
    X, y, stored = multiplying
    model, chunk = pickle.loads(stored), y[at : at + size].copy()
    if beyond is not None:  # One new extreme, this many standard deviations past the old one.
        chunk[0] = (y[:400].min() if beyond < 0 else y[:400].max()) + beyond * y.std()
    before = model.score(X[1000:], y[1000:])
    assert model.partial_fit(X[at : at + size], chunk).score(X[1000:], y[1000:]) > before - 0.03


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_later_calls_keep_what_the_first_one_planned_and_found(orders, quick, first):
    X, y = orders[0].assign(leak=orders[1]), orders[1]
    model = getattr(TanhEmbedMLPRegressor(effort="low", **quick), first)(X, y)
    plan, leaks = model.plan_, model.column_report()[["solo_score", "possible_leak"]]
    assert leaks["possible_leak"]["leak"] == (first == "fit")
    assert model.partial_fit(X, y).effort_ == "low"
    pd.testing.assert_frame_equal(model.plan_, plan)
    pd.testing.assert_frame_equal(model.column_report()[leaks.columns], leaks)


def test_small_chunks_below_the_floor_of_a_logarithm_add_up_to_end_it(multiplying, quick, use_mix):
    use_mix([Recipe("plain", MEMBERS), Recipe("log", MEMBERS, takes_logarithm=True)])
    X, y, _ = multiplying
    model = TanhEmbedMLPRegressor(**quick | {"n_members": 4}).fit(X, y)
    before = model.plan_["weight"][1]
    # Each such row counts as 1 / 257 of the recent rows, so the third takes them past 0.01.
    low = [y.min() - 2 * y.std()]
    weights = [model.partial_fit(X[:1], low).plan_["weight"][1] for _ in range(3)]
    assert weights[:2] == pytest.approx([before, before])
    assert weights[2] < before / 10


def test_a_pack_of_no_weight_takes_over_from_one_that_loses_its_logarithm(multiplying, use_mix):
    use_mix([Recipe("plain", MEMBERS), Recipe("log", MEMBERS, takes_logarithm=True)])
    X, y, _ = multiplying
    model = TanhEmbedMLPRegressor(max_epochs=10, random_state=0).fit(X, y)
    model._fitted.weights = np.array([0.0, 1])
    model.partial_fit(X[:5], np.full(5, y.min() - 2 * y.std()))
    assert model.plan_["weight"][0] > 0.99


@pytest.mark.filterwarnings("ignore:Column .* runs from")
def test_a_pack_that_has_lost_its_logarithm_leaves_later_rows_to_the_others(multiplying, use_mix):
    use_mix([Recipe("plain", MEMBERS), Recipe("log", MEMBERS, takes_logarithm=True)])
    X, y, _ = multiplying
    X = pd.DataFrame(X).add_prefix("x")
    X["day"] = pd.Timestamp("2024") + pd.to_timedelta(np.sort(X["x2"].abs()) * 100, "D")
    model = TanhEmbedMLPRegressor(max_epochs=10, random_state=0).fit(X, y)
    assert model.backtest_ is not None
    model.partial_fit(X[:5], np.full(5, y.min() - 2 * y.std()))
    assert model.plan_["weight"][1] < 0.02
    inside, later = (X.assign(day=pd.Timestamp(day)) for day in ("2024-03-01", "2025-01-01"))
    assert model.score(later, y) > model.score(inside, y) - 0.03
