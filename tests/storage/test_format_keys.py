"""Today's format has a place for everything that a fitted model holds."""

from dataclasses import fields

import pytest

from sktabembed._features.steps import FeatureStep
from sktabembed._onnx.steps import WRITERS
from sktabembed._storage.records import RECORDS


@pytest.mark.parametrize("name", RECORDS)
def test_every_field_of_a_record_is_stored(name):
    kind, keys = RECORDS[name]
    assert set(keys) == {field.name for field in fields(kind)}


def test_every_feature_step_can_be_stored_and_exported():
    steps = set(FeatureStep.__subclasses__())
    assert steps == set(WRITERS)
    assert steps <= {kind for kind, _ in RECORDS.values()}
