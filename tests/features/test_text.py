import hashlib
import pickle
import string
import uuid
from collections import Counter

import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import sktabembed
from sktabembed import TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._columns.roles import TextColumn, infer_roles, learn_columns
from sktabembed._columns.table import read_table
from sktabembed._columns.text import normalize_text
from sktabembed._features.column_steps import StringParts
from sktabembed._features.steps import Supervision, TypedTable
from sktabembed._features.text import MAX_CHARACTERS, TermCounter, TextNumbers, find_terms
from sktabembed.inspection import ordered_share

WORDS = {
    "latin": "superb dreadful parcel arrived colour fabric seller size week price box strap",
    "cyrillic": "отлично ужасно посылка пришла цвет ткань продавец размер неделя цена ящик ремень",
    "chinese": "很好 太差 包裹 到了 颜色 布料 卖家 尺寸 星期 价格 盒子 带子",
}
RANKS = ["Junior", "Senior", "Chief", "Deputy", "Trainee", "Acting"]
TRADES = ["Baker", "Welder", "Clerk", "Nurse", "Pilot", "Tailor", "Driver"]
TITLES = [f"{rank} {trade}" for rank in RANKS for trade in TRADES]
BRIEF = {"max_epochs": 15, "n_members": 1, "hidden_layer_sizes": (32,), "random_state": 0}


def reviews(n, script="latin"):
    """Eight neutral words, with either the first or the second of the list among them."""
    rng, words = np.random.default_rng(0), WORDS[script].split()
    y = rng.integers(2, size=n)
    rows = [rng.permutation([words[label], *rng.choice(words[2:], 8)]) for label in y]
    return [("" if script == "chinese" else " ").join(row) for row in rows], y


def role_of(values, text_features="auto"):
    table = read_table(pd.DataFrame({"a": values, "b": np.arange(len(values)) % 7}))
    return learn_columns(infer_roles(table, "auto", text_features), table, [1])[0].role


def typed(texts):
    return TypedTable([TextColumn("a")], read_table(pd.DataFrame({"a": texts})))


def fitted_step(texts, y):
    step, folds = TextNumbers(0, 2), np.arange(len(y)) % 10
    step.fit(typed(texts), Supervision(np.c_[y].astype(float), np.ones(len(y)), folds))
    return step, folds


@pytest.fixture(scope="module")
def shop():
    """A model of reviews in three scripts and of titles, and rows that it has not seen."""
    rng = np.random.default_rng(0)
    texts, labels = zip(*(reviews(100, script) for script in WORDS), strict=True)
    titles = rng.choice([*TITLES[1:], "Chief Cafe\u0301 Clerk", None], 300)
    X = pd.DataFrame({"review": np.concatenate(texts), "title": titles, "age": rng.random(300)})
    y = np.concatenate(labels) + X["title"].str.contains("Chief", na=False)
    odd = [None, "", "N/A", "?!", "x", "SUPERB,\tsuperbly\nso", "ОТЛИЧНО 👍", "很好，太差。", "é"]  # noqa: RUF001
    new = X[::10].reset_index(drop=True)
    new.loc[: len(odd) - 1, "review"] = odd
    new.loc[:3, "title"] = [TITLES[0], "Chief Astronaut", None, "Chief Cafe\u0301 Clerk"]
    return TanhEmbedMLPRegressor(**BRIEF).fit(X, y), new


@pytest.mark.parametrize("script", WORDS)
def test_a_word_is_learnt_in_any_script(script):
    texts, y = reviews(400, script)
    X = pd.DataFrame({"review": texts})
    model = TanhEmbedMLPClassifier(**BRIEF).fit(X[:300], y[:300])
    assert model.column_roles_ == {"review": "text"}
    assert model.score(X[300:], y[300:]) > 0.95


def test_an_unseen_title_is_judged_by_its_words(shop):
    model, new = shop
    assert model.column_roles_["title"] == "category"
    chief, other = (model.predict(new.assign(title=f"{r} Diver")) for r in ("Chief", "Deputy"))
    assert (chief - other).mean() > 0.3


def test_an_analysis_counts_a_text_towards_its_column(shop):
    model, new = shop
    assert len(model.derived_features_) > 3
    assert ordered_share(model, new, n_triplets=100).index.tolist() == ["review", "title", "age"]


def test_identifiers_stay_ignored_and_names_do_not():
    rng, numbers = np.random.default_rng(0), range(300)

    def drawn(alphabet, size):
        return ["".join(rng.choice(list(alphabet), size)) for _ in numbers]

    identifiers = [
        [str(uuid.UUID(bytes=rng.bytes(16))) for _ in numbers],
        *([hashlib.sha256(bytes(i)).hexdigest()[:size] for i in numbers] for size in (6, 8, 64)),
        *([form.format(i) for i in numbers] for form in ("ID{:05}", "C-{}", "Order no. {} (web)")),
        *([f"user_{code}" for code in drawn(string.ascii_lowercase, size)] for size in (5, 12)),
        drawn(string.ascii_letters + string.digits + "-_", 11),
        drawn(string.ascii_uppercase + string.digits, 8),
        [f"订单{i}" for i in numbers],
        list(map("{}-{}".format, drawn(string.digits, 4), drawn(string.ascii_uppercase, 5))),
    ]
    assert [role_of(values) for values in identifiers] == ["ignored"] * len(identifiers)
    syllables = ["an", "ber", "ko", "li", "mar", "son", "ta", "vich", "el", "do"]
    surnames = sorted({name.title() for name in drawn(syllables, 3)})
    assert role_of(surnames) == role_of([f"Ann {name}" for name in surnames]) == "text"


def test_formulas_and_genes_are_text():
    rng = np.random.default_rng(0)
    groups = ["C", "c1ccccc1", "(=O)", "N", "O", "Cl"]
    formulas = ["".join(rng.choice(groups, size)) for size in rng.integers(6, 16, 300)]
    genes = ["".join(rng.choice(list("ACGT"), 40)) for _ in range(300)]
    assert role_of(formulas) == role_of(genes) == "text"


def test_the_terms_of_a_text_that_gives_no_feature_are_not_stored():
    step = TextNumbers(0, n_topics=0)
    step.fit(typed(reviews(50)[0]), None)
    assert step.terms == step.transform(typed(["superb"]), None) == []


def test_sentences_are_text_even_if_some_repeat():
    assert role_of(reviews(100)[0] + ["No comment"] * 100) == "text"


def test_tags_and_texts_with_a_long_preamble_are_text():
    tags = np.random.default_rng(0).integers(50, size=(100, 12))
    assert role_of([" ".join(f"t{tag}" for tag in row) for row in tags]) == "text"
    assert role_of(["Dear reader, " * 50 + text for text in reviews(100)[0]]) == "text"


def test_text_features_says_which_columns_are_read(quick):
    texts, y = reviews(84)
    X = pd.DataFrame({"review": texts, "title": TITLES * 2, "size": ["very big", "big"] * 42})

    def reading(**parameters):
        model = TanhEmbedMLPRegressor(**quick, **parameters).fit(X, y)
        steps = model._model.encoder.steps
        texts = [s.column for s in steps if isinstance(s, StringParts | TextNumbers)]
        return list(model.column_roles_.values()), texts

    assert reading(text_features=None) == (["ignored", "category", "category"], [])
    assert reading(text_features=["size"]) == (["ignored", "category", "text"], [2])
    both = reading(text_features=[0, 2], categorical_features=["size"])
    assert both == (["text", "category", "category"], [0, 2])
    with pytest.raises(ValueError, match="text_features lists 'reviw'.*'review'"):
        reading(text_features=["reviw"])
    with pytest.raises(ValueError, match="text_features must be"):
        reading(text_features="review")


@pytest.mark.parametrize("values", [[None], ["same"], ["!", "?!"], [1.5, 2, 3]], ids=str)
def test_a_listed_column_may_have_no_words(quick, values):
    X = pd.DataFrame({"a": values * (30 // len(values)), "b": np.arange(30.0)})
    model = TanhEmbedMLPRegressor(text_features=["a"], **quick).fit(X, X["b"])
    assert np.isfinite(model.predict(X.assign(a="other words"))).all()


def test_terms_are_words_pairs_and_runs_that_two_rows_have():
    terms = find_terms(["Red fox!", "red FOX", "red, hen"], np.ones(3), 2)
    runs = {f" {w[:2]}" for w in ("red", "fox")} | {"red", "ed ", "fox", "ox "}
    assert set(terms) == runs | {" red", "red ", " red ", " fox", "fox ", " fox ", " red fox "}


@given(st.lists(st.text("abA ,\n好差👍ß", max_size=20), min_size=1, max_size=5))
def test_a_term_is_counted_as_often_as_it_is_a_substring(texts):
    terms = find_terms([*texts, "a b"], np.full(len(texts) + 1, 3), 3)
    counts = TermCounter(terms).count(texts).toarray()
    for text, row in zip((f" {normalize_text(text)} " for text in texts), counts, strict=True):
        substrings = Counter(text[i:j] for j in range(len(text) + 1) for i in range(j))
        assert row.tolist() == [substrings[term] for term in terms]


def test_a_training_row_does_not_see_its_own_target():
    texts, y = reviews(200)
    # Swapping two targets of one fold keeps the mean, and must not move that fold's scores.
    first, second = (next(i for i in range(1, 200, 10) if y[i] == label) for label in (0, 1))
    swapped = y.copy()
    swapped[[first, second]] = 1, 0
    (step, folds), (other, _) = fitted_step(texts, y), fitted_step(texts, swapped)
    before, after = (s.transform(typed(texts), folds)[-1] for s in (step, other))
    np.testing.assert_allclose(before[folds == 1], after[folds == 1], atol=1e-5)
    assert np.abs(before - after)[folds == 2].max() > 1e-3


def test_a_text_that_says_nothing_gets_no_score():
    texts, y = reviews(200)
    step, _ = fitted_step(texts, np.random.default_rng(1).permutation(y))
    assert not [f for f in step.features([TextColumn("a")]) if "score" in f.name]


def test_the_end_of_a_long_text_counts(shop):
    texts, y = reviews(100)
    texts = ["the parcel " * 600 + text for text in texts]
    step, _ = fitted_step(texts[:70], y[:70])
    assert np.corrcoef(step.transform(typed(texts[70:]), None)[-1], y[70:])[0, 1] > 0.8
    with pytest.raises(ValueError, match="'review' has a text of 1,000,001 characters"):
        shop[0].predict(shop[1][:1].assign(review="a" * (MAX_CHARACTERS + 1)))


def test_full_width_letters_are_ordinary_ones():
    step, _ = fitted_step(*reviews(100))
    wide, narrow = step.transform(typed(["\uff33uper\uff42", "superb"]), None)[-1]
    assert wide == narrow


def test_a_row_gets_one_answer_however_it_comes(shop, tmp_path):
    model, new = shop
    expected = model.predict(new)
    alone = [model.predict(new[i : i + 1])[0] for i in range(len(new))]
    np.testing.assert_allclose(alone, expected, atol=1e-5)
    model.save(tmp_path / "model")
    for restored in (pickle.loads(pickle.dumps(model)), sktabembed.load(tmp_path / "model")):
        for frame in (new, pl.from_pandas(new), pa.Table.from_pandas(new)):
            np.testing.assert_array_equal(restored.predict(frame), expected)
    assert new["review"].iloc[-1].encode() not in pickle.dumps(model)
    assert model.transform(new).shape == (len(new), len(model.get_feature_names_out()))


@pytest.mark.skipif(torch.__version__ < "2.7", reason="to_onnx needs torch 2.7")
def test_a_graph_reads_text_as_predict_does(shop, tmp_path):
    model, new = shop
    new = new.assign(review=[*new["review"][:-1], "superb " * 714 + "dreadful " * 500])
    model.to_onnx(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for rows in (new, new[:1], new[2:3], new[:3].assign(review=[" n/A ", "\uff33uperb", " "])):
        feed = {name: rows[name].fillna("").to_numpy(object) for name in ("review", "title")}
        (served,) = session.run(None, feed | {"age": rows["age"].to_numpy()})
        np.testing.assert_allclose(served, model.predict(rows), atol=1e-5)
    assert (
        session.run(None, {k: v[:0] for k, v in feed.items()} | {"age": np.zeros(0)})[0].size == 0
    )


def test_streams_and_chunks_learn_from_text(monkeypatch):
    monkeypatch.setattr("sktabembed._data.streaming.SAMPLE_ROWS", 200)
    texts, y = reviews(700)
    X = pd.DataFrame({"review": texts})
    files = ds.dataset(pa.table({"review": texts[:600], "y": y[:600]}))
    assert TanhEmbedMLPClassifier(**BRIEF).fit(files, "y").score(X[600:], y[600:]) > 0.95
    model = TanhEmbedMLPClassifier(batch_size=16, **BRIEF)
    for _ in range(6):
        model.partial_fit(X[:600], y[:600], classes=[0, 1])
    assert model.score(X[600:], y[600:]) > 0.9
