"""The network's own graph, from torch's exporter."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import onnx
import torch
from torch import Tensor, nn

from sktabembed._model.model import Model
from sktabembed._model.modes import default_modes
from sktabembed._nn.inputs import Batch
from sktabembed._onnx.graph import OPSET

# The exporter would take a size that it meets twice, or a size of 1, for a constant.
N_EXAMPLE_ROWS = 251


class _Pooled(nn.Module):
    def __init__(self, model: Model, parts: list[str]) -> None:
        super().__init__()
        self.network, self.parts = copy.deepcopy(model.network).cpu(), parts
        self.model = replace(model, network=self.network)
        if model.neighbors is not None:  # The stored rows' keys become constants of the graph.
            self.model.neighbors = replace(model.neighbors)
            with torch.no_grad():
                self.model.neighbors.index(self.network)

    def forward(self, tensors: list[Tensor]) -> Tensor:
        given = dict(zip(self.parts, tensors, strict=True))
        # A part of no width is never read, so any tensor can stand for it.
        parts = (given.get(part, tensors[0]) for part in Batch._fields)
        return self.model.pooled(Batch.for_all(self.network.n_members, parts))


def network_graph(model: Model, parts: list[str]) -> onnx.ModelProto:
    """Return a graph from the named parts of ``Encoded`` to the members' mean prediction."""
    blank = model.encoder.blank(N_EXAMPLE_ROWS)
    example = [torch.from_numpy(getattr(blank, part)) for part in parts]
    rows = {0: torch.export.Dim.DYNAMIC}
    try:
        with _quiet(), default_modes():
            program = torch.onnx.export(
                _Pooled(model, parts).eval(),
                (example,),
                dynamo=True,
                dynamic_shapes=([rows] * len(parts),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.errors.OnnxExporterError as error:
        own = [repr(getattr(model.architecture, part)) for part in model.architecture.custom]
        raise ValueError(
            f"torch cannot export {' with '.join(own) or 'this network'} to ONNX. Serve it from "
            "save() or a pickle, or rewrite the operation that the error above names."
        ) from error
    assert program is not None
    return program.model_proto


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter reports on its own internals, and on libraries that we do not use."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
