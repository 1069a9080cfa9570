import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, r2_score
from skorch.callbacks import Callback

from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._features.encoder import Encoded
from sktabembed._training.batches import Spill

pytestmark = pytest.mark.usefixtures("small_buffers")
FEATURES = ["distance", "wait", "zone", "start"]
readers = pytest.mark.parametrize("read", [ds.dataset, dd.read_parquet])


class Watch(Callback):
    def __init__(self):
        self.targets, self.weights = [], []

    def on_batch_begin(self, net, batch, **kwargs):
        self.targets.append(batch.target[0, :, 0].cpu().numpy())
        self.weights.append(batch.weights[0].cpu().numpy())


@readers
def test_files_sorted_by_class_train_as_well_as_a_frame(trips, write_files, quick, read):
    test, train = trips[::5], trips.drop(trips.index[::5]).drop(columns="fare")
    model = TanhEmbedMLPClassifier(**quick | {"max_epochs": 12})
    model.fit(train[FEATURES], train["band"])
    roles, in_memory = (
        model.column_roles_,
        log_loss(test["band"], model.predict_proba(test[FEATURES])),
    )
    model.fit(read(write_files(train)), "band")
    assert model.column_roles_ == roles  # Without the index that pandas stored.
    assert model.classes_.tolist() == ["low", "middle", "top"]
    assert log_loss(test["band"], model.predict_proba(test[FEATURES])) < 1.25 * in_memory


def test_a_dataset_that_fits_in_the_sample_gives_the_result_of_a_frame(trips, write_files, quick):
    frame = trips[::8].drop(columns="band")
    streamed = TanhEmbedMLPRegressor(**quick).fit(ds.dataset(write_files(frame)), "fare")
    plain = TanhEmbedMLPRegressor(**quick).fit(frame[FEATURES], frame["fare"])
    np.testing.assert_array_equal(streamed.predict(trips[FEATURES]), plain.predict(trips[FEATURES]))


@pytest.mark.usefixtures("each_step")
def test_an_epoch_has_each_row_once_mixed_and_with_its_own_weight(write_files, quick):
    rows = np.arange(4000.0)
    frame = pd.DataFrame({"x": rows % 7, "y": rows, "w": rows // 1000})
    watch = Watch()
    model = TanhEmbedMLPRegressor(**quick | {"max_epochs": 1}, cv=None, callbacks=[watch])
    transform = model.fit(
        ds.dataset(write_files(frame)), "y", sample_weight="w"
    )._model.target_transform
    batches = [transform.decode(batch[:, None]).round() for batch in watch.targets]
    seen, weights = np.concatenate(batches), np.concatenate(watch.weights)
    np.testing.assert_array_equal(np.sort(seen), rows[1000:])
    np.testing.assert_allclose(weights / weights.min(), seen // 1000, rtol=1e-5)
    assert all(2100 < batch.mean() < 2900 for batch in batches)
    # The weighted mean of all the rows, which the first file is far from.
    assert transform.center[0] == pytest.approx((1500 + 2 * 2500 + 3 * 3500) / 6, rel=0.04)


def test_held_out_rows_are_bounded_and_never_trained_on(write_files, quick):
    frame = pd.DataFrame({"x": np.arange(4000.0) % 7, "y": np.arange(4000.0)})
    watch, held = Watch(), []

    def scorer(estimator, X, y):
        held.append(y)
        return r2_score(y, estimator.predict(X))

    model = TanhEmbedMLPRegressor(**quick, callbacks=[watch], scoring=scorer)
    transform = model.fit(ds.dataset(write_files(frame)), "y")._model.target_transform
    trained = set(transform.decode(np.concatenate(watch.targets)[:, None]).round())
    assert len(held[0]) == 60
    assert trained == set(frame["y"]) - set(held[0])


@given(st.lists(st.integers(1, 900), min_size=1, max_size=8))
def test_the_blocks_of_a_spill_hold_every_row_once(sizes):
    ids = np.arange(sum(sizes))
    store = Spill(np.random.default_rng(0))
    for part in np.split(ids, np.cumsum(sizes)[:-1]):
        wide = np.repeat(part[:, None], 5, axis=1).astype(np.float32)
        store.add(Encoded(wide, -wide, wide[:, :0], part[:, None]), part[:, None], wide[:, 0])
    store.flush()
    blocks = [store.read(block) for block in range(store.n_blocks)]
    store.close()
    np.testing.assert_array_equal(np.sort(np.concatenate([w for _, _, w in blocks])), ids)
    for encoded, target, _ in blocks:
        assert (encoded.numbers == target).all()
        assert (encoded.skip == -encoded.codes).all()


def test_a_class_of_one_row_is_found_and_balanced_over_all_the_rows(write_files, quick):
    y = np.r_[np.zeros(3000), np.ones(999), 2].astype(int)
    files, watch = write_files(pd.DataFrame({"x": np.arange(4000.0), "y": y})), Watch()
    model = TanhEmbedMLPClassifier(**quick, cv=None, class_weight="balanced", callbacks=[watch])
    assert model.fit(ds.dataset(files), "y").classes_.tolist() == [0, 1, 2]
    totals = np.bincount(np.concatenate(watch.targets), np.concatenate(watch.weights))
    np.testing.assert_allclose(totals, totals[0], rtol=1e-4)


def test_a_dataset_may_be_partitioned_by_its_target_and_filtered(trips, tmp_path, quick):
    trips.drop(columns="fare").to_parquet(tmp_path, partition_cols=["band"])
    dataset = ds.dataset(tmp_path, partitioning="hive")
    model = TanhEmbedMLPClassifier(**quick).fit(dataset, "band")
    assert model.score(dataset, "band") > 0.8
    model.fit(dataset.filter(ds.field("band") != "top"), "band")
    assert model.classes_.tolist() == ["low", "middle"]


def test_a_holdout_and_several_targets_may_be_named(trips, write_files, quick):
    frame = trips.drop(columns="band").assign(tip=-trips["fare"] / 10)
    files, targets = ds.dataset(write_files(frame)), ["fare", "tip"]
    model = TanhEmbedMLPRegressor(**quick, n_neighbors=3)
    model.fit(files, targets, X_val=files, y_val=targets)
    assert model.score(files, targets) == r2_score(frame[targets], model.predict(files)) > 0.8


def test_the_targets_scale_counts_rows_that_the_sample_misses(quick):
    frame = pd.DataFrame({"x": np.arange(6000.0), "y": np.arange(6000.0) % 2})
    frame.loc[17, "y"] = 999_999
    watch, files = Watch(), ds.dataset(pa.table(frame))
    TanhEmbedMLPRegressor(**quick | {"max_epochs": 1}, cv=None, callbacks=[watch]).fit(files, "y")
    coded = np.concatenate(watch.targets)
    assert (coded.mean(), coded.std()) == pytest.approx((0, 1), abs=1e-4)


def test_targets_beside_a_memmap_may_not_change_places(tmp_path, quick):
    X = np.memmap(tmp_path / "X", np.float32, "w+", shape=(2000, 2))
    X[:] = np.random.default_rng(0).normal(size=X.shape)
    y, model = pd.DataFrame(np.array(X), columns=["u", "v"]), TanhEmbedMLPRegressor(**quick)
    with pytest.raises(ValueError, match="y_val has the columns.*same order"):
        model.fit(X, y, X_val=X[:50], y_val=y[["v", "u"]][:50])
    with pytest.raises(ValueError, match="y has the columns.*same order"):
        model.fit(X, y).score(np.array(X), y[["v", "u"]])


def test_dask_tells_apart_models_that_have_the_same_parameters(trips, quick):
    X, frame = trips[FEATURES], dd.from_pandas(trips, npartitions=2, sort=False)
    models = [TanhEmbedMLPRegressor(**quick).fit(X, sign * trips["fare"]) for sign in (1, -1)]
    lazy = dask.compute(*(model.predict(frame) for model in models))
    delayed = dask.compute(*(dask.delayed(model, pure=True).predict(X) for model in models))
    for results in (lazy, delayed):
        np.testing.assert_allclose(results, [model.predict(X) for model in models], atol=1e-4)
    assert dask.compute(models[0])[0] is models[0]


def test_a_score_takes_a_list_of_values_or_of_names(trips, write_files, quick):
    files = ds.dataset(write_files(trips))
    model = TanhEmbedMLPRegressor(**quick).fit(trips[FEATURES], trips["fare"])
    expected = r2_score(trips["fare"], model.predict(files), sample_weight=trips["distance"])
    assert model.score(files, ["fare"], "distance") == expected
    assert model.score(files, trips["fare"].tolist(), trips["distance"].tolist()) == expected


def test_a_score_pairs_the_rows_of_a_frame_whose_order_changes(trips, quick):
    model = TanhEmbedMLPRegressor(**quick).fit(trips[FEATURES], trips["fare"])
    frame = dd.from_pandas(trips, npartitions=2).map_partitions(lambda rows: rows.sample(frac=1))
    assert model.score(frame, "fare") == pytest.approx(model.score(trips[FEATURES], trips["fare"]))


@pytest.mark.parametrize("mode", ["r", "c"])
def test_a_memmap_is_streamed_and_predicted_in_chunks(tmp_path, quick, monkeypatch, mode):
    X = np.sort(np.random.default_rng(0).normal(size=(4000, 3)), axis=0).astype(np.float32)
    np.save(tmp_path / "X.npy", X)
    mapped, added, add = np.load(tmp_path / "X.npy", mmap_mode=mode), [], Spill.add
    if mode == "c":
        mapped[:, 1] = X[:, 1] = X[::-1, 1]
    monkeypatch.setattr(Spill, "add", lambda *args: (added.append(len(args[2])), add(*args)))
    model = TanhEmbedMLPRegressor(**quick).fit(mapped, pd.Series(X[:, 0]))
    assert sum(added) == 4000 - 600
    assert model.score(X, X[:, 0]) > 0.8
    np.testing.assert_allclose(model.predict(mapped), model.predict(X), atol=1e-5)


def test_half_precision_storage_of_a_long_table_changes_little(orders, quick, monkeypatch):
    X, y = orders
    # Trees would split elsewhere on the slightest change, and a high rate would magnify it.
    quick |= {"input_scale": False, "learning_rate": 1e-3}
    exact = TanhEmbedMLPRegressor(**quick).fit(X, y).predict(X)
    monkeypatch.setattr("sktabembed._fitting.preparation.MANY_ROWS", 0)
    assert 0 < np.abs(TanhEmbedMLPRegressor(**quick).fit(X, y).predict(X) - exact).max() < 0.02


def test_the_scale_of_a_long_column_keeps_its_ends_and_its_median(quick, monkeypatch):
    monkeypatch.setattr("sktabembed._features.encoder.MAX_SCALED_ROWS", 101)
    X = np.random.default_rng(0).permutation(1001)[:, None] ** 2.0
    before = X.copy()
    encoder = TanhEmbedMLPRegressor(**quick).fit(X, X[:, 0])._model.encoder
    means = np.mean(np.arange(10, 1000, 10).reshape(33, 3) ** 2, axis=1)
    np.testing.assert_allclose(encoder.scalers["numbers"].knots_[0][0], [0, *means, 1000**2])
    assert encoder.medians[0] == 500**2
    np.testing.assert_array_equal(X, before)


def spoil_pages(path):
    content = bytearray(path.read_bytes())
    content[4:3000] = b"\xff" * 2996
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("read", "spoil"),
    [
        (ds.dataset, lambda path: path.write_bytes(path.read_bytes()[:500])),
        (ds.dataset, spoil_pages),
        (ds.dataset, lambda path: pd.read_parquet(path).drop(columns="wait").to_parquet(path)),
        (ds.dataset, lambda path: pd.read_parquet(path).assign(spare=1).to_parquet(path)),
        (dd.read_parquet, spoil_pages),
        (dd.read_parquet, lambda path: pd.read_parquet(path).drop(columns="wait").to_parquet(path)),
    ],
)
@pytest.mark.usefixtures("compiled")
def test_a_bad_file_is_named_and_the_checkpoint_stays(trips, write_files, tmp_path, read, spoil):
    files, folder = write_files(trips.drop(columns="band")), tmp_path / "checkpoints"
    model = TanhEmbedMLPRegressor(max_epochs=1, n_members=1, checkpoint_dir=folder)
    before = model.fit(read(files), "fare").predict(trips[FEATURES])
    (checkpoint,) = folder.iterdir()
    content = checkpoint.read_bytes()
    spoil(files / "part3.parquet")
    with pytest.raises(ValueError, match="part3.parquet|partition 3"):
        model.fit(read(files), "fare")
    assert checkpoint.read_bytes() == content
    np.testing.assert_array_equal(model.predict(trips[FEATURES]), before)


@pytest.mark.parametrize(("column", "value"), [("fare", np.nan), ("wait", np.inf)])
def test_a_bad_value_is_traced_to_its_file(trips, write_files, quick, column, value):
    trips.iloc[-1, trips.columns.get_loc(column)] = value
    with pytest.raises(ValueError, match="part5.parquet.*(missing|'wait' contains inf)"):
        TanhEmbedMLPRegressor(**quick).fit(ds.dataset(write_files(trips)), "fare")


def test_rows_that_change_between_the_passes_are_refused(trips, quick):
    frame = dd.from_pandas(trips, npartitions=3).map_partitions(lambda rows: rows.sample(frac=1))
    with pytest.raises(ValueError, match="a second time"):
        TanhEmbedMLPRegressor(**quick).fit(frame, "fare")


@pytest.mark.parametrize(
    ("y", "options", "error", "message"),
    [
        ("fares", {}, ValueError, "Did you mean 'fare'"),
        (np.zeros(4000), {}, TypeError, "y must be the name"),
        ("fare", {"sample_weight": np.ones(4000)}, TypeError, "sample_weight must be the name"),
        ("fare", {"groups": "zone"}, ValueError, "X_val"),
    ],
)
def test_bad_arguments_are_explained(trips, write_files, y, options, error, message):
    with pytest.raises(error, match=message):
        TanhEmbedMLPRegressor().fit(ds.dataset(write_files(trips)), y, **options)


@pytest.mark.parametrize(("effect", "low", "high"), [(1, 0.8, 1), (0, -0.03, 0.03)])
def test_a_wide_category_is_learnt_from_all_rows_and_leaks_no_target(
    write_files, effect, low, high
):
    rng = np.random.default_rng(0)
    shop = rng.integers(700, size=6000)
    y = effect * rng.normal(size=700)[shop] + rng.normal(0, 0.3, 6000)
    frame = pd.DataFrame({"shop": [f"shop {n}" for n in shop], "y": y})
    model = TanhEmbedMLPRegressor(max_epochs=4, n_members=2, cv=None, random_state=0)
    model.fit(ds.dataset(write_files(frame[:5000])), "y")
    assert low < model.score(frame[["shop"]][5000:], y[5000:]) < high


def test_a_column_may_be_empty_or_whole_in_the_first_file_and_periods_are_dates(tmp_path, quick):
    months = pd.period_range("2020-01", periods=60, freq="M")
    first = pd.DataFrame({"size": range(60), "note": None, "month": months, "y": range(60)})
    second = first.assign(size=first["size"] + 0.5, note="late", month=months.shift(1))
    first.to_parquet(tmp_path / "0.parquet")
    second.to_parquet(tmp_path / "1.parquet")
    both = pd.concat([first, second])
    streamed = TanhEmbedMLPRegressor(**quick).fit(ds.dataset(tmp_path), "y")
    y = both.pop("y")
    plain = TanhEmbedMLPRegressor(**quick).fit(both, y)
    np.testing.assert_allclose(streamed.predict(ds.dataset(tmp_path)), plain.predict(both), 1e-5)


@pytest.mark.parametrize(
    ("read", "change", "message"),
    [
        (
            ds.dataset,
            {"day": pd.Timestamp("2020", tz="UTC")},
            "the file .*1.parquet.*Field day",
        ),
        (dd.read_parquet, {"y": "yes"}, "partition 1: .*mixes text"),
    ],
)
def test_dtypes_that_cannot_be_joined_are_refused(tmp_path, read, change, message):
    frame = pd.DataFrame({"day": pd.date_range("2020", periods=4), "y": [0, 1, 0, 1]})
    frame.to_parquet(tmp_path / "0.parquet")
    frame.assign(**change).to_parquet(tmp_path / "1.parquet")
    with pytest.raises(ValueError, match=message):
        TanhEmbedMLPClassifier().fit(read(tmp_path), "y")


def test_a_dask_frame_may_have_integer_labels(quick):
    frame = dd.from_pandas(pd.DataFrame(np.arange(300.0).reshape(100, 3)), npartitions=2)
    assert TanhEmbedMLPRegressor(**quick | {"max_epochs": 20}).fit(frame, 2).score(frame, 2) > 0.9


def test_a_partition_with_other_columns_is_named(tmp_path):
    (tmp_path / "0.csv").write_text("a,y\n1,2\n")
    (tmp_path / "1.csv").write_text("b,y\n1,2\n")
    with pytest.raises(ValueError, match="artition 1"):
        TanhEmbedMLPRegressor().fit(dd.read_csv(tmp_path / "*.csv"), "y")


def test_a_holdout_may_have_the_column_of_weights_and_leave_it_unused(trips, quick):
    frame = trips[["distance", "fare"]].assign(w=1 + trips["distance"] % 3)[::20]
    train, with_weights = (ds.dataset(pa.table(frame.iloc[i::2].to_dict("list"))) for i in (0, 1))
    without = ds.dataset(with_weights.to_table(["distance", "fare"]))
    model = TanhEmbedMLPRegressor(**quick)
    first, second = (
        model.fit(train, "fare", "w", X_val=holdout, y_val="fare").history_[-1]["valid_loss"]
        for holdout in (with_weights, without)
    )
    assert first == second


def test_a_class_too_rare_for_the_sample_is_held_out(trips, quick, small_buffers):
    frame = trips[["distance"]].assign(late=np.arange(len(trips)) % 2000 == 7)
    model = TanhEmbedMLPClassifier(scoring="roc_auc", **quick)
    model.fit(ds.dataset(pa.table(frame.to_dict("list"))), "late")
    assert np.isfinite(model.history_[-1]["valid_score"])
