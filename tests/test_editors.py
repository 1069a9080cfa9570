"""What inspect, help(), an editor and a type checker see of the public classes."""

import importlib
import inspect
import pickle
import re
import subprocess
import sys
from pathlib import Path
from typing import Literal, get_args, get_origin, get_type_hints

import jedi
import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString

import sktabembed
from sktabembed import TabEmbedEnsembleRegressor, TanhEmbedMLPClassifier, TanhEmbedMLPRegressor
from sktabembed._docstrings import parameter_groups
from sktabembed.backbones import MLP, FTTransformer, ResNet, TabM
from sktabembed.embeddings import TanhEmbedding

ROOT = Path(__file__).parents[1]
PACKAGES = ["", ".backbones", ".embeddings", ".inspection", ".model_selection", ".preprocessing"]
MODULES = [importlib.import_module(f"sktabembed{package}") for package in PACKAGES]
PUBLIC = [getattr(module, name) for module in MODULES for name in module.__all__]
CLASSES = [kind for kind in PUBLIC if isinstance(kind, type)]
X = np.random.default_rng(0).normal(size=(40, 2))


def by_name(value):
    return getattr(value, "__name__", None)


def documented(kind, section):
    return {entry.name: entry for entry in NumpyDocString(inspect.getdoc(kind))[section]}


def choices(hint):
    """Return the strings of a Literal, also within a union."""
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    return [c for part in get_args(hint) if get_origin(part) is Literal for c in get_args(part)]


@pytest.mark.parametrize("public", PUBLIC, ids=by_name)
def test_the_source_is_found_and_a_pickle_names_nothing_private(public):
    assert re.search(rf"^(class|def) {public.__name__}\b", inspect.getsource(public), re.MULTILINE)
    assert b"._" not in pickle.dumps(public)


@pytest.mark.parametrize("kind", CLASSES, ids=by_name)
def test_help_describes_exactly_the_parameters(kind):
    assert sorted(documented(kind, "Parameters")) == sorted(inspect.signature(kind).parameters)


def test_help_gives_a_parameter_its_type_default_and_text():
    entries = documented(TanhEmbedMLPRegressor, "Parameters")
    assert entries["patience"].type == 'int, "auto" or None, default="auto"'
    assert entries["layers"].type == '{"LTLR", "LT"}, default="LTLR"'
    assert entries["beta_2"].desc == ["AdamW's decay of the squared gradients."]
    assert [name for name, entry in entries.items() if not entry.desc] == []
    assert documented(ResNet, "Parameters")["dropout"].type == "float, default=0.25"


def test_the_default_starts_with_five_parameters_and_keeps_the_embedding_apart():
    groups = parameter_groups(TanhEmbedMLPRegressor)
    first = ["effort", "random_state", "time_limit", "loss", "time_feature"]
    assert list(documented(TanhEmbedMLPRegressor, "Parameters"))[:5] == first
    assert set(groups["Embedding"]) == set(TanhEmbedding().get_params())
    assert set(groups["Backbone"]) == set(MLP().get_params())


def test_help_is_left_short_where_there_is_no_source(monkeypatch):
    def no_source(kind):
        raise OSError

    sktabembed._docstrings._full_docstring.cache_clear()
    monkeypatch.setattr(inspect, "getsource", no_source)
    assert MLP.__doc__ == "A multilayer perceptron on the flattened embeddings."


@pytest.mark.parametrize("backbone", [MLP, ResNet, FTTransformer, TabM], ids=by_name)
def test_a_preset_has_the_parameters_and_choices_of_its_parts(backbone):
    preset = getattr(sktabembed, f"TanhEmbed{backbone.__name__}Regressor")
    hints = get_type_hints(preset)
    for part in (TanhEmbedding, backbone):
        for name in part().get_params():
            assert {"auto", *choices(hints[name])} == {"auto", *choices(get_type_hints(part)[name])}


@pytest.mark.parametrize(
    "kind", [TanhEmbedMLPRegressor, TanhEmbedMLPClassifier, sktabembed.TabEmbedRegressor]
)
def test_a_type_lists_the_choices_that_fit_allows(kind):
    for name in kind().get_params():
        if len(typed := choices(get_type_hints(kind)[name])) > 1:
            with pytest.raises(ValueError, match=f"{name} must be") as refusal:
                kind(**{name: "?"}).fit(X, X[:, 0] > 0)
            assert {"auto", *re.findall(r"'(\w+)'", str(refusal.value))} == {"auto", *typed}


@pytest.mark.parametrize(
    "model",
    [
        TanhEmbedMLPRegressor(max_epochs=1, n_members=1),
        TanhEmbedMLPClassifier(max_epochs=1, n_members=1),
        TabEmbedEnsembleRegressor(estimators=["extra_trees"], cv=2),
        sktabembed.FrameEncoder(),
    ],
    ids=lambda model: type(model).__name__,
)
def test_an_editor_completes_the_parameters_and_the_fitted_attributes(model, orders):
    kind = type(model)
    model.fit(orders[0][:80], orders[1][:80] > 3)
    fitted = {name for name in dir(model) if re.fullmatch(r"[a-z]\w*_", name)}
    assert set(documented(kind, "Attributes")) == fitted

    def complete(code):
        script = f"from sktabembed import {kind.__name__} as Model\n{code}"
        found = jedi.Script(script, project=jedi.Project(ROOT)).complete()
        return {completion.name: completion for completion in found}

    assert {name[:-1] for name in complete("Model(") if name[-1] == "="} == set(model.get_params())
    members = complete("Model().fit(X, y).")
    assert {*fitted, "get_params"} <= set(members)
    assert members["n_features_in_"].docstring(raw=True) == "The number of columns of ``X``."
    assert members["fit"].docstring(raw=True)


PROGRAM = """\
import numpy as np
from sktabembed import FrameEncoder, TabEmbedEnsembleClassifier, TabEmbedRegressor
from sktabembed import TanhEmbedMLPRegressor
from sktabembed.backbones import MLP

model = TanhEmbedMLPRegressor(max_epochs=3, schedule="cosine", loss="poisson", cv=None)
model.set_params(dropout=0.1).set_fit_request(offset=True).set_output(transform="pandas")
model.fit(np.eye(3), [1, 2, 3], offset=0).history_[0]["epoch"]
TabEmbedRegressor(embedding="ple", backbone=MLP(hidden_layer_sizes=[8])).get_params()
TabEmbedEnsembleClassifier(time_limit=5).fit([[1]], [1]).leaderboard_
FrameEncoder(target_type="binary").fit_transform([[1]], [1])
TanhEmbedMLPRegressor(max_epoch=3)  # Wrong.
TanhEmbedMLPRegressor(schedule="cosin")  # Wrong.
TanhEmbedMLPRegressor(max_epochs="many")  # Wrong.
MLP(dropuot=0.1)  # Wrong.
model.histroy_  # Wrong.
"""


def test_mypy_refuses_exactly_the_mistakes(tmp_path):
    """Other libraries are hidden from it, which takes seconds instead of a minute."""
    options = ["--no-site-packages", "--follow-imports=silent", f"--cache-dir={tmp_path}"]
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", *options, str(tmp_path / "program.py")]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    wrong = {i for i, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# Wrong.")}
    assert set(map(int, re.findall(r":(\d+): error", report))) == wrong, report
