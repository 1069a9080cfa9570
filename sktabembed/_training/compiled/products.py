"""The kernels' matrix products, in tiles whose sums stay in the processor's registers.

These matrices are small, so BLAS would spend much of its time copying them: a fit takes a tenth to
a half longer with it.
"""

from typing import Any

from llvmlite import ir

from sktabembed._training.compiled.machine import (
    CPU_FEATURES,
    Floats,
    broadcast,
    floats,
    load,
    store,
)
from sktabembed._training.compiled.translation import Intrinsic, new_variable

# The floats in a vector register, and the vectors in a row of the widest tile.
VECTOR, N_VECTORS = (16, 4) if "+avx512f" in CPU_FEATURES else (8, 2)
WIDE_ROWS, NARROW_ROWS = 6, 10
# Longer sums are taken in parts, so that the right factor stays in the cache.
MAX_DEPTH = 256
# A matrix is transposed in squares of this side.
SIDE = 8


def _tile(n_rows: int, n_vectors: int, is_masked: bool) -> Intrinsic:
    """Return a function that writes one tile of ``start + a @ b``, for ``product``."""
    vector = ir.VectorType(ir.FloatType(), VECTOR)

    @Intrinsic
    def tile(builder: Any, pointers: Any, sizes: Any) -> None:
        a, b, start, out = (builder.extract_value(pointers, i) for i in range(4))
        sizes = [builder.extract_value(sizes, i) for i in range(7)]
        a_row, a_depth, start_row, width, depth, last_row, n_columns = sizes
        number, mask = width.type, None
        if is_masked:
            columns = ir.VectorType(number, VECTOR)(list(range(VECTOR)))
            mask = builder.icmp_signed("<", columns, broadcast(builder, n_columns, VECTOR))

        def row_of(pointer: Any, row: Any, stride: Any) -> list[Any]:
            first = builder.gep(pointer, [builder.mul(row, stride)])
            return [builder.gep(first, [number(VECTOR * j)]) for j in range(n_vectors)]

        def read(pointer: Any) -> Any:
            return load(builder, pointer, number(0), vector, mask)

        # Beyond the matrix's end, a tile repeats the last row.
        rows = [number(i) for i in range(n_rows)]
        rows = [builder.select(builder.icmp_signed("<", i, last_row), i, last_row) for i in rows]
        sums = [[new_variable(builder, read(p)) for p in row_of(start, i, start_row)] for i in rows]
        lefts = [builder.gep(a, [builder.mul(i, a_row)]) for i in rows]
        counter = new_variable(builder, number(0))
        loop, end = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(loop)
        builder.position_at_end(loop)
        k = builder.load(counter)
        rights = [read(pointer) for pointer in row_of(b, k, width)]
        for pointer, totals in zip(lefts, sums, strict=True):
            left = builder.load(builder.gep(pointer, [builder.mul(k, a_depth)]))
            left = broadcast(builder, left, VECTOR)
            for right, total in zip(rights, totals, strict=True):
                term = builder.fmul(left, right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(k := builder.add(k, number(1), flags=["nsw"]), counter)
        builder.cbranch(builder.icmp_signed("<", k, depth), loop, end)
        builder.position_at_end(end)
        for i, row in zip(rows, sums, strict=True):
            for pointer, total in zip(row_of(out, i, width), row, strict=True):
                store(builder, pointer, number(0), builder.load(total), mask)

    return tile


_wide, _narrow = _tile(WIDE_ROWS, N_VECTORS, False), _tile(NARROW_ROWS, 1, True)


def product(
    a: Floats, b: Floats, bias: Floats, out: Floats, shape: tuple[int, int, int], transposed: bool
) -> None:
    """Write ``bias + a @ b`` to ``out``, or with ``transposed`` write ``bias + a.T @ b``.

    ``shape`` is the rows and the columns of ``out``, then the rows of ``b``.
    """
    n_rows, width, depth = shape
    a_row, a_depth = (1, n_rows) if transposed else (depth, 1)
    for k in range(0, depth, MAX_DEPTH):
        start, start_row, column = (out, width, 0) if k else (bias, 0, 0)
        while column < width:
            is_wide = width - column >= N_VECTORS * VECTOR
            for row in range(0, n_rows, WIDE_ROWS if is_wide else NARROW_ROWS):
                pointers = (
                    floats(a, row * a_row + k * a_depth),
                    floats(b, k * width + column),
                    floats(start, row * start_row + column),
                    floats(out, row * width + column),
                )
                part = min(depth - k, MAX_DEPTH)
                sizes = a_row, a_depth, start_row, width, part, n_rows - 1 - row, width - column
                if is_wide:
                    _wide(pointers, sizes)
                else:
                    _narrow(pointers, sizes)
            column += N_VECTORS * VECTOR if is_wide else VECTOR


@Intrinsic
def _transpose_square(builder: Any, a: Any, a_row: Any, out: Any, out_row: Any) -> None:
    vector = ir.VectorType(ir.FloatType(), SIDE)
    rows = [load(builder, a, builder.mul(a_row, a_row.type(i)), vector) for i in range(SIDE)]
    # Each round swaps the off-diagonal blocks of one size.
    for size in (1, 2, 4):
        low = [j + (SIDE - size) * bool(j & size) for j in range(SIDE)]
        picks = [ir.VectorType(ir.IntType(32), SIDE)([j + s for j in low]) for s in (0, size)]
        rows = [
            builder.shuffle_vector(rows[i & ~size], rows[i | size], picks[bool(i & size)])
            for i in range(SIDE)
        ]
    for i, row in enumerate(rows):
        store(builder, out, builder.mul(out_row, out_row.type(i)), row)


def transpose(a: Floats, out: Floats, n_rows: int, width: int) -> None:
    if n_rows < SIDE or width < SIDE:
        for i in range(n_rows * width):
            out[i % width * n_rows + i // width] = a[i]
        return
    # The last squares overlap their neighbours, so that all are whole.
    for row in range(0, n_rows, SIDE):
        for column in range(0, width, SIDE):
            i, j = min(row, n_rows - SIDE), min(column, width - SIDE)
            _transpose_square(floats(a, i * width + j), width, floats(out, j * n_rows + i), n_rows)
