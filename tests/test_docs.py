"""The code in the manual runs."""

import argparse
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
import torch

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAPERS = [ROOT / "docs" / "tanh_paper.md", ROOT / "docs" / "modules_paper.md"]
CALLS = [
    (page, name, call)
    for page in PAPERS
    for name, call in re.findall(
        r"^\| (`.*) \| `(.*\))` \|$", page.read_text(encoding="utf-8"), re.MULTILINE
    )
]
COMMANDS = [
    line
    for page in PAGES
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    for line in block.replace("\\\n", "").splitlines()
]


def run(page):
    namespace = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
    return namespace


@pytest.mark.usefixtures("compiled", "few_members", "workers_as_threads")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch, only):
    if page.name == "serving.md" and torch.__version__ < "2.7":
        pytest.skip("to_onnx needs torch 2.7")
    only("tanh_mlp", "extra_trees")
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    run(page)
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()


class Parsed(Exception):
    pass


@pytest.mark.parametrize("command", COMMANDS)
def test_a_shell_command_is_understood(command, tmp_path, monkeypatch):
    """The benchmarks take hours; tests/benchmarks runs each of them on small tables."""
    program, *words = shlex.split(command.replace("DIR", str(tmp_path)), comments=True)
    if program == "make":
        assert re.search(f"^{words[0]}:", (ROOT / "Makefile").read_text(), re.MULTILINE)
        return
    parse = argparse.ArgumentParser.parse_args

    def stop(*arguments):
        parse(*arguments)
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", stop)
    monkeypatch.setattr("sys.argv", words[1:])
    assert [program, words[0]] == [".venv/bin/python", "-m"]
    with pytest.raises(Parsed):
        importlib.import_module(words[1]).main()


@pytest.mark.filterwarnings("ignore:A Transformer cannot tell apart")
@pytest.mark.parametrize(("page", "name", "call"), CALLS, ids=[name for _, name, _ in CALLS])
def test_each_model_of_the_papers_is_built_and_trains(orders, page, name, call):
    X, y = orders[0][:60], orders[1][:60]
    model = eval(call, run(page)).set_params(max_epochs=1, random_state=0)
    assert np.isfinite(model.fit(X, y).predict(X)).all()
    if layers := re.search(r"-(L[LRT0]*)\b", name):
        assert model.embedding.layers == layers[1]


def test_no_row_of_the_papers_tables_is_skipped():
    for page in PAPERS:
        rows = page.read_text(encoding="utf-8").split("| Example | Call |")[1].split("\n\n")[0]
        assert sum(own == page for own, _, _ in CALLS) == rows.count("\n| ") > 0


def test_the_reference_lists_exactly_the_public_names():
    text = (ROOT / "docs" / "reference.rst").read_text(encoding="utf-8")
    listed = {
        part.split()[0]: sorted(re.findall(r"^   (\w+)$", part, re.MULTILINE))
        for part in text.split(".. currentmodule::")[1:]
    }
    modules = pkgutil.iter_modules([str(ROOT / "sktabembed")], "sktabembed.")
    public = ["sktabembed", *(module.name for module in modules if "._" not in module.name)]
    assert listed == {name: sorted(importlib.import_module(name).__all__) for name in public}
