"""Which features the screening keeps. No network is trained."""

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import TimeSeriesSplit

from sktabembed import TabEmbedRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor

N = 2000


@pytest.fixture
def kept(prepare_rows):
    """Return a function that fits as far as the encoded rows, and names the derived features."""

    def names(X, y, kind=TanhEmbedMLPRegressor, arguments=None, **parameters):
        rows = prepare_rows(kind(random_state=0, **parameters), X, y, **arguments or {})
        return [feature.name for feature in rows.encoder.numbers if feature.is_derived]

    return names


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def firms(rng):
    """Firms fail if their debt is near their assets, which span several orders of magnitude."""
    assets = rng.lognormal(0, 3, N)
    X = pd.DataFrame({"debt": assets * rng.uniform(0.5, 1, N), "assets": assets})
    return X.assign(age=rng.random(N)), (X["debt"] / assets > 0.8) + rng.normal(0, 0.2, N)


def test_a_ratio_is_found_for_values_and_for_classes(kept, firms):
    X, y = firms
    assert kept(X, y)[0] == "debt / assets"
    assert kept(X, np.digitize(y, [0, 0.5]), TanhEmbedMLPClassifier)[0] == "debt / assets"


def test_only_the_kinds_asked_for_are_tried(kept, firms):
    assert kept(*firms, derived_features=None) == kept(*firms, TabEmbedRegressor) == []
    assert kept(*firms, derived_features=["crosses", "codes"]) == []
    assert kept(*firms, TabEmbedRegressor, derived_features=["ratios"])[0] == "debt / assets"


@pytest.mark.parametrize("value", ["ratios", "all", True, ["ratio"], [None]])
def test_a_bad_value_is_refused_with_the_kinds(value):
    with pytest.raises(ValueError, match="derived_features must be .*'ratios'"):
        TanhEmbedMLPRegressor(derived_features=value).fit([[1], [2]], [1, 2])


def test_small_tables_and_short_time_limits_skip_the_screening(kept, firms):
    X, y = firms
    assert kept(X[:250], y[:250]) == kept(X, y, time_limit=0.1) == []


def test_two_columns_that_agree_exactly_are_found_among_many(kept, rng):
    X = pd.DataFrame(rng.normal(size=(N, 100))).add_prefix("x")
    agree = rng.random(N) < 0.3
    X["x90"] = X["x7"] + np.where(agree, 0, rng.normal(0, 0.1, N))
    y = agree + 0.3 * X["x7"] + rng.normal(0, 0.3, N)
    assert kept(X, y, derived_features=["differences"])[0] == "x7 - x90"


def test_a_product_is_found(kept, rng):
    hours = rng.lognormal(0, 2, N)
    X = pd.DataFrame({"hours": hours, "rate": rng.uniform(1, 2, N) / hours})
    assert kept(X, X["hours"] * X["rate"] + rng.normal(0, 0.1, N))[0] == "hours * rate"


def test_the_time_between_two_dates_is_found(kept, rng):
    sent = pd.Timestamp("2020") + pd.to_timedelta(rng.integers(2000, size=N), unit="D")
    days = rng.integers(1, 20, N)
    X = pd.DataFrame({"sent": sent, "paid": sent + pd.to_timedelta(days, unit="D")})
    assert kept(X, days > 10, TanhEmbedMLPClassifier) == ["paid - sent"]


def test_a_number_is_set_against_its_level(kept, rng):
    job, extra = rng.integers(40, size=N), rng.normal(size=N)
    X = pd.DataFrame({"pay": rng.normal(0, 30, 40)[job] + extra, "job": pd.Categorical(job)})
    assert kept(X, extra + rng.normal(0, 0.3, N))[0] == "pay - mean pay by job"


def test_a_cross_is_found_where_neither_column_says_anything(kept, rng):
    a, b, c = rng.integers(15, size=(3, N))
    X = pd.DataFrame({"shop": a, "day": b, "item": c}).astype("category")
    y = rng.normal(size=(15, 15))[a, c] + rng.normal(0, 0.5, N)
    assert kept(X, y)[:2] == ["count by shop & item", "mean target by shop & item"]


def test_whole_numbers_become_levels_only_if_they_are_codes(kept, rng):
    X = pd.DataFrame(rng.integers(200, size=(N, 2)), columns=["branch", "age"])
    y = rng.normal(size=200)[X["branch"]] + X["age"] / 50 + rng.normal(0, 0.5, N)
    assert kept(X, y) == ["count by branch", "mean target by branch"]


def test_a_wide_category_is_counted_if_it_matters(kept, rng):
    X = pd.DataFrame(rng.integers(100, size=(N, 2)), columns=["shop", "till"]).astype("category")
    assert kept(X, rng.normal(size=100)[X["shop"]] + rng.normal(size=N)) == ["count by shop"]


@pytest.mark.parametrize("seed", range(4))
def test_nothing_is_kept_on_noise_or_on_a_plain_sum(kept, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.lognormal(size=(800, 8))).add_prefix("x")
    X = X.assign(code=rng.integers(90, size=800), kind=rng.choice(list("abcde"), 800))
    assert kept(X, rng.standard_t(3, 800)) == []
    assert kept(X, rng.random(800) < 0.05, TanhEmbedMLPClassifier) == []
    assert kept(X, X["x0"] - X["x1"] + X["x2"] + rng.normal(size=800)) == []


@pytest.mark.filterwarnings("ignore:.*cop(y|ies)")
def test_what_only_recognises_a_group_is_not_kept(kept, rng):
    patient = np.arange(N) // 10
    X = pd.DataFrame({"chart": rng.permutation(200)[patient], "pulse": rng.random(N)})
    y = rng.normal(size=200)[patient] + rng.normal(0, 0.3, N)
    assert "mean target by chart" in kept(X, y)
    assert kept(X, y, arguments={"groups": patient}) == []


def test_in_a_time_split_later_rows_have_to_confirm(kept, firms, rng):
    X, y = firms
    faded = np.where(np.arange(N) < 0.4 * N, y, rng.normal(y.mean(), 0.2, N))
    assert "debt / assets" in kept(X, faded)
    assert kept(X, faded, cv=TimeSeriesSplit()) == []
    assert "debt / assets" in kept(X, y, cv=TimeSeriesSplit())


def test_rows_of_little_weight_and_a_given_holdout_decide_nothing(kept, firms, rng):
    X, y = firms
    is_noise, noise = np.arange(N) % 2 == 0, rng.normal(y.mean(), 0.2, N)
    mixed = np.where(is_noise, noise, y)
    assert "debt / assets" in kept(X, mixed)
    assert kept(X, mixed, arguments={"sample_weight": np.where(is_noise, 1, 1e-3)}) == []
    assert kept(X, noise, arguments={"X_val": X, "y_val": y}) == []


def test_extreme_and_mostly_missing_columns_do_no_harm(kept, firms, rng):
    X, y = firms
    X = X.assign(
        huge=rng.uniform(-1, 1, N) * 1e300,
        tiny=rng.random(N) * 1e-300,
        rare=np.where(np.arange(N) < 4, rng.random(N), np.nan),
        zeros=np.where(rng.random(N) < 0.99, 0, rng.random(N)),
        level=rng.choice(list("abc"), N),
    )
    assert kept(X, y)[0] == "debt / assets"


def test_no_arithmetic_is_done_on_identifiers(kept, rng):
    shop, item = rng.integers(1, 31, size=(2, 6000))
    X = pd.DataFrame({"shop": shop, "item": item, "price": rng.random(6000)})
    y = rng.lognormal(size=31)[shop] * rng.lognormal(size=31)[item] + 9 * (shop == item)
    names = kept(X, y)
    assert "mean target by shop & item" in names
    assert all(" by " in name for name in names)


def test_a_quantity_with_a_few_special_values_stays_a_quantity(kept, rng):
    age, start = rng.integers(20, 70, 6000), rng.uniform(0, 70, 6000)
    X = pd.DataFrame({"age": age, "start": start})
    y = age / 5 + age % 5 // 4 + 3 * (np.abs(age - start) < 2) + rng.normal(0, 0.3, 6000)
    assert {"mean target by age", "age - start"} <= set(kept(X, y))


def test_on_a_large_table_repeated_fractions_are_levels(kept, rng):
    price = rng.integers(1000, size=12_000)
    X = pd.DataFrame({"price": price / 100, "size": rng.integers(1000, size=12_000) / 100})
    y = rng.normal(size=1000)[price] + X["size"] + rng.normal(size=12_000)
    assert kept(X, y)[:2] == ["count by price", "mean target by price"]
    assert "mean target by size" not in kept(X, y)
    assert "mean target by price" not in kept(X[:6000], y[:6000])


def test_fractions_with_a_smooth_effect_are_levels_only_on_a_longer_table(kept, rng):
    place = rng.integers(1000, size=30_000)
    X = pd.DataFrame({"place": place / 100})
    y = np.sin(place / 3) + rng.normal(size=30_000)
    assert "mean target by place" in kept(X, y)
    assert kept(X[:12_000], y[:12_000]) == []


def test_a_weak_effect_of_rare_values_is_found_on_all_the_rows(kept, rng):
    code = rng.integers(10_000, size=150_000)
    X, y = pd.DataFrame({"code": code}), rng.normal(0, 0.15, 10_000)[code]
    y += rng.normal(size=150_000)
    assert "mean target by code" in kept(X, y)
    assert kept(X, y, effort="low") == []


def test_a_date_and_a_code_that_many_rows_share_are_categories_too(prepare_rows, rng):
    day, shop, item = rng.integers(100, size=(3, 20_000))
    X = pd.DataFrame({"day": pd.Timestamp("2024") + pd.to_timedelta(day, unit="D"), "shop": shop})
    X = X.assign(age=rng.integers(100, size=20_000), item=pd.Categorical(item))
    y = rng.normal(size=100)[day] + rng.normal(size=100)[shop] + X["age"] / 50
    model = TanhEmbedMLPRegressor(random_state=0)
    encoder = prepare_rows(model, X, y + rng.normal(size=20_000)).encoder
    sizes = zip(encoder.categories, map(len, encoder.frequencies), strict=True)
    assert {f.name: size for f, size in sizes} == {"day_level": 100, "shop_level": 100, "item": 100}
    assert not any("by day" in feature.name for feature in encoder.numbers)
