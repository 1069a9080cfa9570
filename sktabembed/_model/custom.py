"""Build a user's embedding or backbone, once for each member, and check what it returns."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from sktabembed._runtime import global_seed
from sktabembed.backbones import BackboneInfo
from sktabembed.embeddings import Sample

N_PROBE_ROWS = 3


def is_built_in(description: Any) -> bool:
    """Whether ``build`` is ours; a subclass that overrides it counts as the user's."""
    build = getattr(type(description), "build", None)
    return getattr(build, "__module__", "").startswith("sktabembed.")


def build_embeddings(description: Any, sample: Sample) -> tuple[list[nn.Module], int]:
    """Return one embedding module for each member, and the width of their output."""
    info, k = sample.info, sample.info.n_features
    assert info.X is not None
    assert info.y is not None
    with global_seed(sample.seed):
        modules = [
            description.build(replace(info, X=info.X[rows], y=info.y[rows]))
            for rows in sample.member_rows
        ]
        shape = _output_shape(description, modules, (k,))
    if len(shape) != 3 or shape[:2] != (N_PROBE_ROWS, k):
        raise ValueError(
            f"The module of embedding={description!r} must map (n, k) to (n, k, d); it maps "
            f"{(N_PROBE_ROWS, k)} to {shape}."
        )
    return modules, shape[2]


def build_backbones(
    description: Any, sample: Sample, row_shape: tuple[int, ...], d_out: int
) -> list[nn.Module]:
    """Return one backbone for each member. ``row_shape`` is ``(d_in,)`` or ``(n_tokens, d_in)``."""
    with global_seed(sample.seed + 1):
        info = BackboneInfo(d_in=row_shape[-1], d_out=d_out)
        modules = [description.build(info) for _ in sample.member_rows]
        shape = _output_shape(description, modules, row_shape)
    if shape != (N_PROBE_ROWS, d_out):
        rows = "(n, d_in)" if len(row_shape) == 1 else "(n, n_tokens, d_in)"
        raise ValueError(
            f"The module of backbone={description!r} must map {rows} to (n, d_out), here "
            f"{(N_PROBE_ROWS, *row_shape)} to {(N_PROBE_ROWS, d_out)}; it gives {shape}."
        )
    return modules


def _output_shape(description: Any, modules: list[Any], row: tuple[int, ...]) -> tuple[int, ...]:
    if not isinstance(modules[0], nn.Module):
        raise TypeError(
            f"{type(description).__name__}.build must return a torch.nn.Module; it returned "
            f"{type(modules[0]).__name__}."
        )
    with torch.no_grad():  # Every module is run, so that lazy layers get their parameters.
        outputs = [module.eval()(torch.zeros(N_PROBE_ROWS, *row)) for module in modules]
    return tuple(outputs[0].shape)
