"""Run a graph on the columns of an .npz file, in a process that has no torch."""

import sys

import numpy as np
import onnxruntime

graph, columns, results = sys.argv[1:]
session = onnxruntime.InferenceSession(graph)
given = np.load(columns)
feed = {column.name: given[column.name] for column in session.get_inputs()}
names = [output.name for output in session.get_outputs()]
outputs = {}
for prefix, rows in (("", slice(None)), ("first_", slice(1))):
    values = session.run(None, {name: column[rows] for name, column in feed.items()})
    for name, value in zip(names, values, strict=True):
        outputs[prefix + name] = value.astype(str) if value.dtype == object else value
np.savez(results, **outputs)
assert "torch" not in sys.modules
