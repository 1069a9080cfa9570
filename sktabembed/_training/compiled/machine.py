"""What the kernels need below Python's level: pointers, vectors, and machine code from numba."""

import ctypes
from collections.abc import Callable
from typing import Annotated, Any
from uuid import uuid4

import numba
from llvmlite import ir
from numba.core import cgutils, registry
from numba.core.compiler_lock import global_compiler_lock

from sktabembed._training.compiled.arithmetic import (
    FAST_MATH,
    FLOAT,
    FLOAT32,
    INT,
    INT32,
    UINT16,
    cast,
)
from sktabembed._training.compiled.layout import JOB
from sktabembed._training.compiled.translation import Intrinsic, Record, translate

if getattr(numba.config, "DISABLE_JIT", False):
    raise ImportError("NUMBA_DISABLE_JIT is set.")

Floats = Annotated[Any, FLOAT32.as_pointer()]
Draws = Annotated[Any, UINT16.as_pointer()]
Job = Annotated[Any, Record(JOB).as_pointer()]


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile a C function, which runs without the GIL. It takes a pointer as an address."""
    # A symbol's first definition in the process would hide a later one.
    module = ir.Module(uuid4().hex)
    try:
        entry = translate(function, module)
    except OSError as error:
        raise ImportError("The kernels' source is not installed.") from error
    entry.linkage = "external"
    with global_compiler_lock:
        library = registry.cpu_target.target_context.codegen().create_library(module.name)
        module.triple = library.create_ir_module(module.name).triple
        library.add_ir_module(module)
        address = library.get_pointer_to_function(entry.name)
    known: dict[Any, Any] = {INT: ctypes.c_int64, FLOAT32: ctypes.c_float, FLOAT: ctypes.c_double}
    kinds = (known.get(own.type, ctypes.c_void_p) for own in (entry.return_value, *entry.args))
    kernel: Any = ctypes.CFUNCTYPE(*kinds)(address)
    kernel.library = library  # It owns the code.
    return kernel


def _pointer_to(kind: Any) -> Intrinsic:
    """Return a function of an address or a pointer, and a number of items to go on from there."""

    @Intrinsic
    def at(builder: Any, start: Any, offset: Any) -> Any:
        if start.type == INT:
            start = builder.inttoptr(start, kind.as_pointer())
        return builder.gep(start, [cast(builder, offset, INT)], inbounds=True)

    return at


floats, integers, codes, draws = map(_pointer_to, (FLOAT32, INT, INT32, UINT16))


def load(builder: Any, start: Any, offset: Any, vector: Any, mask: Any = None) -> Any:
    """Load a vector of floats. With a ``mask``, the others are zero and are not read."""
    pointer = builder.bitcast(builder.gep(start, [offset]), vector.as_pointer())
    if mask is None:
        return builder.load(pointer, align=4)
    return _masked(builder, "load", vector, [pointer, INT32(4), mask, vector(None)])


def store(builder: Any, start: Any, offset: Any, value: Any, mask: Any = None) -> None:
    pointer = builder.bitcast(builder.gep(start, [offset]), value.type.as_pointer())
    if mask is None:
        builder.store(value, pointer, align=4)
    else:
        _masked(builder, "store", value.type, [value, pointer, INT32(4), mask])


def _masked(builder: Any, name: str, vector: Any, arguments: list[Any]) -> Any:
    result = vector if name == "load" else ir.VoidType()
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    name = f"llvm.masked.{name}.v{vector.count}f32.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def broadcast(builder: Any, value: Any, count: int) -> Any:
    """Fill a vector with one value."""
    vector = ir.VectorType(value.type, count)
    first = builder.insert_element(vector(None), value, INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT32, count)(None))


@Intrinsic
def blend_four(builder: Any, out: Any, a: Any, share_a: Any, b: Any, share_b: Any) -> None:
    """Write ``a * share_a + b * share_b`` for four floats.

    LLVM would leave a loop as short as an embedding's width unvectorised.
    """

    def scaled(start: Any, share: Any) -> Any:
        four = load(builder, start, INT(0), ir.VectorType(FLOAT32, 4))
        return builder.fmul(four, broadcast(builder, share, 4), flags=FAST_MATH)

    total = builder.fadd(scaled(a, share_a), scaled(b, share_b), flags=FAST_MATH)
    store(builder, out, INT(0), total)
