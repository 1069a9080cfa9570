"""Replay a training step as a CUDA graph: launching its small kernels one by one takes longer."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from sktabembed._nn.group import side_stream
from sktabembed._nn.inputs import Batch
from sktabembed._training.batches import TrainBatch

# Steps before recording, by which the optimiser's state and batch norm's momentum are fixed.
PLAIN_STEPS = 12


@dataclass(frozen=True)
class Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    loss: Tensor


class Replayed:
    """Record ``step`` as a CUDA graph for each batch size, and replay it."""

    def __init__(self, step: Callable[[TrainBatch], Tensor], device: torch.device) -> None:
        self.step, self.device = step, device
        self.n_steps = 0
        self.recordings: dict[int, Recording] = {}

    def __call__(self, batch: TrainBatch) -> Tensor:
        self.n_steps += 1
        if self.n_steps <= PLAIN_STEPS:
            return self.step(batch)
        size, tensors = batch.target.shape[1], [*batch.inputs, batch.target, batch.weights]
        with torch.cuda.device(self.device):
            if size not in self.recordings:
                self.recordings[size] = self._record([tensor.clone() for tensor in tensors])
            recording = self.recordings[size]
            for fixed, tensor in zip(recording.inputs, tensors, strict=True):
                fixed.copy_(tensor)
            recording.graph.replay()
        return recording.loss.clone()

    def _record(self, inputs: list[Tensor]) -> Recording:
        graph = torch.cuda.CUDAGraph()
        # Another thread may predict on this device meanwhile.
        with torch.cuda.graph(
            graph, stream=side_stream(self.device, 0), capture_error_mode="thread_local"
        ):
            loss = self.step(TrainBatch(Batch(*inputs[:4]), *inputs[4:]))
        return Recording(graph, inputs, loss)
