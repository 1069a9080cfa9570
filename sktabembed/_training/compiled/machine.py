"""What the compiled code needs below Python's level: numba's options, its cache and pointers.

The kernels work on pointers, not arrays: they compile several times sooner that way.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import caching

if getattr(numba.config, "DISABLE_JIT", False):
    raise ImportError("NUMBA_DISABLE_JIT is set.")

OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    # Not "nnan" or "ninf": a fit that diverges has to show it.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}
Floats = Any
"""A pointer to float32 values."""

_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
# A function that is not inlined is optimised once more in the cached kernel than in a new one. If
# it could reorder its sums, a seed would then give one model with a warm cache and one without.
helper: Any = numba.njit(forceinline=True, **_NO_WRAPPERS, **OPTIONS)
exact_helper: Any = numba.njit(error_model="numpy", **_NO_WRAPPERS)
intrinsic: Any = extending.intrinsic  # Its type hints count the context among a call's arguments.


def compile_kernel(function: Callable[..., None], signature: Any) -> Any:
    """Compile a C function, which runs without the GIL. Cache it on disk if that works."""
    # numba notices a change only in the function's own file, but puts its name in the cache's key.
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    function.__qualname__ += "_" + hashlib.sha256(sources).hexdigest()[:12]
    try:
        return numba.cfunc(signature, cache=True, **OPTIONS)(function)
    except Exception:  # The cache is damaged, full or read-only. A real error comes again below.
        with suppress(Exception):
            caching.FunctionCache(function).flush()
        return numba.cfunc(signature, **OPTIONS)(function)


def _pointer_to(kind: Any) -> Any:
    """Return a function of an address or a pointer, and a number of items to go on from there."""

    @intrinsic
    def at(context: Any, start: Any, offset: Any) -> Any:
        def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            first, pointer = arguments[0], target.get_value_type(signature.return_type)
            if isinstance(first.type, ir.IntType):
                first = builder.inttoptr(first, pointer)
            return builder.gep(first, [arguments[1]], inbounds=True)

        return types.CPointer(kind)(start, types.intp), emit

    return at


floats, integers, codes, draws = map(
    _pointer_to, (types.float32, types.int64, types.int32, types.uint16)
)


def load(builder: Any, start: Any, offset: Any, vector: Any, mask: Any = None) -> Any:
    """Load a vector of floats. With a ``mask``, the others are zero and are not read."""
    pointer = builder.bitcast(builder.gep(start, [offset]), vector.as_pointer())
    if mask is None:
        return builder.load(pointer, align=4)
    return _masked(builder, "load", vector, [pointer, ir.IntType(32)(4), mask, vector(None)])


def store(builder: Any, start: Any, offset: Any, value: Any, mask: Any = None) -> None:
    pointer = builder.bitcast(builder.gep(start, [offset]), value.type.as_pointer())
    if mask is None:
        builder.store(value, pointer, align=4)
    else:
        _masked(builder, "store", value.type, [value, pointer, ir.IntType(32)(4), mask])


def _masked(builder: Any, name: str, vector: Any, arguments: list[Any]) -> Any:
    result = vector if name == "load" else ir.VoidType()
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{name}.v{vector.count}f32.p0"
    return builder.call(
        numba.core.cgutils.get_or_insert_function(builder.module, kind, name), arguments
    )


def broadcast(builder: Any, value: Any, count: int) -> Any:
    """Fill a vector with one value."""
    vector = ir.VectorType(value.type, count)
    first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


@intrinsic
def blend_four(context: Any, out: Any, a: Any, share_a: Any, b: Any, share_b: Any) -> Any:
    """Write ``a * share_a + b * share_b`` for four floats.

    LLVM would leave a loop as short as an embedding's width unvectorised.
    """
    four, zero = ir.VectorType(ir.FloatType(), 4), ir.IntType(64)(0)

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def scaled(start: Any, share: Any) -> Any:
            return builder.fmul(load(builder, start, zero, four), broadcast(builder, share, 4))

        total = builder.fadd(scaled(*arguments[1:3]), scaled(*arguments[3:]))
        store(builder, arguments[0], zero, total)

    return types.void(out, a, share_a, b, share_b), emit
