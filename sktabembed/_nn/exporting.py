"""Tell whether torch is recording a graph, as for ONNX, in which the fast paths have no place."""

import torch

# torch 2.2, the last for Intel Macs, lacks the function, and cannot export a model either.
is_exporting = getattr(torch.compiler, "is_compiling", lambda: False)
