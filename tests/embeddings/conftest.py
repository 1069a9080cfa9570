import numpy as np
import pytest
import torch

from sktabembed.embeddings import EmbeddingInfo


@pytest.fixture
def build():
    """Build an embedding of the given columns, and overwrite the named parameters."""

    def build(description, *columns, **values):
        torch.manual_seed(0)
        X = np.array(columns, dtype=np.float32).T
        module = description.build(EmbeddingInfo(n_features=len(columns), X=X))
        for name, value in values.items():
            parameter = module.packed.get_parameter(name.replace("__", "."))
            parameter.data.copy_(torch.tensor(value).view(parameter.shape))
        return module

    return build
