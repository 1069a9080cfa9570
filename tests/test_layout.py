"""Imports point one way."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "sktabembed"
LAYERS = [
    {"inspection", "model_selection"},
    {"_estimators"},
    {"_training", "_storage", "_onnx"},
    {"_model"},
    {"embeddings", "backbones"},
    {"_nn", "_columns", "_sources"},
    {"preprocessing"},
]
BARRED = {
    "_storage": {"_training"},
    "_onnx": {"_training"},
    "_nn": {"_columns", "preprocessing", "sklearn", "pandas"},
    "_columns": {"_nn", "torch"},
    "_sources": {"_nn", "torch"},
    "preprocessing": {"torch"},
}


def imported_by(folder):
    for path in (PACKAGE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("folder", sorted(p.parent.name for p in PACKAGE.glob("*/__init__.py")))
def test_a_package_imports_only_what_lies_below_it(folder):
    level = next(i for i, layer in enumerate(LAYERS) if folder in layer)
    barred = set().union(*LAYERS[:level], BARRED.get(folder, ()))
    if folder != "_training":
        barred.add("skorch")
    used = {name.removeprefix("sktabembed.").split(".")[0] for name in imported_by(folder)}
    assert not used & barred
