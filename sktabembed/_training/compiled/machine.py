"""Low-level support for the compiled code: numba's options, raw addresses and vector operations.

numba's cache notices a change only in a function's own file. After a change here, or in what
``kernels`` takes from ``layout`` or ``products``, delete ``__pycache__``.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import extending

OPTIONS: dict[str, Any] = {
    "error_model": "numpy",
    # Not "nnan" or "ninf": a fit that diverges has to show it.
    "fastmath": {"reassoc", "contract", "nsz", "arcp"},
}

_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

helper = numba.njit(**_NO_WRAPPERS, **OPTIONS)
intrinsic: Any = extending.intrinsic  # Its type hints count the context among a call's arguments.


def cached(compiler: Callable[..., Any], function: Callable[..., None], **options: Any) -> Any:
    """Compile, and keep the result on disk if some folder is writable."""
    try:
        return compiler(cache=True, **OPTIONS, **options)(function)
    except RuntimeError:
        return compiler(**OPTIONS, **options)(function)


def kernel(function: Callable[..., None]) -> Any:
    """Compile on the first call, to run without the GIL."""
    return cached(numba.njit, function, nogil=True, no_cfunc_wrapper=True)


@intrinsic
def address(context: Any, array: Any) -> Any:
    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = target.make_array(array)(target, builder, arguments[0]).data
        return builder.ptrtoint(data, target.get_value_type(numba.intp))

    return numba.intp(array), emit


@intrinsic
def blend_four(context: Any, out: Any, a: Any, share_a: Any, b: Any, share_b: Any) -> Any:
    """Write ``a * share_a + b * share_b`` for four floats; ``out``, ``a`` and ``b`` are addresses.

    LLVM would leave a loop as short as an embedding's width unvectorised.
    """
    four = ir.VectorType(ir.FloatType(), 4)

    def emit(target: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def scaled(start: Any, share: Any) -> Any:
            return builder.fmul(load(builder, start, four), broadcast(builder, share, four))

        store(builder, arguments[0], builder.fadd(scaled(*arguments[1:3]), scaled(*arguments[3:])))

    return numba.void(out, a, share_a, b, share_b), emit


def load(builder: Any, start: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(start, kind.as_pointer()), align=4)


def store(builder: Any, start: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(start, value.type.as_pointer()), align=4)


def broadcast(builder: Any, value: Any, vector: Any) -> Any:
    """Fill a vector with one value."""
    first = builder.insert_element(vector(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), vector.count)(None))
