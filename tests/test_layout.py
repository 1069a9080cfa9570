"""Imports point one way, type hints included."""

import ast
from collections import Counter
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# From the top down. A package may import those after it, but for the ones in BARRED.
ORDER = [
    "inspection",
    "model_selection",
    "_estimators",
    "_fitting",
    "_training",
    "_onnx",
    "_storage",
    "_model",
    "embeddings",
    "backbones",
    "_nn",
    "_data",
    "_features",
    "_targets",
    "_columns",
    "preprocessing",
]
BARRED = {
    "_estimators": {"_training"},
    "_fitting": {"_onnx"},
    "_training": {"_onnx", "_storage"},
    "_model": {"_data"},
    "_nn": {*ORDER[ORDER.index("_nn") + 1 :], "sklearn", "pandas"},
    "_data": {"_features"},
    "_features": {"_targets"},
    "_columns": {"preprocessing"},
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def find_cycle(root):
    """Return modules of the package in ``root`` that import each other in a circle, if any do."""
    paths = {
        ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.glob("sktabembed/**/*.py")
    }
    graph = {
        module: {name if name in paths else name.rpartition(".")[0] for name in imports_of(path)}
        for module, path in paths.items()
    }
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return set(error.args[1])
    return None


@pytest.mark.parametrize(
    "name", sorted({*ORDER, *(p.parent.name for p in ROOT.glob("sktabembed/*/__init__.py"))})
)
def test_a_package_imports_only_what_lies_below_it(name):
    level = ORDER.index(name)
    barred = {*ORDER[:level], *BARRED.get(name, ())}
    barred |= {"numba"} if name == "_training" else {"numba", "skorch", "llvmlite"}
    if level > ORDER.index("_nn"):
        barred.add("torch")
    paths = [*ROOT.glob(f"sktabembed/{name}/**/*.py"), *ROOT.glob(f"sktabembed/{name}.py")]
    imported = (i for path in paths for i in imports_of(path))
    assert not {i.removeprefix("sktabembed.").split(".")[0] for i in imported} & barred


def test_no_modules_import_each_other():
    assert find_cycle(ROOT) is None


def test_a_cycle_through_a_type_hint_is_found(tmp_path):
    (tmp_path / "sktabembed").mkdir()
    (tmp_path / "sktabembed/a.py").write_text("from sktabembed.b import B")
    (tmp_path / "sktabembed/b.py").write_text("if TYPE_CHECKING:\n    from sktabembed.a import A")
    assert find_cycle(tmp_path) == {"sktabembed.a", "sktabembed.b"}


def test_no_two_classes_have_one_name():
    trees = (
        ast.parse(path.read_text(encoding="utf-8")) for path in ROOT.glob("sktabembed/**/*.py")
    )
    names = Counter(n.name for tree in trees for n in ast.walk(tree) if isinstance(n, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
