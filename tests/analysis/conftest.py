import io

import numpy as np
import onnxruntime
import pytest
import torch


@pytest.fixture(scope="session")
def small():
    """Parameters of a preset MLP that learns a simple table in a second."""
    sizes = {"hidden_layer_sizes": [32], "n_thresholds": 16, "d_embedding": 4}
    return sizes | {"max_epochs": 12, "n_members": 2, "random_state": 0}


@pytest.fixture
def served():
    """Return a function that exports a model, and runs the graph on columns of numbers."""
    if torch.__version__ < "2.7":
        pytest.skip("to_onnx needs torch 2.7")

    def run(model, columns):
        model.to_onnx(graph := io.BytesIO())
        session = onnxruntime.InferenceSession(graph.getvalue())
        feed = {one.name: np.asarray(columns[one.name], float) for one in session.get_inputs()}
        return session.run(None, feed)[-1]

    return run
