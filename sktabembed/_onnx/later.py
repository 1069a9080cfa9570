"""A graph's inputs in the place of a table, so that ``Later`` can run on them."""

from dataclasses import dataclass
from typing import Any

from sktabembed._columns.roles import Column
from sktabembed._features.steps import FeatureStep
from sktabembed._model.trees import Forest
from sktabembed._onnx.columns import read_column
from sktabembed._onnx.graph import DOUBLE, FLOAT, Graph
from sktabembed._onnx.predictors import write_forest
from sktabembed._onnx.steps import WRITERS
from sktabembed._onnx.values import Value


@dataclass
class GraphRows:
    """It does what ``_model.series.Rows`` does."""

    graph: Graph
    columns: list[Column]

    def __len__(self) -> int:
        return 1  # Such an array broadcasts to any number of rows.

    def __getitem__(self, j: int) -> Value:
        return Value(self.graph, self.graph.cast(read_column(self.graph, self.columns[j]), DOUBLE))

    def features(self, step: FeatureStep) -> list[Any]:
        sources = {j for feature in step.features(self.columns) for j in feature.sources}
        typed = {j: read_column(self.graph, self.columns[j]) for j in sorted(sources)}
        return [Value(self.graph, name) for name in WRITERS[type(step)](self.graph, step, typed)]

    def trees(self, forest: Forest, inputs: Value) -> Any:
        parts = {"numbers": self.graph.cast(inputs.name, FLOAT)}
        return Value(self.graph, write_forest(self.graph, forest, parts))[:, 0]
