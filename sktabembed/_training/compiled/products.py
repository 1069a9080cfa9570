"""The kernels' matrix products: by BLAS, or by tiles where BLAS would mostly be copying.

Without AVX-512, the tiles save a tenth to a fifth of a fit. They are compiled once, as a C
function, and not again inside each kernel that calls them.
"""

from functools import partial
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba.core import cgutils
from numba.extending import get_cython_function_address
from numpy import float32, ndarray

from sktabembed._training.compiled.machine import (
    address,
    broadcast,
    cached,
    helper,
    intrinsic,
    load,
    store,
)

# The forms of a product; T marks the transposed factor.
A_B, AT_B, A_BT = np.arange(3)  # Python integers would each trigger a separate compilation.
# A tile's sums fill twelve of AVX2's sixteen registers.
TILE_ROWS, TILE_WIDTH = 6, 16
# A left factor with more values than this does not stay in the cache, and is left to BLAS.
MAX_TILED = 1 << 18


def _c_function(name: str, start: int, n_arguments: int) -> Any:
    """Register a C function of integers by name, so that the code that calls it can be cached."""
    binding.add_symbol(name, start)
    return numba.types.ExternalFunction(name, numba.void(*[numba.intp] * n_arguments))


_sgemm = _c_function(
    "sktabembed_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm"), 13
)


@intrinsic
def _tile(
    context: Any,
    a: Any,
    row_stride: Any,
    depth_stride: Any,
    panel: Any,
    depth: Any,
    out: Any,
    out_stride: Any,
) -> Any:
    """Write one tile of a product, keeping its sums in registers. Strides are in bytes."""
    vector = ir.VectorType(ir.FloatType(), TILE_WIDTH)

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, row_stride, depth_stride, panel, depth, out, out_stride = arguments

        def at(start: Any, index: Any, stride: Any) -> Any:
            return builder.add(start, builder.mul(index, stride))

        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(TILE_ROWS)]
        with cgutils.for_range(builder, depth) as loop:
            right = load(builder, at(panel, loop.index, a.type(4 * TILE_WIDTH)), vector)
            first = at(a, loop.index, depth_stride)
            for i, total in enumerate(sums):
                left = load(builder, at(first, a.type(i), row_stride), ir.FloatType())
                term = builder.fmul(broadcast(builder, left, vector), right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for i, total in enumerate(sums):
            store(builder, at(out, a.type(i), out_stride), builder.load(total))

    return numba.void(*[numba.intp] * 7), emit


@intrinsic
def _copy_row(context: Any, out: Any, source: Any, stride: Any) -> Any:
    """Copy a tile's width of floats that lie ``stride`` bytes apart."""

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        out, source, stride = arguments
        row = ir.VectorType(ir.FloatType(), TILE_WIDTH)(None)
        with builder.if_else(builder.icmp_signed("==", stride, stride.type(4))) as (dense, apart):
            with dense:
                store(builder, out, load(builder, source, row.type))
            with apart:
                for j in range(TILE_WIDTH):
                    start = builder.add(source, builder.mul(stride, stride.type(j)))
                    value = load(builder, start, ir.FloatType())
                    row = builder.insert_element(row, value, ir.IntType(32)(j))
                store(builder, out, row)

    return numba.void(*[numba.intp] * 3), emit


def _multiply(
    a: int, b: int, out: int, n_rows: int, width: int, depth: int, form: int, max_product: int
) -> None:
    """Multiply dense, row-major matrices that are given by their addresses."""
    a_row, a_depth = (4, 4 * n_rows) if form == AT_B else (4 * depth, 4)
    has_tiles = n_rows >= TILE_ROWS and width >= TILE_WIDTH
    if has_tiles and not max_product and n_rows * depth <= MAX_TILED:
        b_column, b_depth = (4 * depth, 4) if form == A_BT else (4, 4 * width)
        panel = np.empty((depth, TILE_WIDTH), float32)
        # The last tiles overlap their neighbours, so that all are whole.
        for column in range(0, width, TILE_WIDTH):
            column = min(column, width - TILE_WIDTH)
            for k in range(depth):
                source = b + column * b_column + k * b_depth
                _copy_row(address(panel) + 4 * TILE_WIDTH * k, source, b_column)
            for row in range(0, n_rows, TILE_ROWS):
                row = min(row, n_rows - TILE_ROWS)
                corner = out + 4 * (row * width + column)
                _tile(a + row * a_row, a_row, a_depth, address(panel), depth, corner, 4 * width)
        return
    block = max_product // (depth * width) // 8 * 8
    if block < 8 or form == A_BT:
        block = n_rows
    # Fortran takes every argument by its address, and sees each matrix transposed.
    letters, numbers, scalars = np.empty(2, np.uint8), np.empty(5, np.int32), np.empty(2, float32)
    letters[0], letters[1] = 84 if form == A_BT else 78, 84 if form == AT_B else 78  # T or N
    numbers[0], numbers[2] = width, depth
    numbers[3], numbers[4] = depth if form == A_BT else width, n_rows if form == AT_B else depth
    scalars[0], scalars[1] = 1, 0
    for row in range(0, n_rows, block):
        numbers[1] = min(block, n_rows - row)
        letter, number, scalar = address(letters), address(numbers), address(scalars)
        _sgemm(
            letter, letter + 1, number, number + 4, number + 8,
            scalar, b, number + 12, a + row * a_row, number + 16,
            scalar + 4, out + 4 * row * width, number,
        )  # fmt: skip


_COMPILED = cached(partial(numba.cfunc, numba.void(*[numba.intp] * 8)), _multiply)
_c_multiply = _c_function("sktabembed_multiply", _COMPILED.address, 8)


@helper
def product(a: ndarray, b: ndarray, out: ndarray, form: int, max_product: int) -> None:
    """Write ``a @ b``, ``a.T @ b`` or ``a @ b.T`` to ``out``. See ``Sizes.max_product``."""
    (n_rows, width), depth = out.shape, a.shape[0 if form == AT_B else 1]
    _c_multiply(address(a), address(b), address(out), n_rows, width, depth, form, max_product)
