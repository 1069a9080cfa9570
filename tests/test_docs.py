"""The code in the manual runs."""

import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAPERS = ROOT / "docs" / "papers.md"
CALLS = re.findall(r"^\| (`.*) \| `(.*\))` \|$", PAPERS.read_text(encoding="utf-8"), re.MULTILINE)


def run(page):
    namespace = {"__name__": "manual"}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL):
        exec(compile(block, page.name, "exec"), namespace)
    return namespace


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    run(page)
    for link in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / link).exists()


@pytest.mark.filterwarnings("ignore:A Transformer cannot tell apart")
@pytest.mark.parametrize(("name", "call"), CALLS, ids=[name for name, _ in CALLS])
def test_each_model_of_the_papers_is_built_and_trains(orders, name, call):
    X, y = orders[0][:60], orders[1][:60]
    model = eval(call, run(PAPERS)).set_params(max_epochs=1, random_state=0)
    assert np.isfinite(model.fit(X, y).predict(X)).all()
    if layers := re.search(r"-(L[LRT⁰]*)\b", name):
        assert model.embedding.layers == layers[1].replace("⁰", "0")


def test_no_row_of_the_papers_tables_is_skipped():
    assert len(CALLS) == PAPERS.read_text(encoding="utf-8").count("\n| `")
