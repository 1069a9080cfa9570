"""The keys that are written down for format 1 are those of the files that it wrote."""

from collections import defaultdict
from pathlib import Path

from sktabembed._features.steps import FeatureStep
from sktabembed._onnx.steps import WRITERS
from sktabembed._storage.file import read_tree
from sktabembed._storage.format1 import KEYS
from sktabembed._storage.format2 import RECORDS

HERE = Path(__file__).parent


def records_of_model(file):
    model = file["model"]
    encoder, architecture = model["encoder"], model["architecture"]
    yield from [("file", file), ("model", model), ("encoder", encoder)]
    yield from ((record["kind"], record) for record in [*encoder["columns"], model["coding"]])
    yield from (("scaler", scaler) for scaler in encoder["scalers"].values())
    yield from [("architecture", architecture), ("plan", architecture["plan"])]
    yield from (("description", architecture[part]) for part in ("embedding", "backbone"))
    yield from [("neighbors", model["neighbors"] or {}), ("progress", file["progress"] or {})]


def records_of_checkpoint(checkpoint):
    training = checkpoint["training"]
    yield from [("checkpoint", checkpoint), ("training", training)]
    yield from ((part, training[part]) for part in ("schedule", "averaging", "keeper", "net"))
    yield from (("moments", moments) for moments in training["moments"].values())


def test_format_1_has_exactly_the_listed_keys():
    records = [*records_of_checkpoint(read_tree(HERE / "checkpoint1/checkpoint.safetensors", 1))]
    for path in HERE.glob("format1/*.safetensors"):
        records += records_of_model(read_tree(path, 1))
    found = defaultdict(set)
    for name, record in records:
        found[name] |= record.keys()
    assert found == {name: set(keys.split()) for name, keys in KEYS.items()}


def test_every_feature_step_can_be_stored_and_exported():
    steps = set(FeatureStep.__subclasses__())
    assert steps == set(WRITERS)
    assert steps <= {kind for kind, _ in RECORDS.values()}
