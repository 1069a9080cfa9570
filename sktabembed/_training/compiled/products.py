"""The kernels' matrix products, in tiles whose sums stay in the processor's registers.

BLAS would spend much of its time copying small matrices: a fit takes a tenth to a half longer with
it. On wide layers these tiles are still as quick as torch's product, or quicker.
"""

from typing import Any

from llvmlite import ir
from numpy import float32

from sktabembed._training.compiled import machine, translation
from sktabembed._training.compiled.machine import CPU_FEATURES, Floats, Job, floats
from sktabembed._training.compiled.translation import FLOAT32, INT32, Intrinsic, new_variable

# The floats in a vector register, and the vectors in a row of the widest tile.
VECTOR, N_VECTORS = (16, 4) if "+avx512f" in CPU_FEATURES else (8, 2)
WIDE_ROWS, NARROW_ROWS = 6, 10
# Longer sums are taken in parts, so that the right factor stays in the cache.
MAX_DEPTH = 256
# AMD's processors (only they have sse4a) multiply bfloat16 twice as fast as float32, once both
# factors are converted. That pays if no side of them is shorter than MIN_BFLOAT16_SIDE.
HAS_QUICK_BFLOAT16 = "+avx512bf16" in CPU_FEATURES and "+sse4a" in CPU_FEATURES
MIN_BFLOAT16_SIDE = 64
# A matrix is transposed in squares of this side.
SIDE = 8


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> Any:
    return builder.fadd(total, builder.fmul(a, b, flags=["contract"]), flags=["contract"])


def _add_pairs(builder: Any, total: Any, a: Any, b: Any) -> Any:
    """Add two products to each total. An item of ``a`` or ``b`` holds two bfloat16 numbers."""
    pairs = (builder.bitcast(factor, ir.VectorType(INT32, VECTOR)) for factor in (a, b))
    name = "llvm.x86.avx512bf16.dpbf16ps.512"
    return translation.call_external(builder, name, total.type, total, *pairs)


def _tile(n_rows: int, n_vectors: int, is_masked: bool, in_pairs: bool) -> Intrinsic:
    """Return a function that writes one tile of ``start + a @ b``, for ``product``."""
    vector = ir.VectorType(FLOAT32, VECTOR)
    multiply_add = _add_pairs if in_pairs and HAS_QUICK_BFLOAT16 else _add_product

    @Intrinsic
    def tile(builder: Any, pointers: Any, sizes: Any) -> None:
        a, b, start, out = (builder.extract_value(pointers, i) for i in range(4))
        sizes = [builder.extract_value(sizes, i) for i in range(7)]
        a_row, a_depth, start_row, width, depth, last_row, n_columns = sizes
        number, mask = width.type, None
        if is_masked:
            columns = ir.VectorType(number, VECTOR)(list(range(VECTOR)))
            mask = builder.icmp_signed("<", columns, machine.broadcast(builder, n_columns, VECTOR))

        def row_of(pointer: Any, row: Any, stride: Any) -> list[Any]:
            first = builder.gep(pointer, [builder.mul(row, stride)])
            return [builder.gep(first, [number(VECTOR * j)]) for j in range(n_vectors)]

        def read(pointer: Any) -> Any:
            return machine.load(builder, pointer, number(0), vector, mask)

        # Beyond the matrix's end, a tile repeats the last row.
        rows = [number(i) for i in range(n_rows)]
        rows = [builder.select(builder.icmp_signed("<", i, last_row), i, last_row) for i in rows]
        sums = [[new_variable(builder, read(p)) for p in row_of(start, i, start_row)] for i in rows]
        lefts = [builder.gep(a, [builder.mul(i, a_row)]) for i in rows]
        counter = new_variable(builder, number(0))
        loop, end = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(builder.icmp_signed(">", depth, number(0)), loop, end)
        builder.position_at_end(loop)
        k = builder.load(counter)
        rights = [read(pointer) for pointer in row_of(b, k, width)]
        for pointer, totals in zip(lefts, sums, strict=True):
            left = builder.load(builder.gep(pointer, [builder.mul(k, a_depth)]))
            left = machine.broadcast(builder, left, VECTOR)
            for right, total in zip(rights, totals, strict=True):
                builder.store(multiply_add(builder, builder.load(total), left, right), total)
        builder.store(k := builder.add(k, number(1), flags=["nsw"]), counter)
        builder.cbranch(builder.icmp_signed("<", k, depth), loop, end)
        builder.position_at_end(end)
        for i, row in zip(rows, sums, strict=True):
            for pointer, total in zip(row_of(out, i, width), row, strict=True):
                machine.store(builder, pointer, number(0), builder.load(total), mask)

    return tile


_wide, _wide_pairs = (_tile(WIDE_ROWS, N_VECTORS, False, pairs) for pairs in (False, True))
_narrow, _narrow_pairs = (_tile(NARROW_ROWS, 1, True, pairs) for pairs in (False, True))
# The rows and the columns of a product, then the length of its sums.
Shape = tuple[int, int, int]


def product(
    a: Floats, b: Floats, bias: Floats, out: Floats, shape: Shape, transposed: bool
) -> None:
    """Write ``bias + a @ b`` to ``out``, or with ``transposed`` write ``bias + a.T @ b``."""
    _tiles(a, b, bias, out, shape, transposed, False)


def layer_product(
    job: Job, a: Floats, b: Floats, bias: Floats, out: Floats, shape: Shape, transposed: bool
) -> None:
    """A ``product`` whose factors, if they are large and the job allows, are made bfloat16."""
    n_rows, width, depth = shape
    if not job.uses_bfloat16 or min(min(n_rows, width), depth) < MIN_BFLOAT16_SIDE:
        product(a, b, bias, out, shape, transposed)
        return
    # Each term of a sum is paired with the one that comes half the sum later.
    half, left, right = (depth + 1) // 2, floats(job.left_pairs, 0), floats(job.right_pairs, 0)
    _pair_up(b, right, half * width, depth * width)
    if transposed:
        _pair_up(a, left, half * n_rows, depth * n_rows)
    else:
        for i in range(n_rows):
            _pair_up(floats(a, i * depth), floats(left, i * half), half, depth)
    _tiles(left, right, bias, out, (n_rows, width, half), transposed, True)


@Intrinsic
def _pair(builder: Any, a: Any, b: Any) -> Any:
    """Round two floats to bfloat16, which is their upper halves, and join those in one float."""
    low, high = (builder.add(builder.bitcast(x, INT32), INT32(0x8000)) for x in (a, b))
    both = builder.or_(builder.lshr(low, INT32(16)), builder.and_(high, INT32(-0x10000)))
    return builder.bitcast(both, FLOAT32)


def _pair_up(values: Floats, pairs: Floats, n_pairs: int, n_values: int) -> None:
    for i in range(n_values - n_pairs):
        pairs[i] = _pair(values[i], values[n_pairs + i])
    for i in range(n_values - n_pairs, n_pairs):
        pairs[i] = _pair(values[i], float32(0))


def _tiles(
    a: Floats, b: Floats, bias: Floats, out: Floats, shape: Shape, transposed: bool, in_pairs: bool
) -> None:
    n_rows, width, depth = shape
    a_row, a_depth = (1, n_rows) if transposed else (depth, 1)
    for k in range(0, max(depth, 1), MAX_DEPTH):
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
                if is_wide and in_pairs:
                    _wide_pairs(pointers, sizes)
                elif in_pairs:
                    _narrow_pairs(pointers, sizes)
                elif is_wide:
                    _wide(pointers, sizes)
                else:
                    _narrow(pointers, sizes)
            column += N_VECTORS * VECTOR if is_wide else VECTOR


@Intrinsic
def _transpose_square(builder: Any, a: Any, a_row: Any, out: Any, out_row: Any) -> None:
    vector = ir.VectorType(ir.FloatType(), SIDE)
    rows = [
        machine.load(builder, a, builder.mul(a_row, a_row.type(i)), vector) for i in range(SIDE)
    ]
    # Each round swaps the off-diagonal blocks of one size.
    for size in (1, 2, 4):
        low = [j + (SIDE - size) * bool(j & size) for j in range(SIDE)]
        picks = [ir.VectorType(ir.IntType(32), SIDE)([j + s for j in low]) for s in (0, size)]
        rows = [
            builder.shuffle_vector(rows[i & ~size], rows[i | size], picks[bool(i & size)])
            for i in range(SIDE)
        ]
    for i, row in enumerate(rows):
        machine.store(builder, out, builder.mul(out_row, out_row.type(i)), row)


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
