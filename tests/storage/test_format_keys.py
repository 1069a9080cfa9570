"""Stored keys are the names of fields, so a renamed or new field changes the format.

If a test here fails, add an upgrade for older files or give the field a default that suits them.
Then update the list.
"""

from dataclasses import fields

import pytest

from sktabembed import TanhEmbedMLPRegressor
from sktabembed._features.steps import FeatureStep
from sktabembed._model.foreign import OriginalColumns
from sktabembed._model.pack import Neighbors
from sktabembed._storage.models import write_model
from sktabembed._storage.records import RECORDS

RECORD_KEYS = {
    "number": "name gap_words strays profile decimal unsure_mark units",
    "measure": "name gap_words strays profile decimal unsure_mark units",
    "duration": "name gap_words strays profile",
    "date": "name gap_words strays profile is_zoned format first_year reads_years",
    "period": (
        "name gap_words strays profile is_zoned format first_year reads_years "
        "n_months first_month stamp"
    ),
    "numbered_date": "name gap_words strays profile decimal unsure_mark units parts ticks",
    "category": "name levels padded is_text order profile",
    "ignored": "name is_string",
    "number_profile": (
        "n_known missing low high size small ascends has_times itemsize edges counts n_rows "
        "is_whole"
    ),
    "level_profile": "missing singletons counts is_hashed n_rows",
    "other_units": "column units names",
    "word_flags": "column words names",
    "level_ranks": "column scale",
    "text": "name is_string profile",
    "text_profile": "missing has_structure pieces familiar n_rows",
    "text_numbers": "column n_topics terms weights directions n_characters narrows",
    "string_parts": "column pattern numbers labels levels",
    "date_cycles": "column cycles offsets changes offset_name seeks_local_clock counts",
    "calendar_effects": "clock effects seeks_lone_days known_days",
    "level_statistics": "column statistics recodes max_codes",
    "value_levels": "column width levels",
    "arithmetic": "operator left right low high",
    "combinations": "columns uses_target keys values parts part_weights ranges scales",
    "deviation": "number category means",
    "values": ("center scale link n_quantiles asinh_targets quantiles has_offset signs log1p"),
    "background": "quantiles ranks",
    "intervals": "forest floor scores power has_counts",
    "later": (
        "column end span weights slopes center temperature widening slope_spread "
        "fading lift bounds placeholders forecasters "
    ),
    "backtest": "start end n_rows score naive_score",
    "time_range": "column low high placeholders change",
    "forecaster": (
        "column origin step index inputs calendar center scale floor slack n_periods knots history "
        "coefficients forest shares spreads scores distrust"
    ),
    "history": "lengths decays strides places means ends",
    "forest": "level_values link base roots features thresholds children values",
    "classes": "classes multilabel order",
}
MODEL_KEYS = (
    "weights target_names n_fitted_rows leaderboard plan effort importances mean_prediction "
    "time_column time_ranges level_variances known_numbers "
    "threshold solo_scores target_transform intervals later "
    "backtest encoders predictors fallback "
)
ENCODER_KEYS = (
    "labelled frequencies medians embedded binary with_missing signs constants columns "
    "steps background scalers "
)
PACK_KEYS = "kind encoder architecture weights neighbors context member_weights temperature"
ARCHITECTURE_KEYS = (
    "category_encoding type_embedding positional_embedding d_pos n_components rate_factor "
    "decay_factor optimizer curve input_scale_rate d plan custom "
    "is_classification n_targets n_one_hot embedding backbone members "
)
MEMBER_KEYS = "slope periodic frequency dropout importance_power skip_scale level_scale"
OTHER_KEYS = {
    Neighbors: "rows targets row_weights count bandwidths weight",
    OriginalColumns: "categories labels zones typical ranks",
}


@pytest.mark.parametrize("kind", sorted(RECORDS | RECORD_KEYS))
def test_a_record_has_the_keys_of_the_format(kind):
    assert {field.name for field in fields(RECORDS[kind])} == set(RECORD_KEYS[kind].split())


@pytest.mark.parametrize("part", OTHER_KEYS)
def test_an_optional_part_has_the_keys_of_the_format(part):
    assert {field.name for field in fields(part)} == set(OTHER_KEYS[part].split())


def test_a_model_is_written_with_the_keys_of_the_format():
    X = [[float(i), i * i % 7] for i in range(40)]
    state = write_model(TanhEmbedMLPRegressor(max_epochs=1).fit(X, range(40))._model)
    pack = next(iter(state["predictors"].values()))
    assert set(state) == set(MODEL_KEYS.split())
    assert set(state["encoders"][0]) == set(ENCODER_KEYS.split())
    assert set(pack) == set(PACK_KEYS.split())
    assert set(pack["architecture"]) == set(ARCHITECTURE_KEYS.split())
    assert set(pack["architecture"]["members"][0]) == set(MEMBER_KEYS.split())


def test_every_feature_step_can_be_stored():
    steps = set(FeatureStep.__subclasses__())
    assert steps <= set(RECORDS.values())
