"""Tell whether torch is exporting a graph, as for ONNX, where the fast paths cannot be used."""

import torch

# torch 2.2, the last for Intel Macs, lacks the function, and cannot export a model either.
is_exporting = getattr(torch.compiler, "is_compiling", lambda: False)
