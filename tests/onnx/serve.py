"""Run a graph on the columns of an .npz file, in a process that has no torch."""

import sys

import numpy as np
import onnxruntime

graph, columns, results = sys.argv[1:]
session = onnxruntime.InferenceSession(graph)
given = np.load(columns)
feed = {column.name: given[column.name] for column in session.get_inputs()}
(prediction,) = session.run(None, feed)
np.save(results, prediction)
assert "torch" not in sys.modules
