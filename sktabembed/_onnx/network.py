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

from sktabembed._model.pack import Pack
from sktabembed._nn.inputs import Batch
from sktabembed._onnx.graph import OPSET
from sktabembed._runtime import default_modes

# The exporter would take a size that it meets twice, or a size of 1, for a constant.
N_EXAMPLE_ROWS = 251


class _Averaged(nn.Module):
    def __init__(self, pack: Pack, parts: list[str]) -> None:
        super().__init__()
        self.network, self.parts = copy.deepcopy(pack.network).cpu(), parts
        self.pack = replace(pack, network=self.network)
        if pack.neighbors is not None:  # The stored rows' keys become constants of the graph.
            self.pack.neighbors = replace(pack.neighbors)
            with torch.no_grad():
                self.pack.neighbors.index(self.network)

    def forward(self, tensors: list[Tensor]) -> Tensor:
        given = dict(zip(self.parts, tensors, strict=True))
        # A part of no width is never read, so any tensor can stand for it.
        parts = (given.get(part, tensors[0]) for part in Batch._fields)
        return self.pack.average(Batch.for_all(self.network.n_members, parts))


def network_graph(pack: Pack, parts: list[str]) -> onnx.ModelProto:
    """Return a graph from the named parts of ``Encoded`` to the members' mean prediction."""
    blank = pack.encoder.blank(N_EXAMPLE_ROWS)
    example = [torch.from_numpy(getattr(blank, part)) for part in parts]
    rows = {0: torch.export.Dim.DYNAMIC}
    try:
        with _quiet(), default_modes():
            program = torch.onnx.export(
                _Averaged(pack, parts).eval(),
                (example,),
                dynamo=True,
                dynamic_shapes=([rows] * len(parts),),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.errors.OnnxExporterError as error:
        own = [repr(getattr(pack.architecture, part)) for part in pack.architecture.custom]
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
